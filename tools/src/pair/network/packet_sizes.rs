//! Finds out, before anything is timed, whether only small packets pass.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use fishplate::ErrorKind;

use super::diagnosis::blame_mtu;
use super::link::{DATA_TAG, Link, broken_rail};

/// From the least MTU of RDMA to more than a jumbo frame.
const SIZES: [usize; 7] = [256, 512, 1024, 2048, 4096, 8192, 16384];
const PATIENCE: Duration = Duration::from_secs(10);

/// Both ends call it. A test that never needs large packets is not refused for want of them.
pub fn try_packets(links: &[Link], bytes_max: usize, is_stream: bool) -> Result<()> {
    let link = &links[0];
    let is_rdma = link.rail().starts_with("verbs");
    // TCP packs a stream of short messages into full packets.
    let own_max = if is_stream && !is_rdma { usize::MAX } else { bytes_max };
    let bytes_max = link.trade(&own_max)?.min(own_max);
    let mut passed = None;
    for bytes in SIZES.into_iter().take_while(|bytes| bytes / 2 < bytes_max) {
        let bytes = bytes.min(bytes_max);
        if let Err(error) = exchange(link, bytes) {
            let is_lost = match error.downcast_ref().map(fishplate::Error::kind) {
                Some(ErrorKind::TimedOut) => true,
                Some(ErrorKind::PeerFailed) => false,
                _ => broken_rail(links).is_some(),
            };
            match passed.filter(|_| is_lost) {
                Some(passed) => bail!(OnlySmallPackets(blame_mtu(passed, bytes, is_rdma))),
                None => {
                    return Err(
                        error.context(format!("a first message of {bytes} bytes did not pass"))
                    );
                }
            }
        }
        passed = Some(bytes);
    }
    Ok(())
}

/// This says more than why the links were closed.
#[derive(Debug)]
pub struct OnlySmallPackets(String);

impl std::fmt::Display for OnlySmallPackets {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

fn exchange(link: &Link, bytes: usize) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    let arriving = link.inbound.start_recv(vec![0u8; bytes], DATA_TAG).with_deadline(deadline);
    let leaving = link.outbound.start_send(vec![0u8; bytes], DATA_TAG).with_deadline(deadline);
    arriving.wait().0?;
    leaving.wait().0?;
    // A size has passed only once it has done so in both directions.
    link.meet()
}
