//! Keeps requests under way on several connections and in both directions, from one thread.
//!
//! An [`Outflow`] ends its stream with an empty message, and the [`Inflow`] at the other end answers with a receipt.

use std::collections::VecDeque;

use anyhow::{Result, ensure};
use fishplate::{Outcome, Received, Request};

use super::meter::Meter;
use crate::pair::network::link::{DATA_TAG, Link, RECEIPT_TAG};

/// The most requests that a flow ends before the others have a turn.
const TURN: usize = 64;
/// After this many looks in vain, an end lets the other have the core that they may share.
pub const LOOKS_BEFORE_YIELD: u32 = 2000;

pub enum Step {
    Moved,
    Stuck,
    Done,
}

pub trait Flow {
    /// With `may_block`, no other flow is waiting for its turn.
    fn advance(&mut self, may_block: bool) -> Result<Step>;
}

pub fn run_to_end(mut flows: Vec<Box<dyn Flow + '_>>) -> Result<()> {
    let (mut turn, mut looks) = (0, 0);
    while !flows.is_empty() {
        let is_alone = flows.len() == 1;
        turn = if turn + 1 < flows.len() { turn + 1 } else { 0 };
        match flows[turn].advance(is_alone)? {
            Step::Moved => looks = 0,
            // A look at a socket takes far longer than one at memory.
            Step::Stuck if looks >= LOOKS_BEFORE_YIELD / 20 => std::thread::yield_now(),
            Step::Stuck => looks += 1,
            Step::Done => drop(flows.swap_remove(turn)),
        }
    }
    Ok(())
}

/// The buffers of a flow, while no request has them.
pub struct IdleBuffers<B> {
    idle: VecDeque<B>,
    /// How many requests of the last flow have moved data. Their buffers come last.
    uses: usize,
}

impl<B> IdleBuffers<B> {
    pub fn new(buffers: Vec<B>) -> Self {
        Self { idle: buffers.into(), uses: 0 }
    }

    pub fn all(&mut self) -> impl Iterator<Item = &mut B> {
        self.idle.iter_mut()
    }

    pub fn used(&mut self) -> impl Iterator<Item = &mut B> {
        self.idle.iter_mut().rev().take(self.uses)
    }
}

/// Takes the first of `requests` out, if it has ended or may be waited for.
#[inline(always)]
fn next_end<B, T: Outcome>(
    requests: &mut VecDeque<Request<'_, B, T>>,
    may_block: bool,
) -> Result<Option<(T, B)>> {
    if !may_block && !requests.front_mut().is_some_and(Request::test) {
        return Ok(None);
    }
    let Some((outcome, buffer)) = requests.pop_front().map(Request::wait) else { return Ok(None) };
    Ok(Some((outcome?, buffer)))
}

fn step(ended: usize) -> Step {
    if ended > 0 { Step::Moved } else { Step::Stuck }
}

/// A stream of sends, writes or reads.
pub struct Outflow<'a, B, P> {
    link: &'a Link,
    meter: &'a Meter<'a>,
    buffers: &'a mut IdleBuffers<B>,
    post: P,
    /// A send may end before its bytes have arrived, so its clock runs until the receipt.
    is_timed_to_receipt: bool,
    unposted: usize,
    posted: VecDeque<Request<'a, B>>,
    end: Option<Request<'a, Vec<u8>>>,
    receipt: VecDeque<Request<'a, Vec<u8>, Received>>,
}

impl<'a, B: 'a, P: Fn(B) -> Request<'a, B> + 'a> Outflow<'a, B, P> {
    pub fn start(
        link: &'a Link,
        meter: &'a Meter<'a>,
        buffers: &'a mut IdleBuffers<B>,
        is_timed_to_receipt: bool,
        post: P,
    ) -> Box<dyn Flow + 'a> {
        let first = meter.allowance().min(buffers.idle.len());
        let posted = buffers.idle.drain(..first).map(&post).collect();
        buffers.uses = first;
        let (unposted, end, receipt) = (meter.allowance() - first, None, VecDeque::new());
        Box::new(Self {
            link,
            meter,
            buffers,
            post,
            is_timed_to_receipt,
            unposted,
            posted,
            end,
            receipt,
        })
    }
}

impl<'a, B, P: Fn(B) -> Request<'a, B>> Flow for Outflow<'a, B, P> {
    fn advance(&mut self, may_block: bool) -> Result<Step> {
        if !self.posted.is_empty() {
            for ended in 0..TURN {
                let Some(((), buffer)) = next_end(&mut self.posted, may_block)? else {
                    return Ok(step(ended));
                };
                self.meter.count_one();
                if self.unposted > 0 && !self.meter.is_over() {
                    self.unposted -= 1;
                    self.posted.push_back((self.post)(buffer));
                } else {
                    self.buffers.idle.push_back(buffer);
                }
            }
            return Ok(Step::Moved);
        }
        if self.end.is_none() {
            self.meter.stop();
            self.receipt.push_back(self.link.inbound.start_recv(Vec::new(), RECEIPT_TAG));
            self.end = Some(self.link.outbound.start_send(Vec::new(), DATA_TAG));
        }
        if next_end(&mut self.receipt, may_block)?.is_none() {
            return Ok(Step::Stuck);
        }
        if self.is_timed_to_receipt {
            self.meter.stop();
        }
        self.end.take().map_or(Ok(()), |end| end.wait().0)?;
        Ok(Step::Done)
    }
}

/// Takes a stream of messages of `bytes`. For writes and reads, the stream is nothing but its end.
pub struct Inflow<'a, B, P> {
    link: &'a Link,
    meter: &'a Meter<'a>,
    buffers: &'a mut IdleBuffers<B>,
    post: P,
    bytes: usize,
    posted: VecDeque<Request<'a, B, Received>>,
    receipt: VecDeque<Request<'a, Vec<u8>>>,
}

impl<'a, B: 'a, P: Fn(B) -> Request<'a, B, Received> + 'a> Inflow<'a, B, P> {
    pub fn start(
        link: &'a Link,
        meter: &'a Meter<'a>,
        buffers: &'a mut IdleBuffers<B>,
        bytes: usize,
        post: P,
    ) -> Box<dyn Flow + 'a> {
        let posted = buffers.idle.drain(..).map(&post).collect();
        buffers.uses = 0;
        Box::new(Self { link, meter, buffers, post, bytes, posted, receipt: VecDeque::new() })
    }
}

impl<'a, B, P: Fn(B) -> Request<'a, B, Received>> Flow for Inflow<'a, B, P> {
    fn advance(&mut self, may_block: bool) -> Result<Step> {
        if self.receipt.is_empty() {
            for ended in 0..TURN {
                let Some((received, buffer)) = next_end(&mut self.posted, may_block)? else {
                    return Ok(step(ended));
                };
                if received.bytes == 0 {
                    self.receipt.push_back(self.link.outbound.start_send(Vec::new(), RECEIPT_TAG));
                    self.buffers.idle.push_back(buffer);
                    break;
                }
                ensure!(received.bytes == self.bytes, "a message arrived short");
                self.meter.count_one();
                self.buffers.uses += 1;
                self.posted.push_back((self.post)(buffer));
            }
            return Ok(Step::Moved);
        }
        if next_end(&mut self.receipt, may_block)?.is_none() {
            return Ok(Step::Stuck);
        }
        self.posted.iter().for_each(Request::cancel);
        self.buffers.idle.extend(self.posted.drain(..).map(|request| request.wait().1));
        Ok(Step::Done)
    }
}
