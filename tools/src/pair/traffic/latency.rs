//! One operation at a time.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::flow::LOOKS_BEFORE_YIELD;
use super::medium::{Medium, offered};
use super::trial::Trial;
use crate::bench::pattern::{TIMED, invert};
use crate::pair::cli::command::Verb;
use crate::pair::network::link::DATA_TAG;
use crate::pair::plan::Quota;
use crate::report::is_interrupted;

const END: &[u8] = &[];

/// The client's timed rounds.
pub struct Rounds {
    pub count: usize,
    pub elapsed: Duration,
    /// How many latencies make a round.
    pub legs: u8,
    /// In the order of time. A run for a duration keeps none.
    pub samples_usec: Vec<f32>,
}

/// Both ends call it, for each size. Only the client gets figures.
pub fn measure<M: Medium>(trial: &Trial<M>) -> Result<Option<Rounds>> {
    match trial.verb {
        Verb::Send => bounce_messages(trial),
        Verb::Write => trade_writes(trial),
        Verb::Read => read(trial),
    }
}

/// Each end sends what it has just received, so damage in any round lasts until the check, and no cache holds the
/// data from the round before.
fn bounce_messages<M: Medium>(trial: &Trial<M>) -> Result<Option<Rounds>> {
    let (medium, link) = (trial.medium, &trial.links[0]);
    let mut message = medium.buffer(link, trial.bytes, |it| TIMED.fill(it))?;
    let rounds = if trial.is_initiator() {
        let rounds = time_rounds(trial, 2, |is_timed| {
            medium.send(link, &message)?;
            if !is_timed {
                // Otherwise a receive that wrote nothing would pass the check.
                medium.visit(&mut message, invert)?;
            }
            Ok(medium.recv(link, &mut message).map(drop)?)
        })?;
        link.outbound.send(END, DATA_TAG)?;
        Some(rounds)
    } else {
        medium.visit(&mut message, invert)?;
        while medium.recv(link, &mut message)?.bytes > 0 {
            medium.send(link, &message)?;
        }
        None
    };
    medium.check(&mut message).map(|()| rounds)
}

/// As in perftest, the ends take turns to write, and each watches the last byte of its region.
fn trade_writes<M: Medium>(trial: &Trial<M>) -> Result<Option<Rounds>> {
    let (medium, link, last) = (trial.medium, &trial.links[0], trial.bytes - 1);
    let region = medium.offer(link, trial.bytes, |it| TIMED.spoil(it))?;
    let (remote, mut message) =
        (offered(link)?, medium.buffer(link, trial.bytes, |it| TIMED.fill(it))?);
    let last_byte = medium.visit(&mut message, |message| message[last])?;
    // Testing it also makes progress.
    let mut end = link.inbound.start_recv(Vec::<u8>::new(), DATA_TAG);
    // Returns false if the end comes instead.
    let mut await_stamp = |stamp: u8| -> Result<bool> {
        let mut looks = 0;
        while medium.byte_at(&region, last)? != stamp {
            match looks {
                _ if end.test() => return Ok(false),
                LOOKS_BEFORE_YIELD => std::thread::yield_now(),
                _ => looks += 1,
            }
        }
        Ok(true)
    };
    let mut write = |stamp: u8| -> Result<()> {
        medium.set_byte(&mut message, last, stamp)?;
        Ok(medium.write(&remote, &message)?)
    };
    let mut stamp = last_byte;
    let rounds = if trial.is_initiator() {
        let rounds = time_rounds(trial, 2, |_| {
            stamp ^= 1;
            write(stamp)?;
            ensure!(await_stamp(stamp)?, "the server has stopped answering");
            Ok(())
        })?;
        link.outbound.send(END, DATA_TAG)?;
        Some(rounds)
    } else {
        while await_stamp(stamp ^ 1)? {
            stamp ^= 1;
            write(stamp)?;
        }
        end.wait().0?;
        None
    };
    // The last byte need not land last.
    link.meet()?;
    let mut landed = medium.withdraw(region);
    medium.set_byte(&mut landed, last, last_byte)?;
    medium.check(&mut landed).map(|()| rounds)
}

/// As in perftest, the latency is the whole round trip.
fn read<M: Medium>(trial: &Trial<M>) -> Result<Option<Rounds>> {
    let (medium, link) = (trial.medium, &trial.links[0]);
    if !trial.is_initiator() {
        let _region = medium.offer(link, trial.bytes, |it| TIMED.fill(it))?;
        return link.meet().map(|()| None);
    }
    let (mut target, remote) =
        (medium.buffer(link, trial.bytes, |it| TIMED.spoil(it))?, offered(link)?);
    let rounds = time_rounds(trial, 1, |_| Ok(medium.read(&remote, &mut target)?))?;
    link.meet()?;
    medium.check(&mut target).map(|()| Some(rounds))
}

/// Calls `round` to warm up, and then with `true` for the timed ones.
fn time_rounds<M>(
    trial: &Trial<M>,
    legs: u8,
    mut round: impl FnMut(bool) -> Result<()>,
) -> Result<Rounds> {
    let plan = trial.plan;
    // Written once, so that no page fault falls into the timing.
    let mut samples_usec = vec![f32::NAN; plan.duration_sec.map_or(plan.iterations, |_| 0)];
    let mut play = |quota, is_timed, samples: &mut [f32]| {
        let start = Instant::now();
        let (mut count, mut previous) = (0, start);
        loop {
            round(is_timed)?;
            let now = Instant::now();
            if let Some(sample) = samples.get_mut(count) {
                *sample = (now - previous).as_nanos() as f32 / (1000.0 * f32::from(legs));
            }
            (count, previous) = (count + 1, now);
            trial.progress.store(count, Relaxed);
            let is_over = match quota {
                Quota::Count(all) => count == all,
                Quota::Time(time) => now - start >= time,
            };
            if is_over || is_interrupted() {
                return anyhow::Ok((count, now - start));
            }
        }
    };
    play(plan.warm_up(trial.bytes), false, &mut [])?;
    let (count, elapsed) = play(plan.timed(), true, &mut samples_usec)?;
    plan.margin().map(|margin| play(margin, false, &mut [])).transpose()?;
    samples_usec.truncate(count);
    Ok(Rounds { count, elapsed, legs, samples_usec })
}
