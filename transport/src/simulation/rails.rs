//! Several rails between two ranks, and what can go wrong with them.

use std::time::Duration;

use super::agenda::{Event, Time, nanoseconds};
use super::{Framing, LinkFigures, Network, Simulation};
use crate::Result;
use crate::rail::LinkId;
use crate::rail::simulated::{Cargo, State};

/// One of the rails between two ranks.
#[derive(Clone, Copy, Debug)]
pub struct RailFigures {
    /// Each of its directions.
    pub link: LinkFigures,
    /// How it treats frames, and in how many parts a write lands.
    pub framing: Framing,
    /// The longest write in place. With 0 it is a stream like TCP, and otherwise like RDMA.
    pub write_bytes_max: usize,
    /// How many buffers of a hundred cannot be written in place.
    pub unregistered_percent: u8,
    /// After this long without an answer a stream says that it is cut off, and a link like RDMA breaks.
    pub patience: Duration,
}

/// What holds for all the rails between two ranks.
#[derive(Clone, Copy, Debug)]
pub struct BondFigures {
    /// As in a [`Network`].
    pub jitter: Duration,
    /// How much a rank keeps of what the other has not acknowledged. It must hold the longest frame.
    pub kept_bytes: usize,
    /// Where the counts of frames, acknowledgements and credit start. They wrap.
    pub first_count: u16,
}

pub(super) struct Rail {
    pub figures: RailFigures,
    /// By rank: since when what it sends has not got through.
    silent_since: [Option<Time>; 2],
}

impl Rail {
    pub fn is_silent(&self) -> bool {
        self.silent_since != [None; 2]
    }

    pub fn carries_from(&self, rank: u32) -> bool {
        self.silent_since[rank as usize].is_none()
    }
}

/// What [`Simulation::on_rails`] calls a rail in counters and errors.
pub fn rail_name(rail: usize) -> String {
    format!("simulated:{rail}")
}

/// These methods panic unless the simulation comes from [`on_rails`](Self::on_rails), and has such a rail.
impl Simulation {
    /// Ranks 0 and 1, which the first of `rails` has just joined. Rank 0 makes the other paths, and makes
    /// broken ones again. That never ends while a rail is silent, so use [`run_for`](Self::run_for).
    pub fn on_rails(rails: &[RailFigures], bond: BondFigures, seed: u64) -> Result<Self> {
        let network = Network { jitter: bond.jitter, ..Network::with_only(Duration::ZERO) };
        let mut simulation = Self::new(&[0, 1], network, seed)?;
        simulation.rails =
            rails.iter().map(|&figures| Rail { figures, silent_since: [None; 2] }).collect();
        simulation.join_ranks(bond);
        Ok(simulation)
    }

    /// Breaks the links that a rail has now. What is in flight is lost, and both ranks hear of it.
    pub fn reset_rail(&mut self, rail: usize) {
        (0..2).for_each(|rank| self.sever_links(rank, |wire| wire.rail == Some(rail)));
    }

    /// From now on, nothing that `from` sends on a rail gets through, and nobody is told.
    pub fn silence_rail(&mut self, rail: usize, from: u32) {
        self.rails[rail].silent_since[from as usize].get_or_insert(self.agenda.now);
    }

    /// Ends a rail's silence. What its links have kept on trying to deliver arrives now.
    pub fn restore_rail(&mut self, rail: usize) {
        self.rails[rail].silent_since = [None; 2];
        let arrival = self.agenda.now + nanoseconds(self.rails[rail].figures.link.latency);
        for (rank, link) in self.links_on(rail) {
            self.rank(rank).rail().link(LinkId(link)).is_cut_off = false;
            for event in std::mem::take(&mut self.rank(rank).wires[link as usize].held) {
                self.agenda.add(arrival, event);
            }
        }
    }

