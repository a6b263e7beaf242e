//! Moves messages that all differ, in bursts, and checks every byte of each.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use fishplate::{Outcome, Request};

use super::medium::{Medium, offered};
use super::trial::Trial;
use crate::bench::pattern::Pattern;
use crate::pair::cli::command::Verb;
use crate::pair::network::link::Link;
use crate::pair::plan::Quota;
use crate::report::is_interrupted;

/// Some messages in a row.
#[derive(Clone, Copy)]
struct Burst {
    first: usize,
    count: usize,
    bytes: usize,
}

/// As many as were timed, or for as long. One end is the initiator. Returns their number.
pub fn verify<M: Medium>(trial: &Trial<M>, is_initiator: bool) -> Result<usize> {
    let Trial { links, plan, bytes, .. } = *trial;
    let (window, start) = (plan.window(bytes), Instant::now());
    let mut done = 0;
    loop {
        let count = if is_initiator {
            let count = match plan.timed() {
                _ if is_interrupted() => 0,
                Quota::Count(all) => window.min(all - done / links.len()),
                Quota::Time(time) if done == 0 || start.elapsed() < time => window,
                Quota::Time(_) => 0,
            };
            links[0].tell(&count).map(|()| count)?
        } else {
            links[0].hear()?
        };
        ensure!(count <= window, "the other end announces {count} messages at once");
        if count == 0 {
            return Ok(done);
        }
        for link in links {
            let burst = Burst { first: done, count, bytes };
            if is_initiator { burst.initiate(trial, link) } else { burst.serve(trial, link) }?;
            done += count;
            trial.progress.store(done, Relaxed);
        }
    }
}

impl Burst {
    fn initiate<M: Medium>(self, trial: &Trial<M>, link: &Link) -> Result<()> {
        let medium = trial.medium;
        let prepare = if trial.verb == Verb::Read { Pattern::spoil } else { Pattern::fill };
        let buffers =
            self.buffers(medium, link, prepare)?.into_iter().zip((0..).step_by(self.bytes));
        if trial.verb == Verb::Send {
            return finish(buffers.map(|(message, _)| medium.start_send(link, message))).map(drop);
        }
        let remote = offered(link)?;
        if trial.verb == Verb::Write {
            finish(buffers.map(|(data, offset)| medium.start_write(&remote, data, offset)))?;
            return link.tell(&());
        }
        let read =
            finish(buffers.map(|(buffer, offset)| medium.start_read(&remote, buffer, offset)))?;
        link.tell(&())?;
        self.check_buffers(medium, read)
    }

    fn serve<M: Medium>(self, trial: &Trial<M>, link: &Link) -> Result<()> {
        let medium = trial.medium;
        let prepare = if trial.verb == Verb::Read { Pattern::fill } else { Pattern::spoil };
        if trial.verb == Verb::Send {
            let buffers = self.buffers(medium, link, prepare)?.into_iter();
            return self
                .check_buffers(medium, finish(buffers.map(|it| medium.start_recv(link, it)))?);
        }
        let region = medium.offer(link, self.count * self.bytes, |all| {
            all.chunks_mut(self.bytes)
                .enumerate()
                .for_each(|(index, it)| prepare(self.pattern(index), it));
        })?;
        link.hear::<()>()?;
        medium.visit(&mut medium.withdraw(region), |all| {
            all.chunks(self.bytes).enumerate().try_for_each(|(index, it)| self.check(index, it))
        })?
    }

    fn pattern(self, index: usize) -> Pattern {
        Pattern((self.first + index + 1) as u64)
    }

    fn buffers<M: Medium>(
        self,
        medium: &M,
        link: &Link,
        prepare: fn(Pattern, &mut [u8]),
    ) -> Result<Vec<M::Buffer>> {
        let buffer = |index| medium.buffer(link, self.bytes, |it| prepare(self.pattern(index), it));
        (0..self.count).map(buffer).collect()
    }

    fn check_buffers<M: Medium>(self, medium: &M, mut buffers: Vec<M::Buffer>) -> Result<()> {
        buffers
            .iter_mut()
            .enumerate()
            .try_for_each(|(index, buffer)| medium.visit(buffer, |it| self.check(index, it))?)
    }

    fn check(self, index: usize, message: &[u8]) -> Result<()> {
        let pattern = self.pattern(index);
        pattern.check(message).with_context(|| format!("in message {} of --verify", pattern.0))
    }
}

/// Starts all before it waits for any.
fn finish<'a, B, T: Outcome>(requests: impl Iterator<Item = Request<'a, B, T>>) -> Result<Vec<B>> {
    let ended = Vec::from_iter(requests).into_iter().map(Request::wait);
    ended.map(|(outcome, buffer)| Ok(outcome.map(|_| buffer)?)).collect()
}
