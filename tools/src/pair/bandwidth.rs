//! A stream of messages one way, timed until the server has confirmed the last.

use std::collections::VecDeque;
use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fishplate::{Outcome, Received, Request};
use serde::{Deserialize, Serialize};

use super::link::{DATA_TAG, Link};
use super::{Figures, Plan, Test, pattern};
use crate::bench::Memory;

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

    fn client(link: &Link, plan: &Plan) -> Result<impl FnMut(usize) -> Result<Row>> {
        let source = lasting_source(link, plan)?;
        Ok(move |bytes| {
            send_stream(link, &source[..bytes], plan.warm_up_iterations(), plan.depth)?;
            let (time, peak_rate) =
                send_stream(link, &source[..bytes], plan.iterations, plan.depth)?;
            link.tell(&())?;
            Ok(Row::new(bytes, plan.iterations, time, peak_rate))
        })
    }

    fn serve(link: &Link, plan: &Plan, bytes: usize) -> Result<bool> {
        let mut buffers = buffers_for(link, plan, bytes)?;
        for count in [plan.warm_up_iterations(), plan.iterations] {
            buffers.iter_mut().for_each(|buffer| pattern::spoil(buffer));
            receive_stream(link, &mut buffers, count)?;
        }
        // Checking at once would take the processor from a client that shares it.
        link.hear::<()>()?;
        Ok(buffers.iter().all(|buffer| pattern::is_intact(buffer)))
    }
}

/// The pattern, leaked so that all the requests under way can have it without counting references.
pub fn lasting_source(link: &Link, plan: &Plan) -> Result<&'static [u8]> {
    let mut memory = Memory::zeroed(&link.domain, plan.buffers, plan.bytes_max())?;
    pattern::fill(&mut memory);
    Ok(Box::leak(Box::new(memory)))
}

/// One for each receive or read that is to be under way.
pub fn buffers_for(link: &Link, plan: &Plan, bytes: usize) -> Result<Vec<Memory<u8>>> {
    let posted = (POSTED_BYTES / bytes).max(2).min(plan.depth).min(plan.iterations);
    (0..posted).map(|_| Memory::zeroed(&link.domain, plan.buffers, bytes)).collect()
}

/// Returns the time taken, and the most messages a second that the server saw.
fn send_stream(
    link: &Link,
    message: &'static [u8],
    count: usize,
    depth: usize,
) -> Result<(Duration, f64)> {
    let mut under_way = VecDeque::with_capacity(depth);
    link.hear::<()>()?;
    let start = Instant::now();
    for _ in 0..count {
        under_way.push_back(link.outbound.start_send(message, DATA_TAG));
        if under_way.len() == depth
            && let Some(oldest) = under_way.pop_front()
        {
            oldest.wait().0?;
        }
    }
    under_way.drain(..).try_for_each(|send| send.wait().0)?;
    let mut peak_rate = [0.0];
    link.inbound.recv(&mut peak_rate, DATA_TAG)?;
    Ok((start.elapsed(), peak_rate[0]))
}

fn receive_stream(link: &Link, buffers: &mut Vec<Memory<u8>>, count: usize) -> Result<()> {
    let post = |buffer| link.inbound.start_recv(buffer, DATA_TAG);
    let check = |received: Received, buffer: &Memory<u8>| {
        ensure!(received.bytes == buffer.len(), "a message arrived short");
        Ok(())
    };
    let peak_rate = keep_under_way(buffers, count, post, || link.tell(&()), check)?;
    Ok(link.outbound.send(&[peak_rate], DATA_TAG)?)
}

/// Makes `count` requests, as many at a time as there are `buffers`, and calls `ready` after the first of them.
/// Returns the most that ended in a second.
pub fn keep_under_way<'a, B, T: Outcome>(
    buffers: &mut Vec<B>,
    count: usize,
    post: impl Fn(B) -> Request<'a, B, T>,
    ready: impl FnOnce() -> Result<()>,
    check: impl Fn(T, &B) -> Result<()>,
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
        check(outcome?, &buffer)?;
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
