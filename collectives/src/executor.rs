//! Carries out an algorithm's steps with messages.
//!
//! The data is cut into segments, so scratch does not grow with it. Several are under way at once, each in
//! a lane of its own, so that the wire stays busy while one is being reduced.

use fishplate_transport::raw::{ChannelId, Driver, Label, RequestId, Source, Span};
use fishplate_transport::{Domain, Error, ErrorKind};

use crate::algorithm::{Algorithm, CHUNK_BYTES, Layout, Part, Place, Step};
use crate::collective::Collective;
use crate::fault::{Fault, Progress};
use crate::reduce::Operand;

const LANES: usize = 2;

pub(crate) struct Executor {
    layout: Layout,
    algorithm: Algorithm,
    lanes: [Lane; LANES],
}

struct Lane {
    tag: u64,
    /// The next segment to plan.
    segment: usize,
    steps: Vec<Step>,
    next_step: usize,
    under_way: Vec<Transfer>,
    /// Dropped before the scratch that it covers.
    registration: Option<Box<dyn Send + Sync>>,
    /// `Place::Partial`, then `Place::Incoming`.
    scratch: Vec<u8>,
}

#[derive(Clone, Copy)]
struct Transfer {
    id: RequestId,
    rank: u32,
    is_receive: bool,
}

impl Executor {
    pub fn new(layout: Layout) -> Self {
        let lane = |_| Lane {
            tag: 0,
            segment: 0,
            steps: Vec::with_capacity(Algorithm::steps_max(layout.size)),
            next_step: 0,
            under_way: Vec::with_capacity(16),
            registration: None,
            scratch: vec![0; 2 * CHUNK_BYTES],
        };
        Self { layout, algorithm: Algorithm::Ring, lanes: std::array::from_fn(lane) }
    }

    /// Spares the first collectives a registration, and all of them the cache's system call.
    pub fn register_scratch(&mut self, domain: &Domain) {
        for lane in &mut self.lanes {
            // SAFETY: the scratch never moves, and outlives the registration.
            lane.registration = unsafe { domain.preregister(Span::of_mut(&mut lane.scratch)) };
        }
    }

    pub fn begin(&mut self, driver: &Driver, collective: &Collective, sequence: u64) {
        if collective.input.len > CHUNK_BYTES {
            driver.prepare(collective.output, true);
            driver.prepare(collective.input, false);
        }
        self.algorithm = Algorithm::choose(self.layout, collective);
        for (index, lane) in self.lanes.iter_mut().enumerate() {
            (lane.tag, lane.segment) = (sequence * LANES as u64 + index as u64, index);
        }
    }

    pub fn advance(
        &mut self,
        driver: &mut Driver,
        channels: &[ChannelId],
        collective: &Collective,
    ) -> Result<Progress, Fault> {
        let segment_count = self.algorithm.segment_count(self.layout, collective);
        let segments = collective.count.div_ceil(segment_count).max(1);
        let (mut moved, mut is_done) = (false, true);
        for lane in &mut self.lanes {
            if lane.is_idle() && lane.segment < segments {
                // Equal segments: a short last one would cost as many steps as a long one.
                let bound = |segment: usize| {
                    (collective.count.div_ceil(segments) * segment).min(collective.count)
                };
                lane.steps.clear();
                self.algorithm.plan(
                    self.layout,
                    bound(lane.segment)..bound(lane.segment + 1),
                    &mut lane.steps,
                );
                (lane.next_step, lane.segment) = (0, lane.segment + LANES);
            }
            moved |= lane.run(driver, channels, collective)?;
            is_done &= lane.is_idle() && lane.segment >= segments;
        }
        Ok(match (is_done, moved) {
            (true, _) => Progress::Done,
            (false, true) => Progress::Moved,
            (false, false) => Progress::Blocked,
        })
    }

    /// The ranks that we are waiting for.
    pub fn awaited(&self) -> Vec<u32> {
        let transfers = self.lanes.iter().flat_map(|lane| &lane.under_way);
        transfers
            .map(|transfer| transfer.rank)
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
            .collect()
    }

