//! Reads and writes of a region of the other end's.

use anyhow::{Result, ensure};
use fishplate::{RegionKey, RemoteRegion};

use super::bandwidth::{self, are_intact, buffers_for, keep_under_way};
use super::latency::{self, Stopwatch};
use super::link::{DATA_TAG, Link};
use super::{Medium, Plan, Test, pattern};

/// After this many looks at its region in a row, an end lets the other have the core that they may share.
const LOOKS_BEFORE_YIELD: u32 = 2000;

/// Exposes `buffer`, and tells the other end.
fn offer<M: Medium>(medium: &M, link: &Link, buffer: M::Buffer) -> Result<M::Region> {
    let (region, key) = medium.expose(link, buffer)?;
    link.tell(&key.to_bytes().as_slice())?;
    Ok(region)
}

fn offered(link: &Link) -> Result<RemoteRegion<'_>> {
    Ok(link.outbound.remote(&RegionKey::from_bytes(&link.hear::<Vec<u8>>()?)?))
}

/// Keeps a region until the client is done with it. Returns whether it holds the pattern then.
fn host(
    medium: &impl Medium,
    link: &Link,
    plan: &Plan,
    bytes: usize,
    prepare: fn(&mut [u8]),
) -> Result<bool> {
    let region = offer(medium, link, medium.buffer(link, plan, bytes, prepare)?)?;
    link.hear::<()>()?;
    medium.is_intact(&mut medium.withdraw(region))
}

/// As in perftest, the ends take turns to write, and each watches the last byte of its region.
pub struct WriteLatency;

/// Plays all rounds, and calls `lap` after each. Returns whether the right data came.
fn trade_writes(
    medium: &impl Medium,
    link: &Link,
    plan: &Plan,
    bytes: usize,
    goes_first: bool,
    mut lap: impl FnMut(),
) -> Result<bool> {
    let region = offer(medium, link, medium.buffer(link, plan, bytes, pattern::spoil)?)?;
    let (remote, mut message) = (offered(link)?, medium.buffer(link, plan, bytes, pattern::fill)?);
    // Nothing is sent to it. Testing it makes progress, and shows if the other end has gone.
    let mut watch = link.inbound.start_recv(Vec::<u8>::new(), DATA_TAG);
    let mut await_stamp = |stamp: u8| -> Result<()> {
        let mut looks = 0;
        loop {
            if medium.byte_at(&region, bytes - 1)? == stamp {
                return Ok(());
            }
            ensure!(!watch.test(), "the other end has gone");
            match looks {
                LOOKS_BEFORE_YIELD => std::thread::yield_now(),
                _ => looks += 1,
            }
        }
    };
    let last = medium.visit(&mut message, |message| message[bytes - 1])?;
    // The last round leaves the pattern whole.
    for rounds_left in (0..plan.warm_up_iterations() + plan.iterations).rev() {
        let stamp = last ^ (rounds_left % 2) as u8;
        medium.set_byte(&mut message, bytes - 1, stamp)?;
        if !goes_first {
            await_stamp(stamp)?;
        }
        medium.write(&remote, &message)?;
        if goes_first {
            await_stamp(stamp)?;
        }
        lap();
    }
    // The last byte need not land last.
    link.tell(&())?;
    link.hear::<()>()?;
    medium.is_intact(&mut medium.withdraw(region))
}

impl Test for WriteLatency {
    const COMMAND: &str = "write-lat";
    const TITLE: &str = "RDMA_Write Latency Test";
    type Row = latency::Row;

    fn measure(medium: &impl Medium, link: &Link, plan: &Plan, bytes: usize) -> Result<Self::Row> {
        let mut stopwatch = Stopwatch::new(plan, 2);
        let is_right = trade_writes(medium, link, plan, bytes, true, || stopwatch.lap())?;
        ensure!(is_right, "wrong data came back");
        Ok(stopwatch.finish(bytes))
    }

    fn serve(medium: &impl Medium, link: &Link, plan: &Plan, bytes: usize) -> Result<bool> {
        trade_writes(medium, link, plan, bytes, false, || ())
    }
}

/// One read at a time. As in perftest, its latency is the whole round trip.
pub struct ReadLatency;

impl Test for ReadLatency {
    const COMMAND: &str = "read-lat";
    const TITLE: &str = "RDMA_Read Latency Test";
    type Row = latency::Row;

    fn measure(medium: &impl Medium, link: &Link, plan: &Plan, bytes: usize) -> Result<Self::Row> {
        let mut stopwatch = Stopwatch::new(plan, 1);
        let (mut target, remote) =
            (medium.buffer(link, plan, bytes, pattern::spoil)?, offered(link)?);
        for _ in 0..plan.warm_up_iterations() + plan.iterations {
            medium.read(&remote, &mut target)?;
            stopwatch.lap();
        }
        link.tell(&())?;
        ensure!(medium.is_intact(&mut target)?, "wrong data was read");
        Ok(stopwatch.finish(bytes))
    }

    fn serve(medium: &impl Medium, link: &Link, plan: &Plan, bytes: usize) -> Result<bool> {
        host(medium, link, plan, bytes, pattern::fill)
    }
}

/// Times a stream of the requests that `start` makes of `buffers`, after a shorter one to warm up.
fn measure_stream<'a, B>(
    link: &Link,
    plan: &Plan,
    bytes: usize,
    buffers: &mut Vec<B>,
    start: impl Fn(B) -> fishplate::Request<'a, B>,
) -> Result<bandwidth::Row> {
    let mut stream = |count| keep_under_way(buffers, count, &start, || Ok(()), Ok);
    stream(plan.warm_up_iterations())?;
    let began = std::time::Instant::now();
    let peak_rate = stream(plan.iterations)?;
    let row = bandwidth::Row::new(bytes, plan.iterations, began.elapsed(), peak_rate);
    link.tell(&())?;
    Ok(row)
}

pub struct WriteBandwidth;

impl Test for WriteBandwidth {
    const COMMAND: &str = "write-bw";
    const TITLE: &str = "RDMA_Write BW Test";
    type Row = bandwidth::Row;

    fn measure(medium: &impl Medium, link: &Link, plan: &Plan, bytes: usize) -> Result<Self::Row> {
        let (mut sources, remote) = (medium.sources(link, plan, bytes)?, offered(link)?);
        measure_stream(link, plan, bytes, &mut sources, |data| medium.start_write(&remote, data))
    }

    fn serve(medium: &impl Medium, link: &Link, plan: &Plan, bytes: usize) -> Result<bool> {
        host(medium, link, plan, bytes, pattern::spoil)
    }
}

pub struct ReadBandwidth;

impl Test for ReadBandwidth {
    const COMMAND: &str = "read-bw";
    const TITLE: &str = "RDMA_Read BW Test";
    type Row = bandwidth::Row;

    fn measure(medium: &impl Medium, link: &Link, plan: &Plan, bytes: usize) -> Result<Self::Row> {
        let (mut targets, remote) =
            (buffers_for(medium, link, plan, bytes, pattern::spoil)?, offered(link)?);
        let start = |target| medium.start_read(&remote, target);
        let row = measure_stream(link, plan, bytes, &mut targets, start)?;
        ensure!(are_intact(medium, &mut targets)?, "wrong data was read");
        Ok(row)
    }

    fn serve(medium: &impl Medium, link: &Link, plan: &Plan, bytes: usize) -> Result<bool> {
        host(medium, link, plan, bytes, pattern::fill)
    }
}
