//! Memory files and their mappings.

use std::os::fd::{AsFd, OwnedFd};

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{MemfdFlags, SealFlags, SeekFrom};
use rustix::mm::{self, MapFlags, MremapFlags, ProtFlags};

use crate::error::During;
use crate::{Error, ErrorKind, Result, Span};

/// A file that has no name, and that nobody can shrink under a peer's mapping.
pub(super) fn create(name: &str, bytes: usize) -> Result<OwnedFd> {
    let file = rustix::fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)
        .during("make a memory file")?;
    rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK).during("seal a memory file")?;
    grow(&file, bytes)?;
    Ok(file)
}

pub(super) fn grow(file: &OwnedFd, bytes: usize) -> Result<()> {
    // Past this limit the kernel would raise SIGXFSZ.
    let limit = rustix::process::getrlimit(rustix::process::Resource::Fsize).current;
    if let Some(limit) = limit.filter(|limit| *limit < bytes as u64) {
        let message =
            format!("shared memory needs {bytes} bytes, but ulimit -f allows only {limit}");
        return Err(Error::new(ErrorKind::System, message));
    }
    rustix::fs::ftruncate(file, bytes as u64)
        .during(format_args!("make {bytes} bytes of shared memory"))
}

/// How much of a peer's file can be touched without a bus error, now and later.
pub(super) fn sealed_bytes(file: impl AsFd) -> usize {
    let sealed =
        rustix::fs::fcntl_get_seals(&file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK));
    rustix::fs::fstat(&file).ok().filter(|_| sealed).map_or(0, |status| status.st_size as usize)
}

pub(super) fn map(file: &OwnedFd, offset: usize, bytes: usize) -> Result<MmapRaw> {
    MmapOptions::new()
        .offset(offset as u64)
        .len(bytes)
        .map_raw(file)
        .during(format_args!("map {bytes} bytes of shared memory"))
}

pub(super) fn span_of(mapping: &MmapRaw) -> Span {
    Span { at: mapping.as_mut_ptr(), len: mapping.len() }
}

/// The pages that lie wholly inside `span`.
pub fn whole_pages(span: Span) -> Span {
    let page = rustix::param::page_size();
    let rest = span.after(span.at.align_offset(page));
    rest.part(0, rest.len - rest.len % page)
}

/// Gives the file's pages behind `span` back to the system, in every process that maps them.
///
/// # Safety
/// `span` must be whole pages of a mapping, whose contents nobody needs.
pub(super) unsafe fn discard(span: Span) {
    // SAFETY: the caller gives the contents up.
    let _ = unsafe { mm::madvise(span.at.cast(), span.len, mm::Advice::LinuxRemove) };
}

/// Whether the file has no page at `offset`. The kernel answers before or after a `discard`, and never during one.
pub(super) fn is_hole(file: &OwnedFd, offset: usize) -> bool {
    let next_data = rustix::fs::seek(file, SeekFrom::Data(offset as u64));
    next_data.map_or_else(|cause| cause == rustix::io::Errno::NXIO, |next| next > offset as u64)
}

/// Swaps the pages of `span` for private ones with the same contents, out of any peer's reach.
///
/// # Safety
/// `span` must be whole pages of our own mapping, which no other thread of ours is using.
pub(super) unsafe fn make_private(span: Span) -> rustix::io::Result<()> {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the new pages are ours alone, and the caller lends us those that they replace.
    unsafe {
        let copy = mm::mmap_anonymous(std::ptr::null_mut(), span.len, access, MapFlags::PRIVATE)?;
        Span { at: copy.cast(), len: span.len }.fill_from(span);
        mm::mremap_fixed(copy, span.len, span.len, MremapFlags::MAYMOVE, span.at.cast()).map(drop)
    }
}
