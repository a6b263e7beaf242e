//! A rank that goes about its business, whatever its peer sends, and the rules that must hold for it.

use std::time::Duration;

use super::Script;
use crate::protocol::{Batch, ChannelId, ContextId, Direction, Label, RequestId, Route, Source};
use crate::rail::PeerId;
use crate::region::Fields;
use crate::simulation::{Simulation, address_of};
use crate::{BatchEntry, Notice, RegionKey, Span};

pub(super) const PEER: PeerId = PeerId(0);
/// What opens the victim's region.
pub(super) const TICKET: u64 = 0x7469_636b_6574;
/// What lies in all memory that must not be written.
const GUARD: u8 = 0xa5;
const MARGIN: usize = 64;

/// A buffer with a margin at each end.
#[derive(Clone, Copy)]
struct Guarded(Span);

impl Guarded {
    fn inner(self) -> Span {
        self.0.part(MARGIN, self.0.len - 2 * MARGIN)
    }

    fn assert_guarded(span: Span, what: &str) {
        // SAFETY: the victim keeps all its buffers.
        let bytes = unsafe { std::slice::from_raw_parts(span.at, span.len) };
        assert!(*bytes == *vec![GUARD; span.len], "something was written {what}");
    }

    /// From now on, nothing may write it.
    fn seal(self) {
        for margin in [self.0.part(0, MARGIN), self.0.after(self.0.len - MARGIN)] {
            Self::assert_guarded(margin, "outside a buffer");
        }
        // SAFETY: as above.
        unsafe { self.0.at.write_bytes(GUARD, self.0.len) };
    }
}

pub(super) struct Victim {
    pub simulation: Simulation,
    group: ContextId,
    listener: ContextId,
    /// To the peer.
    channels: Vec<ChannelId>,
    pending: Vec<(RequestId, Guarded)>,
    sealed: Vec<Guarded>,
    memory: Vec<Vec<u8>>,
    region: Option<(u32, Guarded)>,
    /// A region, and the requests of its withdrawal.
    withdrawal: Option<(Guarded, Vec<RequestId>)>,
    /// A receive from another peer, which must not be affected.
    bystander: Option<RequestId>,
}

impl Victim {
    /// Rank 0 of `simulation`, which has a link to `PEER`. Its group has context 1, and its listener 2.
    pub fn new(mut simulation: Simulation) -> Self {
        let protocol = &mut simulation.rank(0).driver.protocol;
        let [group, listener] = [true, false].map(|is_group| protocol.open_context(is_group));
        let route = |their_rank| Route {
            our_context: group,
            their_context: group,
            our_rank: 0,
            their_rank,
        };
        let (channel, other) =
            (protocol.open_channel(PEER, route(1)), protocol.add_peer(String::new()));
        let other = protocol.open_channel(other, route(2));
        let (pending, sealed, memory, region, withdrawal, bystander) = Default::default();
        let channels = vec![channel];
        let mut victim = Self {
            simulation,
            group,
            listener,
            channels,
            pending,
            sealed,
            memory,
            region,
            withdrawal,
            bystander,
        };
        let [region, unused] = [5000, 600].map(|len| victim.buffer(len, false));
        victim.sealed.push(unused);
        let driver = &mut victim.simulation.rank(0).driver;
        // SAFETY: the victim keeps all its buffers.
        unsafe {
            victim.region = Some((driver.protocol.add_region(region.inner(), TICKET), region));
            victim.bystander = Some(driver.recv(Source::Channel(other), 0, unused.inner()));
        }
        victim
    }

    fn buffer(&mut self, len: usize, is_shared: bool) -> Guarded {
        let len = len + 2 * MARGIN;
        let span = if is_shared {
            let heap = self.simulation.rank(0).driver.rails.shm.heap();
            heap.alloc(len, |_| None).expect("there is memory")
        } else {
            self.memory.push(vec![0; len]);
            Span::of_mut(self.memory.last_mut().expect("it was pushed"))
        };
        // SAFETY: it is new.
        unsafe { span.at.write_bytes(GUARD, span.len) };
        Guarded(span)
    }

