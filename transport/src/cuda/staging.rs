//! What an engine keeps for one context: its queues, and the pinned memory that staged bytes pass through.
//!
//! All of it is made at once, since allocating may wait for kernels, and those may be waiting for us.

use super::ipc::{Exporter, Imports};
use super::lane::{Lane, Position};
use super::{Context, DeviceSpan, Pinned};
use crate::{Error, Result, Span};

const CHUNK_BYTES: usize = 512 << 10;
const UP_CHUNKS: usize = 8;
const DOWN_CHUNKS: usize = 32;
/// An upload of this much takes far longer than starting it.
const RUN_BYTES: usize = 256 << 10;

/// Each has a lane, so that they overlap, and a long copy holds up only its like.
#[derive(Clone, Copy)]
pub(crate) enum CopyKind {
    Upload,
    Download,
    BetweenGpus,
}

impl CopyKind {
    pub const ALL: [Self; 3] = [Self::Upload, Self::Download, Self::BetweenGpus];
}

pub(crate) struct Staging {
    pub context: Context,
    /// Dropped first, which ends all copies.
    lanes: [Lane; 3],
    /// Uploads go round the first chunks. This is where the next bytes go, and when each chunk is free again.
    head: usize,
    free_at: [Position; UP_CHUNKS],
    /// Where the bytes just before `head` belong, whose upload has yet to start.
    run: DeviceSpan,
    /// The others, for downloads.
    pub spare_chunks: Vec<Span>,
    pub exporter: Exporter,
    imports: Imports,
    /// Lets cards keep their registrations of `pinned`.
    _leases: Vec<Box<dyn Send + Sync>>,
    pinned: Pinned,
}

impl Staging {
    pub fn new(
        context: Context,
        vouch: impl FnOnce(Span) -> Vec<Box<dyn Send + Sync>>,
    ) -> Result<Self> {
        let pinned = Pinned::new(context, (UP_CHUNKS + DOWN_CHUNKS) * CHUNK_BYTES)?;
        let chunk = |index| pinned.span().part((UP_CHUNKS + index) * CHUNK_BYTES, CHUNK_BYTES);
        Ok(Self {
            context,
            lanes: [Lane::new(context)?, Lane::new(context)?, Lane::new(context)?],
            head: 0,
            free_at: Default::default(),
            run: DeviceSpan::EMPTY,
            spare_chunks: (0..DOWN_CHUNKS).map(chunk).collect(),
            exporter: Exporter::default(),
            imports: Imports::default(),
            _leases: vouch(pinned.span()),
            pinned,
        })
    }

    /// The memory behind a span that [`DeviceSpan::disguised`] has made.
    pub fn reveal(&self, span: Span) -> DeviceSpan {
        DeviceSpan::within(self.context, span.address(), span.len)
    }

    pub fn lane(&mut self, kind: CopyKind) -> &mut Lane {
        &mut self.lanes[kind as usize]
    }

    /// Where the work so far on a kind of copy ends.
    pub fn mark(&mut self, kind: CopyKind) -> Position {
        if let CopyKind::Upload = kind {
            self.start_run();
        }
        self.lane(kind).mark()
    }

    pub fn has_reached(&self, kind: CopyKind, position: Position) -> bool {
        self.lanes[kind as usize].has_reached(position)
    }

    pub fn poll(&mut self) {
        self.lanes.iter_mut().for_each(Lane::poll);
    }

    /// Blocks until no copy is under way.
    pub fn settle(&mut self) {
        for kind in CopyKind::ALL {
            let end = self.mark(kind);
            self.lane(kind).reach(end);
        }
    }

    /// How often a copy has failed. Nobody can tell which, so all that was under way must count as failed.
    pub fn failures(&self) -> u64 {
        self.lanes.iter().map(|lane| lane.failures).sum()
    }

    /// Why, if there have been more than `failures`.
    pub fn failure_since(&self, failures: u64) -> Option<&Error> {
        let mut causes = self.lanes.iter().filter_map(|lane| lane.last_failure.as_ref());
        causes.next().filter(|_| self.failures() != failures)
    }

    /// Takes as much of `bytes` as fits in `to`. They are there once the next mark of `CopyKind::Upload` is reached.
    ///
    /// A rail's bytes cannot wait, so this blocks for the oldest upload if the GPU is slower than the rail.
    ///
    /// # Safety
    /// `bytes` must be readable, and `to` writable until then.
    pub unsafe fn upload(&mut self, mut to: DeviceSpan, bytes: Span) {
        let mut bytes = bytes.part(0, to.len);
        while bytes.len > 0 {
            if self.run.len == 0 || self.run.at + self.run.len as u64 != to.at {
                self.start_run();
                self.run = to.part(0, 0);
            }
            let (chunk, within) = (self.head / CHUNK_BYTES, self.head % CHUNK_BYTES);
            self.lanes[CopyKind::Upload as usize].reach(self.free_at[chunk]);
            let room = self.pinned.span().part(self.head, bytes.len.min(CHUNK_BYTES - within));
            // SAFETY: the room's last upload is over, and the caller vouches for the bytes.
            unsafe { room.fill_from(bytes) };
            (to, bytes) = (to.after(room.len), bytes.after(room.len));
            (self.head, self.run.len) = (self.head + room.len, self.run.len + room.len);
            if self.head.is_multiple_of(CHUNK_BYTES) {
                self.free_at[chunk] = self.mark(CopyKind::Upload);
                self.head %= UP_CHUNKS * CHUNK_BYTES;
            } else if self.run.len >= RUN_BYTES {
                self.start_run();
            }
        }
    }

    fn start_run(&mut self) {
        let to = std::mem::replace(&mut self.run, DeviceSpan::EMPTY);
        if to.len > 0 {
            let from = self.pinned.span().part(self.head - to.len, to.len);
            // SAFETY: the chunk is not written again until then, and the caller of `upload` vouches for the rest.
            self.lane(CopyKind::Upload).start(|queue| unsafe { queue.upload(to, from) });
        }
    }

    /// The memory that others have lent, and the lane that copies from it.
    pub fn imports(&mut self) -> (&mut Imports, &mut Lane) {
        (&mut self.imports, &mut self.lanes[CopyKind::BetweenGpus as usize])
    }
}