    /// Changes the speed of a rail, also for what it has queued.
    pub fn set_rail_speed(&mut self, rail: usize, bytes_per_second: f64) {
        let link = &mut self.rails[rail].figures.link;
        let factor =
            std::mem::replace(&mut link.bytes_per_second, bytes_per_second) / bytes_per_second;
        let stretch = |time: Time, from: Time| {
            time.min(from) + (time.saturating_sub(from) as f64 * factor) as Time
        };
        let (now, latency) = (self.agenda.now, nanoseconds(link.latency));
        let links = self.links_on(rail);
        self.agenda.reschedule(|time, event| match event {
            Event::Landing { rank, link } if links.contains(&(rank, link)) => {
                stretch(time, now + latency)
            }
            _ => time,
        });
        for (rank, link) in links {
            let free_at = &mut self.rank(rank).wires[link as usize].free_at;
            *free_at = stretch(*free_at, now);
        }
    }

    /// Has all of a rank's threads stand still for a while. Its kernel and its devices go on.
    pub fn suspend(&mut self, rank: u32, duration: Duration) {
        self.rank(rank).resumes_at = self.agenda.now + nanoseconds(duration);
    }

    /// Whether a rank is neither suspended nor dead, so that it may be driven.
    pub fn is_running(&self, rank: u32) -> bool {
        let rank = &self.ranks[rank as usize];
        !rank.is_dead && rank.resumes_at <= self.agenda.now
    }

    /// How many links of a rail a rank has closed after it had seen them work.
    pub fn links_lost(&mut self, rank: u32, rail: usize) -> u64 {
        let links = self.links_on(rail).into_iter().filter(|(owner, _)| *owner == rank);
        let lost = links.filter(|(_, link)| {
            let link = self.rank(rank).rail().link(LinkId(*link));
            link.was_heard && link.state == State::Closed
        });
        lost.count() as u64
    }

    /// The rank and the number of both ends of all the links that a rail has had.
    fn links_on(&self, rail: usize) -> Vec<(u32, u32)> {
        let ends = (0..).zip(&self.ranks).flat_map(|(number, rank)| {
            (0..).zip(&rank.wires).map(move |(link, wire)| (wire.rail, (number, link)))
        });
        ends.filter(|(on, _)| *on == Some(rail)).map(|(_, end)| end).collect()
    }

    /// Puts off `event`, which is the arrival of something that `from` sent for the link `link` of `rank`,
    /// if the rail is silent that way. Returns whether it did.
    pub(super) fn hold_back(&mut self, (rank, link): (u32, u32), from: u32, event: Event) -> bool {
        let wire = &mut self.ranks[rank as usize].wires[link as usize];
        let Some(rail) = wire.rail.map(|rail| &self.rails[rail]).filter(|rail| rail.is_silent())
        else {
            return false;
        };
        // Either the piece or its acknowledgement is lost.
        if !std::mem::replace(&mut wire.is_unanswered, true) {
            let end = self.agenda.now + nanoseconds(rail.figures.patience);
            self.agenda.add(end, Event::Impatience { rank, link });
        }
        let is_held = !rail.carries_from(from);
        wire.held.extend(is_held.then_some(event));
        is_held
    }

    pub(super) fn handle_impatience(&mut self, rank: u32, link: LinkId) {
        let wire = &mut self.ranks[rank as usize].wires[link.0 as usize];
        wire.is_unanswered = false;
        let Some(Rail { figures, silent_since }) = wire.rail.map(|rail| &self.rails[rail]) else {
            return;
        };
        let Some(since) = silent_since.iter().flatten().min() else { return };
        let end = since + nanoseconds(figures.patience);
        if end > self.agenda.now {
            // The rail has been back meanwhile.
            if !wire.held.is_empty() {
                self.agenda.add(end, Event::Impatience { rank, link: link.0 });
            }
        } else if figures.write_bytes_max == 0 {
            self.rank(rank).rail().link(link).is_cut_off = true;
        } else if self.rank(rank).rail().link(link).state == State::Open {
            self.rank(rank).rail().sever(link);
            self.rank(rank).rail().hear(link, Cargo::Hangup, Vec::new());
            self.time_departures(rank);
            self.wake(rank);
        }
    }
}