    /// After a failure: whether all transfers have ended, so that the buffers are free.
    pub fn lets_go(&mut self, driver: &mut Driver) -> bool {
        for lane in &mut self.lanes {
            lane.under_way.retain(|transfer| driver.take(transfer.id).is_none());
        }
        self.lanes.iter().all(|lane| lane.under_way.is_empty())
    }
}

impl Lane {
    fn is_idle(&self) -> bool {
        self.next_step == self.steps.len()
    }

    fn span(&mut self, collective: &Collective, part: Part) -> Span {
        let bytes = collective.kernel.bytes(part.place.form());
        // Requests hold parts of the scratch, so no reference to all of it may be made.
        let scratch = Span { at: self.scratch.as_mut_ptr(), len: self.scratch.len() };
        let (buffer, offset) = match part.place {
            Place::Input => (collective.input, part.start * bytes),
            Place::Output => (collective.output, part.start * bytes),
            Place::Partial => (scratch, 0),
            Place::Incoming(_) => (scratch, CHUNK_BYTES),
        };
        buffer.part(offset, part.count * bytes)
    }

    /// Takes steps until one has to wait. Returns whether it took any.
    fn run(
        &mut self,
        driver: &mut Driver,
        channels: &[ChannelId],
        collective: &Collective,
    ) -> Result<bool, Fault> {
        let first_step = self.next_step;
        while let Some(&step) = self.steps.get(self.next_step) {
            match step {
                Step::Send { to, part } => {
                    let (label, data) = (
                        Label { tag: self.tag, note: collective.signature.digest() },
                        self.span(collective, part),
                    );
                    // SAFETY: the collective does not end before its transfers, and plans wait before reusing a part.
                    let id = unsafe { driver.send(channels[to as usize], label, data) };
                    driver.set_limited(id, false);
                    self.under_way.push(Transfer { id, rank: to, is_receive: false });
                }
                Step::Receive { from, part } => {
                    let buffer = self.span(collective, part);
                    // SAFETY: as above.
                    let id = unsafe {
                        driver.recv(Source::Channel(channels[from as usize]), self.tag, buffer)
                    };
                    // The timeout is the whole collective's.
                    driver.set_limited(id, false);
                    self.under_way.push(Transfer { id, rank: from, is_receive: true });
                }
                Step::Wait if self.collect(driver, channels, collective)? => {}
                Step::Wait => break,
                Step::Reduce { first, second, into } => {
                    let operands = [first, second.unwrap_or(first)].map(|part| Operand {
                        at: self.span(collective, part).at,
                        form: part.place.form(),
                    });
                    let (operands, target) = (
                        &operands[..1 + usize::from(second.is_some())],
                        self.span(collective, into).at,
                    );
                    // SAFETY: the parts have the same count, no transfer has them, and they are equal or apart.
                    unsafe {
                        collective.kernel.reduce(
                            operands,
                            &[target],
                            into.place.form(),
                            channels.len() as u32,
                            into.count,
                        )
                    };
                }
            }
            self.next_step += 1;
        }
        Ok(self.next_step > first_step)
    }

    /// Takes the transfers that have ended. Returns whether that was all.
    fn collect(
        &mut self,
        driver: &mut Driver,
        channels: &[ChannelId],
        collective: &Collective,
    ) -> Result<bool, Fault> {
        for position in (0..self.under_way.len()).rev() {
            let Transfer { id, rank, is_receive } = self.under_way[position];
            let Some(completion) = driver.take(id) else { continue };
            self.under_way.swap_remove(position);
            let channel = channels[rank as usize];
            match completion.result {
                Ok(received) if !is_receive || received.note() == collective.signature.digest() => {
                }
                Err(error) if error.kind() != ErrorKind::Truncated => {
                    return Err(Fault::of_channel(driver, channel, rank, error));
                }
                _ => {
                    let message = format!(
                        "{} called another operation, count, type or reduction",
                        driver.name_of(channel)
                    );
                    return Err(Fault {
                        error: Error::new(ErrorKind::Mismatch, message),
                        culprit: rank,
                    });
                }
            }
        }
        Ok(self.under_way.is_empty())
    }
}
