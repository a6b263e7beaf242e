//! Makes the paths of a bond as the control threads would, with pauses of any length that they might choose.

use std::time::Duration;

use super::agenda::{Event, Time, nanoseconds};
use super::links::Wire;
use super::{BondFigures, Simulation, address_of, name_of, rail_name};
use crate::bond::{Loss, PathSpec, Sizes};
use crate::rail::simulated::{Device, Nature};
use crate::rail::{Limits, LinkId, NetworkLink, PeerId, Rail, RailKind};
use crate::wire::CARDS_MAX;

/// Each of the two ranks has no other.
const PEER: PeerId = PeerId(0);
const DIALLER: u32 = 0;
const PAUSE_MIN: Duration = Duration::from_millis(50);
const PAUSE_MAX: Duration = Duration::from_millis(500);

/// The two ends of a rail are on different cards, so that a key for the wrong one is noticed.
fn card_of(rank: u32, rail: usize) -> u8 {
    ((rail + 3 * rank as usize) % CARDS_MAX) as u8
}

impl Simulation {
    /// Has the next `count` times that a rank would attach a link fail instead, which its peer may have done.
    pub fn spoil_handshakes(&mut self, count: u32) {
        self.handshakes_to_spoil = count;
    }

    pub(super) fn join_ranks(&mut self, BondFigures { kept_bytes, first_count, .. }: BondFigures) {
        self.open_links(0);
        for (rank, other) in [(0, 1), (1, 0)] {
            let driver = &mut self.rank(rank).driver;
            let peer = driver.peer_named(address_of(other).id, || name_of(other));
            let bond = driver.add_bond(peer, &name_of(other), Sizes { kept_bytes, entries: 0 });
            driver.rails.bonds.start_counts_at(bond.id, first_count);
            driver.protocol.start_counts_at(peer, first_count);
            driver.protocol.use_link(peer, bond, name_of(other));
            self.rank(rank).rail().polls_unevenly = true;
            self.rank(rank).rail().link(LinkId(0)).was_heard = true;
            self.handle_attachment(rank, LinkId(0));
        }
        (1..self.rails.len()).for_each(|rail| self.attempt_after(0, DIALLER, rail));
    }

    /// Returns the id of the new link, which is the same at both ranks.
    fn open_links(&mut self, rail: usize) -> u32 {
        let (figures, id) = (self.rails[rail].figures, self.rank(0).wires.len() as u32);
        for rank in 0..2 {
            let device = (figures.write_bytes_max > 0).then_some(Device {
                card: card_of(rank, rail),
                unregistered_percent: figures.unregistered_percent,
            });
            let nature = Nature { framing: figures.framing, is_between_hosts: true, device };
            self.rank(rank).rail().open(nature);
            self.rank(rank).wires.push(Wire::new(1 - rank, LinkId(id), Some(rail)));
        }
        id
    }

    fn attempt_after(&mut self, pause: Time, rank: u32, rail: usize) {
        self.agenda.add(self.agenda.now + pause, Event::Attempt { rank, rail });
    }

    fn try_again(&mut self, rank: u32, rail: usize) {
        let pause = self.random.u64(nanoseconds(PAUSE_MIN)..=nanoseconds(PAUSE_MAX));
        self.attempt_after(pause, rank, rail);
    }

    pub(super) fn handle_loss(&mut self, rank: u32, loss: Loss) {
        if rank != DIALLER {
            let knocks = if loss.was_last { self.rails.len() } else { 0 };
            (0..knocks).for_each(|rail| self.attempt_after(0, rank, rail));
        } else if self.random.u8(..4) == 0 {
            self.try_again(rank, loss.route);
        } else {
            self.attempt_after(0, rank, loss.route);
        }
    }

    /// The dialler tries to make a path. The other rank only knocks, for as long as it has none.
    pub(super) fn handle_attempt(&mut self, rank: u32, rail: usize) {
        let [Some(bond), their_bond] = [rank, 1 - rank].map(|end| self.bond_of(end)) else {
            return;
        };
        if rank != DIALLER && self.rank(rank).driver.rails.bonds.outage(bond).is_none() {
            return;
        }
        match their_bond {
            _ if self.rails[rail].is_silent() || !self.is_running(rank) => {}
            None => {
                self.rank(rank).driver.handle_peer_gone(PEER);
                self.wake(rank);
            }
            Some(_) if !self.is_running(1 - rank) => {
                self.rank(rank).driver.rails.bonds.handle_sign_of_life(bond);
            }
            Some(_) if rank != DIALLER => {}
            Some(their_bond) => {
                let link = self.open_links(rail);
                for (rank, bond) in [(rank, bond), (1 - rank, their_bond)] {
                    self.rank(rank).driver.rails.bonds.expect(bond, link, true);
                    let delay = 1 << self.random.u32(10..26);
                    self.agenda.add(self.agenda.now + delay, Event::Attachment { rank, link });
                }
                return;
            }
        }
        self.try_again(rank, rail);
    }

    fn bond_of(&mut self, rank: u32) -> Option<LinkId> {
        let rank = self.rank(rank);
        rank.driver.bond_of(PEER).filter(|_| !rank.is_dead)
    }

    /// A handshake ends at one rank. The path has the number of its link.
    pub(super) fn handle_attachment(&mut self, rank: u32, id: LinkId) {
        let rail = self.rank(rank).wires[id.0 as usize].rail.expect("it was made for a rail");
        let is_spoilt = self.handshakes_to_spoil > 0 && self.random.bool();
        self.handshakes_to_spoil -= u32::from(is_spoilt);
        let figures = self.rails[rail].figures;
        let Some(bond) = self.bond_of(rank) else { return self.discard(rank, id) };
        let bonds = &mut self.rank(rank).driver.rails.bonds;
        let Some(path) = bonds.vacancy(bond, id.0).filter(|_| !is_spoilt) else {
            bonds.expect(bond, id.0, false);
            if rank == DIALLER {
                self.try_again(rank, rail);
            }
            return self.discard(rank, id);
        };
        let card = |rank| if figures.write_bytes_max > 0 { card_of(rank, rail) } else { 0 };
        let spec = PathSpec {
            number: id.0,
            route: rail,
            rail: rail_name(rail),
            link: NetworkLink { rail: RailKind::Simulated, card: card(rank), id },
            limits: Limits {
                direct_bytes_max: figures.write_bytes_max,
                ..figures.framing.limits()
            },
            their_card: card(1 - rank),
        };
        bonds.attach(bond, spec);
        self.rank(rank).rail().attach(id, path);
        self.wake(rank);
    }

    fn discard(&mut self, rank: u32, link: LinkId) {
        self.rank(rank).rail().close(link);
        self.time_departures(rank);
    }
}