    /// Makes one call, as a program might.
    pub fn act(&mut self, script: &mut Script<'_>) {
        let (action, choice) = (script.below(12), usize::from(script.byte()));
        let driver = &mut self.simulation.rank(0).driver;
        match action {
            ..7 => self.start(action, choice, script),
            7 if !self.pending.is_empty() => {
                _ = driver.cancel(self.pending[choice % self.pending.len()].0)
            }
            8 => self.channels.extend(driver.protocol.accept(self.listener).ok().flatten()),
            9 if !self.channels.is_empty() => {
                driver.release_channel(self.channels.remove(choice % self.channels.len()))
            }
            10 if self.region.is_some() => {
                let withdraw = |(number, region)| (region, driver.protocol.remove_region(number));
                self.withdrawal = self.region.take().map(withdraw);
            }
            // Waiting is slow, and every timer of the protocol has run out by then.
            _ if self.simulation.elapsed() > Duration::from_secs(6) => {}
            _ => self.run_for(Duration::from_millis(script.pick(&[1, 70, 500, 800]))),
        }
    }

    fn start(&mut self, action: usize, choice: usize, script: &mut Script<'_>) {
        let Some(&channel) = self.channels.get(choice % self.channels.len().max(1)) else { return };
        let (buffer, tag) = (self.buffer(script.length(), script.is_rare()), script.number());
        let (span, any) = (buffer.inner(), Source::Any(script.pick(&[self.group, self.listener])));
        let driver = &mut self.simulation.rank(0).driver;
        // SAFETY: the victim keeps all its buffers.
        let id = unsafe {
            match action {
                0 | 1 => driver.recv(Source::Channel(channel), tag, span),
                2 => driver.recv(any, tag, span),
                3 | 4 => driver.send(channel, Label::tag(tag), span),
                _ => {
                    let batch = Batch {
                        key: &key_of_peer(script),
                        direction: if action == 5 { Direction::Read } else { Direction::Write },
                        whole: span,
                        entries: &[BatchEntry { len: span.len, ..BatchEntry::default() }],
                        notice: script.is_rare().then_some(Notice { tag, value: 0 }),
                    };
                    driver.access(channel, &batch, |offset| span.after(offset))
                }
            }
        };
        self.pending.push((id, buffer));
    }

    /// Makes progress, and takes the buffers of the requests that have ended.
    pub fn run_for(&mut self, duration: Duration) {
        self.simulation.drive(0, |_| {});
        self.simulation.run_for(duration, |_, _| false);
        let driver = &mut self.simulation.rank(0).driver;
        let first_new = self.sealed.len();
        self.pending.retain(|(id, buffer)| {
            let has_ended = driver.take(*id).is_some();
            self.sealed.extend(has_ended.then_some(*buffer));
            !has_ended
        });
        let withdrawn = self.withdrawal.take_if(|(_, waiters)| {
            waiters.retain(|id| driver.take(*id).is_none());
            waiters.is_empty()
        });
        self.sealed.extend(withdrawn.map(|(region, _)| region));
        self.sealed[first_new..].iter().for_each(|buffer| buffer.seal());
    }

    pub fn has_peer(&mut self) -> bool {
        self.simulation.rank(0).driver.protocol.link(PEER).is_some()
    }

    /// Closes everything, which must end every request within a second.
    pub fn finish(mut self) {
        let driver = &mut self.simulation.rank(0).driver;
        let bystander = self.bystander.expect("it was started");
        assert!(driver.take(bystander).is_none(), "another peer's receive has ended");
        [self.group, self.listener]
            .into_iter()
            .for_each(|context| driver.close_context(context, 0));
        self.channels.drain(..).for_each(|channel| driver.release_channel(channel));
        self.run_for(Duration::from_millis(1));
        if !self.pending.is_empty() {
            self.run_for(Duration::from_millis(800));
        }
        assert!(self.pending.is_empty(), "a request has outlived its channel");
        self.region.into_iter().for_each(|(_, region)| region.seal());
        for buffer in self.sealed {
            Guarded::assert_guarded(buffer.0, "to a buffer that was not the peer's to write");
        }
    }
}

/// A key that the peer may have handed out.
fn key_of_peer(script: &mut Script<'_>) -> RegionKey {
    let mut fields: Fields = bytemuck::Zeroable::zeroed();
    (fields.owner, fields.len) = (address_of(1).id, script.or_any(1 << 20));
    (fields.gate, fields.keys) = (script.or_any(0), [script.number() as u32; _]);
    fields.seal()
}
