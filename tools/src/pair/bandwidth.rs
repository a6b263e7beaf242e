//! A stream of messages one way, timed until the server has confirmed the last.

use std::collections::VecDeque;
use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fishplate::{Outcome, Received, Request};
use serde::{Deserialize, Serialize};

use super::link::{DATA_TAG, Link};
use super::{Figures, Medium, Plan, Test, pattern};

/// Each posted receive or read needs a buffer of its own. This much covers a fast link's round trip, and
/// more would measure the memory that they land in.
const POSTED_BYTES: usize = 4 << 20;
/// The peak is the best of this many equal stretches of the stream.
const STRETCHES: usize = 10;
const MIB: f64 = (1 << 20) as f64;

pub struct SendBandwidth;

impl Test for SendBandwidth {
    const COMMAND: &str = "send-bw";
    const TITLE: &str = "Send BW Test";
    type Row = Row;

    fn measure(medium: &impl Medium, link: &Link, plan: &Plan, bytes: usize) -> Result<Row> {
        let mut sources = medium.sources(link, plan, bytes)?;
        send_stream(medium, link, &mut sources, plan.warm_up_iterations())?;
        let (time, peak_rate) = send_stream(medium, link, &mut sources, plan.iterations)?;
        link.tell(&())?;
        Ok(Row::new(bytes, plan.iterations, time, peak_rate))
    }

    fn serve(medium: &impl Medium, link: &Link, plan: &Plan, bytes: usize) -> Result<bool> {
        let mut buffers = buffers_for(medium, link, plan, bytes, |_| ())?;
        let check = |received: Received| {
            ensure!(received.bytes == bytes, "a message arrived short");
            Ok(())
        };
        for count in [plan.warm_up_iterations(), plan.iterations] {
            buffers.iter_mut().try_for_each(|buffer| medium.visit(buffer, pattern::spoil))?;
            let post = |buffer| medium.start_recv(link, buffer);
            let peak_rate = keep_under_way(&mut buffers, count, post, || link.tell(&()), check)?;
            link.outbound.send(&[peak_rate], DATA_TAG)?;
        }
        // Checking at once would take the processor from a client that shares it.
        link.hear::<()>()?;
        are_intact(medium, &mut buffers)
    }
}

/// One for each receive or read that is to be under way.
pub fn buffers_for<M: Medium>(
    medium: &M,
    link: &Link,
    plan: &Plan,
    bytes: usize,
    prepare: fn(&mut [u8]),
) -> Result<Vec<M::Buffer>> {
    let posted = (POSTED_BYTES / bytes).max(2).min(plan.depth).min(plan.iterations);
    (0..posted).map(|_| medium.buffer(link, plan, bytes, prepare)).collect()
}

pub fn are_intact<M: Medium>(medium: &M, buffers: &mut [M::Buffer]) -> Result<bool> {
    buffers.iter_mut().try_fold(true, |so_far, buffer| Ok(so_far && medium.is_intact(buffer)?))
}

/// Returns the time taken, and the most messages a second that the server saw.
fn send_stream<M: Medium>(
    medium: &M,
    link: &Link,
    sources: &mut Vec<M::Source>,
    count: usize,
) -> Result<(Duration, f64)> {
    link.hear::<()>()?;
    let start = Instant::now();
    keep_under_way(sources, count, |source| medium.start_send(link, source), || Ok(()), Ok)?;
    let mut peak_rate = [0.0];
    link.inbound.recv(&mut peak_rate, DATA_TAG)?;
    Ok((start.elapsed(), peak_rate[0]))
}

/// Makes `count` requests, as many at a time as there are `buffers`, and calls `ready` after the first of them.
/// Returns the most that ended in a second.
pub fn keep_under_way<'a, B, T: Outcome>(
    buffers: &mut Vec<B>,
    count: usize,
    post: impl Fn(B) -> Request<'a, B, T>,
    ready: impl FnOnce() -> Result<()>,
    check: impl Fn(T) -> Result<()>,
) -> Result<f64> {
    let mut posted: VecDeque<_> = buffers.drain(..count.min(buffers.len())).map(&post).collect();
    let mut unposted = count - posted.len();
    // Requests that are posted together can end together, which in a shorter stretch would pass
    // for any speed at all.
    let stretch = count.div_ceil(STRETCHES).max(2 * posted.len());
    ready()?;

    let (mut stretch_start, mut left_in_stretch) = (Instant::now(), stretch);
    let mut peak_rate = 0f64;
    while let Some(oldest) = posted.pop_front() {
        let (outcome, buffer) = oldest.wait();
        check(outcome?)?;
        if unposted > 0 {
            unposted -= 1;
            posted.push_back(post(buffer));
        } else {
            buffers.push(buffer);
        }
        left_in_stretch -= 1;
        if left_in_stretch == 0 {
            let now = Instant::now();
            peak_rate = peak_rate.max(stretch as f64 / (now - stretch_start).as_secs_f64());
            (stretch_start, left_in_stretch) = (now, stretch);
        }
    }
    Ok(peak_rate)
}

#[derive(Serialize, Deserialize)]
pub struct Row {
    size_bytes: usize,
    iterations: usize,
    elapsed_sec: f64,
    peak_mib_per_sec: f64,
    average_mib_per_sec: f64,
    messages_per_sec: f64,
}

impl Row {
    pub fn new(size_bytes: usize, iterations: usize, time: Duration, peak_rate: f64) -> Self {
        let messages_per_sec = iterations as f64 / time.as_secs_f64();
        let mib = size_bytes as f64 / MIB;
        Self {
            size_bytes,
            iterations,
            elapsed_sec: time.as_secs_f64(),
            peak_mib_per_sec: peak_rate.max(messages_per_sec) * mib,
            average_mib_per_sec: messages_per_sec * mib,
            messages_per_sec,
        }
    }
}

impl Figures for Row {
    const COLUMNS: &str =
        " #bytes     #iterations    BW peak[MiB/sec]    BW average[MiB/sec]   MsgRate[Mpps]";
    const DEFAULT_BYTES: usize = 64 << 10;
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            " {:<10} {:<14} {:<19.2} {:<21.2} {:.6}",
            self.size_bytes,
            self.iterations,
            self.peak_mib_per_sec,
            self.average_mib_per_sec,
            self.messages_per_sec / 1e6
        )
    }
}
