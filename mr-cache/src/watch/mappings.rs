//! Asking what is mapped at an address.
//!
//! userfaultfd also accepts shared memory, whose pages another process can take away without an
//! event. So the kind of each mapping has to be checked separately.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::os::fd::AsRawFd;

use linux_raw_sys::general::{procmap_query, procmap_query_flags};

const PATH: &str = "/proc/self/maps";
const PROCMAP_QUERY: libc::Ioctl = libc::_IOWR::<procmap_query>(b'f' as u32, 17);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Mapping {
    extent: Range<usize>,
    private_anonymous: bool,
    /// GPU drivers reserve their addresses with inaccessible anonymous mappings.
    readable: bool,
}

pub(super) struct Mappings(File);

impl Mappings {
    pub(super) fn open() -> io::Result<Self> {
        File::open(PATH).map(Self)
    }

    /// The extent of the mappings under `pages`, if they leave no gap and are all readable,
    /// private and anonymous.
    pub(super) fn private_anonymous_around(&self, pages: &Range<usize>) -> Option<Range<usize>> {
        // Before Linux 6.11 there is only the text, which has to be read from the top.
        let mut listing = None;
        extent_around(pages, |address| match self.query(address) {
            Ok(mapping) => Some(mapping),
            Err(error) if error.raw_os_error() == Some(libc::ENOENT) => None,
            Err(_) => listing.get_or_insert_with(list).find(|found| found.extent.end > address),
        })
    }

    pub(super) fn all_private_anonymous() -> Vec<Range<usize>> {
        list().filter(|mapping| mapping.private_anonymous).map(|mapping| mapping.extent).collect()
    }

    fn query(&self, address: usize) -> io::Result<Mapping> {
        // SAFETY: the structure holds only integers.
        let mut query: procmap_query = unsafe { std::mem::zeroed() };
        query.size = size_of::<procmap_query>() as u64;
        query.query_addr = address as u64;
        // SAFETY: the request takes this structure, and we ask for no strings.
        if unsafe { libc::ioctl(self.0.as_raw_fd(), PROCMAP_QUERY, &raw mut query) } != 0 {
            return Err(io::Error::last_os_error());
        }
        let has = |flag: procmap_query_flags| query.vma_flags & flag as u64 != 0;
        let has_file = (query.dev_major, query.dev_minor, query.inode) != (0, 0, 0);
        Ok(Mapping {
            extent: query.vma_start as usize..query.vma_end as usize,
            private_anonymous: !has_file && !has(procmap_query_flags::PROCMAP_QUERY_VMA_SHARED),
            readable: has(procmap_query_flags::PROCMAP_QUERY_VMA_READABLE),
        })
    }
}

fn extent_around(
    pages: &Range<usize>,
    mut mapping_at: impl FnMut(usize) -> Option<Mapping>,
) -> Option<Range<usize>> {
    let mut extent = pages.start..pages.start;
    while extent.end < pages.end {
        let mapping = mapping_at(extent.end)?;
        if !(mapping.extent.contains(&extent.end) && mapping.private_anonymous && mapping.readable)
        {
            return None;
        }
        extent = extent.start.min(mapping.extent.start)..mapping.extent.end;
    }
    Some(extent)
}

/// Ends early on an error, which makes the rest look unmapped.
fn list() -> impl Iterator<Item = Mapping> {
    // File names need not be UTF-8.
    let lines = File::open(PATH).into_iter().flat_map(|file| BufReader::new(file).split(b'\n'));
    lines.map_while(|line| parse(&String::from_utf8_lossy(&line.ok()?)))
}

fn parse(line: &str) -> Option<Mapping> {
    let mut fields = line.split_ascii_whitespace();
    let (start, end) = fields.next()?.split_once('-')?;
    let (permissions, device, inode) = (fields.next()?, fields.nth(1)?, fields.next()?);
    Some(Mapping {
        extent: usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?,
        private_anonymous: permissions.ends_with('p') && device == "00:00" && inode == "0",
        readable: permissions.starts_with('r'),
    })
}
