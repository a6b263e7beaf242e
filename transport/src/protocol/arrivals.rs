//! Messages that came before their receives.

use rustc_hash::FxHashMap;
use slab::Slab;

use super::queues::{Key, Queues};
use super::room::set_aside;
use crate::Span;
use crate::rail::PeerId;
use crate::wire::{Announcement, Header, Port};

/// Eager messages are stored in cells of this size. One credit pays for one cell.
const CELL_BYTES: usize = 512;

#[inline(always)]
pub(super) fn credit_for(bytes: usize) -> u16 {
    bytes.max(1).div_ceil(CELL_BYTES) as u16
}

#[derive(Clone)]
pub(super) struct Arrival {
    pub key: Key,
    pub note: u32,
    pub peer: PeerId,
    pub body: Body,
}

impl Arrival {
    pub fn new(peer: PeerId, header: &Header, body: Body) -> Self {
        Self { key: Key { port: header.port, tag: header.tag }, note: header.note, peer, body }
    }
}

#[derive(Clone)]
pub(super) enum Body {
    Stored(Stored),
    Announced(Announcement),
}

/// An eager message, of which the end may still be on its way.
#[derive(Clone)]
pub(super) struct Stored {
    pub bytes: usize,
    pub filled: usize,
    first: u32,
    last: u32,
}

impl Stored {
    pub fn new(bytes: usize) -> Self {
        Self { bytes, filled: 0, first: 0, last: 0 }
    }
}

pub(super) struct Arrivals {
    list: Slab<Arrival>,
    by_source: Queues,
    by_tag: Queues,
    /// Announced arrivals, by the sender's own name for them.
    by_send: FxHashMap<(u32, u32), u32>,
    cells: Vec<[u8; CELL_BYTES]>,
    /// For each cell, the next of its message or of the free list.
    next_cell: Vec<u32>,
    free_cell: u32,
}

impl Arrivals {
    pub fn new() -> Self {
        Self {
            list: Slab::new(),
            by_source: Queues::new(),
            by_tag: Queues::new(),
            by_send: FxHashMap::default(),
            cells: Vec::new(),
            next_cell: Vec::new(),
            free_cell: u32::MAX,
        }
    }

    /// Sets memory aside, untouched, for all that the connected peers may send unasked.
    pub fn reserve(&mut self, cells: usize, announcements: usize) {
        let arrivals = cells + announcements;
        if arrivals > self.list.capacity() {
            // As in `set_aside`: a clone copies only the entries that have been used.
            let mut larger = Slab::with_capacity(arrivals.max(2 * self.list.capacity()));
            larger.clone_from(&self.list);
            self.list = larger;
        }
        self.by_source.reserve(arrivals);
        self.by_tag.reserve(arrivals);
        // A table that is at most half full clears out its deleted entries in place.
        self.by_send.reserve((2 * announcements).saturating_sub(self.by_send.len()));
        set_aside(&mut self.cells, cells);
        set_aside(&mut self.next_cell, cells);
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub fn insert(&mut self, arrival: Arrival) -> u32 {
        let index = self.list.vacant_key() as u32;
        self.by_source.push(arrival.key, index);
        self.by_tag.push(arrival.key.with_any_source(), index);
        if let Body::Announced(announcement) = &arrival.body {
            self.by_send.insert((arrival.peer.0, announcement.send), index);
        }
        self.list.insert(arrival);
        index
    }

    /// The oldest arrival that a receive for `key` matches.
    pub fn oldest(&self, key: Key) -> Option<u32> {
        if key.port.source == Key::ANY_SOURCE {
            self.by_tag.front(key)
        } else {
            self.by_source.front(key)
        }
    }

    /// The latest arrival with `key`, which names one source.
    pub fn newest(&self, key: Key) -> Option<u32> {
        self.by_source.back(key)
    }

    pub fn has(&self, index: u32) -> bool {
        self.list.contains(index as usize)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &Arrival)> {
        self.list.iter().map(|(index, arrival)| (index as u32, arrival))
    }

    /// How many bytes of an arrival are here.
    #[cfg(feature = "cuda")]
    pub fn stored_bytes(&self, index: u32) -> usize {
        match &self.list[index as usize].body {
            Body::Stored(stored) => stored.filled,
            Body::Announced(_) => 0,
        }
    }

    pub fn announced(&self, peer: PeerId, send: u32) -> Option<u32> {
        self.by_send.get(&(peer.0, send)).copied()
    }

    pub fn at(&self, ports: impl Fn(Port) -> bool) -> Vec<u32> {
        self.iter().filter(|(_, arrival)| ports(arrival.key.port)).map(|(index, _)| index).collect()
    }

    /// Removes an arrival, and copies to `target` what fits of its stored bytes.
    ///
    /// # Safety
    /// `target` must be writable.
    pub unsafe fn remove(&mut self, index: u32, target: Span) -> Arrival {
        self.by_source.remove(index);
        self.by_tag.remove(index);
        let arrival = self.list.remove(index as usize);
        match &arrival.body {
            Body::Announced(announcement) => {
                self.by_send.remove(&(arrival.peer.0, announcement.send));
            }
            Body::Stored(Stored { filled: 0, .. }) => {}
            Body::Stored(stored) => {
                let mut cell = stored.first as usize;
                for offset in (0..stored.filled).step_by(CELL_BYTES) {
                    let bytes = Span::of(&self.cells[cell]).part(0, stored.filled - offset);
                    // SAFETY: the cell is ours, and the caller vouches for the target.
                    unsafe { target.after(offset).fill_from(bytes) };
                    cell = self.next_cell[cell] as usize;
                }
                self.next_cell[stored.last as usize] =
                    std::mem::replace(&mut self.free_cell, stored.first);
            }
        }
        arrival
    }

    /// Adds to a stored arrival. Returns whether that made it whole.
    ///
    /// # Safety
    /// `bytes` must be readable.
    pub unsafe fn append(&mut self, index: u32, bytes: Span) -> bool {
        let Body::Stored(stored) = &mut self.list[index as usize].body else { return true };
        let mut bytes = bytes.part(0, stored.bytes - stored.filled);
        while bytes.len > 0 {
            if stored.filled % CELL_BYTES == 0 {
                let mut cell = self.free_cell;
                if let Some(next) = self.next_cell.get(cell as usize) {
                    self.free_cell = *next;
                } else {
                    cell = self.cells.len() as u32;
                    self.cells.push([0; CELL_BYTES]);
                    self.next_cell.push(u32::MAX);
                }
                let link = if stored.filled == 0 {
                    &mut stored.first
                } else {
                    &mut self.next_cell[stored.last as usize]
                };
                (*link, stored.last) = (cell, cell);
            }
            let room = Span::of_mut(&mut self.cells[stored.last as usize])
                .part(stored.filled % CELL_BYTES, bytes.len);
            // SAFETY: the cell is ours, and the caller vouches for the bytes.
            unsafe { room.fill_from(bytes) };
            stored.filled += room.len;
            bytes = bytes.after(room.len);
        }
        stored.filled == stored.bytes
    }
}
