//! Helpers for the benchmarks that connect by themselves.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fishplate::{ListenComm, RecvComm};

const ACCEPT_INTERVAL: Duration = Duration::from_millis(1);

/// Waits for a peer for at most `patience`, and for as long as `check` passes.
pub fn accept_within(
    listener: &ListenComm,
    patience: Duration,
    check: impl Fn() -> Result<()>,
) -> Result<RecvComm> {
    let start = Instant::now();
    loop {
        if let Some(inbound) = listener.try_accept()? {
            return Ok(inbound);
        }
        check()?;
        ensure!(start.elapsed() < patience, "the other end has not connected");
        std::thread::sleep(ACCEPT_INTERVAL);
    }
}

/// How many of their first bits two addresses share, if they are of one family.
pub fn common_bits(one: IpAddr, other: IpAddr) -> Option<u32> {
    match (one, other) {
        (IpAddr::V4(a), IpAddr::V4(b)) => Some((a.to_bits() ^ b.to_bits()).leading_zeros()),
        (IpAddr::V6(a), IpAddr::V6(b)) => Some((a.to_bits() ^ b.to_bits()).leading_zeros()),
        _ => None,
    }
}
