//! The buffers that a benchmark moves.

use std::fmt;
use std::ops::{Deref, DerefMut};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use fishplate::{Buffer, Domain, Element, Registered, SharedBuffer};
use serde::{Deserialize, Serialize};

use crate::text::in_words;

#[derive(Clone, Copy, Default, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BufferKind {
    /// The ordinary heap
    #[default]
    Malloc,
    /// The library's, which peers on this host use in place
    Alloc,
}

impl fmt::Display for BufferKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("every kind has a name").get_name())
    }
}

pub enum Memory<T> {
    Malloc(Vec<T>),
    Alloc(SharedBuffer<T>),
    Registered(Box<Registered<Self>>),
}

impl<T: Element> Memory<T> {
    pub fn zeroed(domain: &Domain, kind: BufferKind, len: usize) -> Result<Self> {
        let failure = || format!("cannot allocate {}", in_words((len * size_of::<T>()) as u64));
        Ok(match kind {
            BufferKind::Alloc => Self::Alloc(domain.alloc(len).with_context(failure)?),
            BufferKind::Malloc => {
                let mut elements = Vec::new();
                elements.try_reserve_exact(len).with_context(failure)?;
                elements.resize(len, T::zeroed());
                Self::Malloc(elements)
            }
        })
    }

    pub fn registered(self, domain: &Domain) -> Result<Self> {
        let registered = domain.register(self).context("cannot register the buffers")?;
        Ok(Self::Registered(Box::new(registered)))
    }
}

impl<T: Element> Deref for Memory<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match self {
            Self::Malloc(elements) => elements,
            Self::Alloc(elements) => elements,
            Self::Registered(elements) => elements,
        }
    }
}

impl<T: Element> DerefMut for Memory<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        match self {
            Self::Malloc(elements) => elements,
            Self::Alloc(elements) => elements,
            Self::Registered(elements) => elements,
        }
    }
}

// SAFETY: it gives the slice of the `Buffer` inside, which is registered only with the domain that made it.
unsafe impl<T: Element> Buffer for Memory<T> {
    type Item = T;
}

/// The kernel grants more than it has, and would kill some process once the pages are touched.
pub fn check_fits_in_memory(bytes: u64) -> Result<()> {
    let system = rustix::system::sysinfo();
    let total = system.totalram as u64 * u64::from(system.mem_unit);
    ensure!(
        bytes <= total,
        "the buffers need {} and this host has {} of memory; ask for a smaller size",
        in_words(bytes),
        in_words(total)
    );
    Ok(())
}
