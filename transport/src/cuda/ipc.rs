//! Device memory of other domains on this host.

use std::ffi::c_uint;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::thread::JoinHandle;

use bytemuck::{Pod, Zeroable};

use super::lane::{Lane, Position};
use super::{Context, DeviceSpan, MemoryKind};
use crate::Result;
use crate::os::spawn;

#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
struct Handle([u8; 64]);

driver_calls! {
    cuIpcGetMemHandle(handle: *mut Handle, base: u64);
    cuIpcOpenMemHandle_v2(base: *mut u64, handle: Handle, flags: c_uint);
    cuIpcCloseMemHandle(base: u64);
}

const LAZY_ENABLE_PEER_ACCESS: c_uint = 1;
/// Opening takes far longer than a copy. But an open allocation occupies its GPU even after its owner has freed it.
const IMPORTS_MAX: usize = 64;

/// Process ids repeat between namespaces, and a random number between a parent and its child.
fn this_process() -> u64 {
    static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    SEED.hash_one(std::process::id())
}

/// An allocation, as others are told of it.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Export {
    /// All zeros if only its own process can reach it.
    handle: Handle,
    process: u64,
    buffer_id: u64,
    base: u64,
    len: u64,
}

/// Remembers the last export, since the pieces of one buffer come in a row.
#[derive(Default)]
pub(crate) struct Exporter(Option<Export>);

impl Exporter {
    /// The allocation that `span` starts in.
    pub fn export(&mut self, span: DeviceSpan) -> Result<Export> {
        let allocation = span.allocation()?;
        let (buffer_id, base, len) = (allocation.buffer_id, allocation.base, allocation.len as u64);
        if let Some(last) = self.0.filter(|last| (last.buffer_id, last.base) == (buffer_id, base)) {
            return Ok(last);
        }
        let (_entered, mut handle) = (span.context()?.enter()?, Handle::zeroed());
        // SAFETY: the pointer is to a local.
        if allocation.can_ipc && unsafe { cuIpcGetMemHandle(&mut handle, base) }.is_err() {
            handle = Handle::zeroed();
        }
        Ok(*self.0.insert(Export { handle, process: this_process(), buffer_id, base, len }))
    }
}

/// Another process's allocation, at its address here.
struct Mapping {
    base: u64,
    context: Context,
}

impl Mapping {
    fn open(context: Context, handle: Handle) -> Result<Self> {
        let (_entered, mut base) = (context.enter()?, 0);
        // SAFETY: the pointer is to a local, and the driver checks the handle.
        unsafe { cuIpcOpenMemHandle_v2(&mut base, handle, LAZY_ENABLE_PEER_ACCESS) }?;
        Ok(Self { base, context })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: we opened it.
        self.context.clean_up(|| unsafe { cuIpcCloseMemHandle(self.base) });
    }
}

struct Import {
    export: Export,
    lender: u32,
    /// A failure is kept too, so that it is not tried for each piece.
    mapping: Option<Mapping>,
    /// Where the last copy from it ends.
    used_until: Position,
}

/// The allocations that one context has open, the least recently used first.
#[derive(Default)]
pub(crate) struct Imports {
    open: Vec<Import>,
    closers: Vec<JoinHandle<()>>,
}

impl Drop for Imports {
    fn drop(&mut self) {
        self.closers.drain(..).for_each(|closer| drop(closer.join()));
    }
}

impl Imports {
    /// Starts filling `to` from the address `from` of `export`. Returns where that ends, unless it cannot be done.
    ///
    /// # Safety
    /// Both must stay valid until then.
    pub unsafe fn copy(
        &mut self,
        lane: &mut Lane,
        to: DeviceSpan,
        (lender, export, from): (u32, &Export, u64),
    ) -> Option<Position> {
        let context = to.context().ok()?;
        let copy = |lane: &mut Lane, from| {
            // SAFETY: passed on from the caller.
            lane.start(|queue| unsafe { queue.copy(to, from) });
            lane.mark()
        };
        if export.process == this_process() {
            // A process cannot open its own handles. Other GPUs reach pools and virtual memory only by leave.
            let from = DeviceSpan::new(from, to.len).ok()?;
            let is_reached = from.context().ok()?.ordinal() == context.ordinal()
                || from.allocation().ok()?.kind == MemoryKind::Plain;
            return is_reached.then(|| copy(lane, from));
        }
        let offset = from.checked_sub(export.base)?;
        if export.handle == Handle::zeroed() || offset.checked_add(to.len as u64)? > export.len {
            return None;
        }
        let import = self.find_or_open(lane, context, lender, export);
        let from = import.mapping.as_ref()?.base.checked_add(offset)?;
        import.used_until = copy(lane, DeviceSpan::within(context, from, to.len));
        Some(import.used_until)
    }

    fn find_or_open(
        &mut self,
        lane: &mut Lane,
        context: Context,
        lender: u32,
        export: &Export,
    ) -> &mut Import {
        let known = self.open.iter().rposition(|import| import.export == *export);
        let import = known.map(|index| self.open.remove(index)).unwrap_or_else(|| {
            // Whatever had these addresses has been freed, and may keep the driver from opening its successor.
            let end = |export: &Export| export.base.saturating_add(export.len);
            self.take(lane, |Import { export: old, .. }| {
                old.process == export.process && old.base < end(export) && export.base < end(old)
            });
            if self.open.len() == IMPORTS_MAX {
                let oldest = self.open[0].export;
                self.take(lane, |import| import.export == oldest);
            }
            let mapping = Mapping::open(context, export.handle)
                .inspect_err(|cause| tracing::info!("a peer's GPU memory will be staged: {cause}"));
            Import {
                export: *export,
                lender,
                mapping: mapping.ok(),
                used_until: Position::default(),
            }
        });
        self.open.push(import);
        self.open.last_mut().expect("it has just been pushed")
    }

    /// Closes all that a peer has lent. That may wait for kernels, which must not delay the news of its end.
    pub fn forget(&mut self, lane: &mut Lane, lender: u32) {
        let lent = self.take(lane, |import| import.lender == lender);
        if !lent.is_empty() {
            self.closers.retain(|closer| !closer.is_finished());
            self.closers.extend(spawn("fishplate-ipc", || drop(lent)));
        }
    }

    /// No copy reads these any more, and dropping them closes them.
    fn take(&mut self, lane: &mut Lane, is_meant: impl Fn(&Import) -> bool) -> Vec<Import> {
        let taken = self.open.extract_if(.., |import| is_meant(import));
        taken.inspect(|import| lane.reach(import.used_until)).collect()
    }
}
