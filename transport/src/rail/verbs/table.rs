//! The links of a rail, and the completion queues that they share.
//!
//! Each queue is made with a fixed number of seats, and has room for every request of every seat,
//! so it cannot overrun. When all are taken, a larger queue is added. A link's id is its seat.
//! After the link is closed, the seat stays retired until the queue has been found empty, so no
//! completion meets a successor.

use std::io;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Arc;

use rdma_mummy_sys::ibv_wc;

use super::geometry::Geometry;
use super::link::Link;
use super::request_id::RequestId;
use super::sys::{Channel, CompletionQueue};
use super::{Device, Offer};
use crate::rail::LinkId;

const POLL_BATCH: usize = 32;

enum Seat {
    Free,
    Taken(Box<Link>),
    Retired,
}

struct Queue {
    completions: Arc<CompletionQueue>,
    seats: Range<usize>,
    entries_per_seat: u32,
    /// Seats that are taken or retired. Without any, the queue is empty.
    busy: usize,
    retired: usize,
    armed: bool,
}

#[derive(Default)]
pub(super) struct Table {
    seats: Vec<Seat>,
    queues: Vec<Queue>,
}

/// What one look at the queues found.
#[derive(Clone, Copy, Default)]
pub(super) struct Polled {
    pub any: bool,
    pub more: bool,
    pub broken: bool,
}

impl Table {
    #[inline]
    pub fn get(&self, link: LinkId) -> Option<&Link> {
        match self.seats.get(link.0 as usize)? {
            Seat::Taken(link) => Some(link),
            _ => None,
        }
    }

    #[inline]
    pub fn get_mut(&mut self, link: LinkId) -> Option<&mut Link> {
        self.seats.get_mut(link.0 as usize)?.link()
    }

    pub fn links(&mut self) -> impl Iterator<Item = &mut Link> {
        self.seats.iter_mut().filter_map(Seat::link)
    }

    pub fn seat_count(&self) -> usize {
        self.seats.len()
    }

    pub fn insert(
        &mut self,
        device: &Device,
        channel: &Arc<Channel>,
        geometry: &Geometry,
    ) -> io::Result<(LinkId, Offer)> {
        let entries = geometry.completions_max();
        let vacancy = self.queues.iter().enumerate().find_map(|(index, queue)| {
            let seat = queue.seats.clone().find(|&seat| matches!(self.seats[seat], Seat::Free))?;
            (queue.entries_per_seat >= entries).then_some((index, seat))
        });
        let (index, seat) =
            vacancy.map_or_else(|| self.add_queue(device, channel, geometry), Ok)?;
        let (queue, id) = (&mut self.queues[index], LinkId(seat as u32));
        // The driver may be asleep, and has armed only the queues that were busy.
        queue.arm()?;
        let mut link = Box::new(Link::new(device, id, &queue.completions, geometry)?);
        let (offer, listening) = (link.offer, link.listen());
        queue.busy += 1;
        self.seats[seat] = Seat::Taken(link);
        listening.map(|()| (id, offer)).inspect_err(|_| drop(self.remove(id)))
    }

    /// Returns the new queue's index and its first seat.
    fn add_queue(
        &mut self,
        device: &Device,
        channel: &Arc<Channel>,
        geometry: &Geometry,
    ) -> io::Result<(usize, usize)> {
        let (index, first) = (self.queues.len(), self.seats.len());
        let entries_per_seat = geometry.completions_max();
        let create = |seats: usize| {
            CompletionQueue::new(channel, seats as u32 * entries_per_seat, index)
                .map(|queue| (queue, seats))
        };
        let seats_max = (device.completions_max / entries_per_seat).max(1) as usize;
        // A queue counts as locked memory too.
        let (completions, seats) = create((3 * first).max(geometry.first_seats()).min(seats_max))
            .or_else(|_| create(1))?;
        self.seats.resize_with(first + seats, || Seat::Free);
        self.queues.push(Queue {
            completions: Arc::new(completions),
            seats: first..first + seats,
            entries_per_seat,
            busy: 0,
            retired: 0,
            armed: false,
        });
        Ok((index, first))
    }

    pub fn remove(&mut self, link: LinkId) -> Option<Box<Link>> {
        let seat = link.0 as usize;
        self.get(link)?;
        self.queues.iter_mut().find(|queue| queue.seats.contains(&seat))?.retired += 1;
        match std::mem::replace(&mut self.seats[seat], Seat::Retired) {
            Seat::Taken(link) => Some(link),
            _ => None,
        }
    }

    /// Takes a batch from each queue that is in use, and passes on the completions of live links.
    #[inline]
    pub fn poll(&mut self, mut handle: impl FnMut(LinkId, &mut Link, &ibv_wc)) -> Polled {
        let mut polled = Polled::default();
        let mut room = [const { MaybeUninit::uninit() }; POLL_BATCH];
        for queue in self.queues.iter_mut().filter(|queue| queue.busy != 0) {
            let Some(batch) = queue.completions.poll(&mut room) else {
                polled.broken = true;
                continue;
            };
            for completion in batch {
                let id = RequestId(completion.wr_id).link();
                if let Some(Seat::Taken(link)) = self.seats.get_mut(id.0 as usize) {
                    handle(id, link, completion);
                }
            }
            polled.any |= !batch.is_empty();
            polled.more |= batch.len() == POLL_BATCH;
            if queue.retired != 0 && batch.len() < POLL_BATCH {
                queue.free_retired(&mut self.seats);
            }
        }
        polled
    }

    pub fn arm(&mut self) -> io::Result<()> {
        self.queues.iter_mut().filter(|queue| queue.busy != 0).try_for_each(Queue::arm)
    }

    /// The queue `index` has used up its notification.
    pub fn handle_notified(&mut self, index: usize) {
        if let Some(queue) = self.queues.get_mut(index) {
            queue.armed = false;
        }
    }
}

impl Seat {
    #[inline]
    fn link(&mut self) -> Option<&mut Link> {
        match self {
            Self::Taken(link) => Some(link),
            _ => None,
        }
    }
}

impl Queue {
    fn arm(&mut self) -> io::Result<()> {
        if !self.armed {
            self.completions.arm()?;
            self.armed = true;
        }
        Ok(())
    }

    #[cold]
    fn free_retired(&mut self, seats: &mut [Seat]) {
        let retired =
            seats[self.seats.clone()].iter_mut().filter(|seat| matches!(seat, Seat::Retired));
        retired.for_each(|seat| *seat = Seat::Free);
        self.busy -= std::mem::take(&mut self.retired);
    }
}
