//! What the options mean for one collective.

use std::ops::Range;

use anyhow::{Result, ensure};
use fishplate::{DataType, Op, Strategy};

use super::Sweep;
use crate::bench::check_fits_in_memory;

/// Every combination is measured. An axis that the collective lacks has one value.
pub struct Plan {
    /// In bytes, rising.
    pub sizes: Vec<usize>,
    pub data_types: Vec<DataType>,
    pub ops: Vec<Op>,
    pub roots: Range<u32>,
    /// `None` leaves it to the library.
    pub strategy: Option<Strategy>,
}

impl Plan {
    pub fn new(sweep: &Sweep, ranks: u32) -> Result<Self> {
        let Sweep { collective, options, .. } = sweep;
        options.timing.check()?;
        ensure!(
            !options.variable || collective.splits(),
            "{} has no --variable form, as it does not split a buffer into shares",
            collective.command
        );
        let (sizes, data_types) = match collective.has_data() {
            true => (options.sizes()?, options.data_types().collect()),
            false => (vec![0], vec![DataType::U8]),
        };
        Ok(Self {
            sizes,
            data_types,
            ops: if collective.reduces() { options.ops().collect() } else { vec![Op::Sum] },
            roots: if collective.has_root() { options.roots(ranks)? } else { 0..1 },
            strategy: options.strategy(collective.operation)?,
        })
    }

    /// The rows of one cycle through the sizes.
    pub fn rows(&self) -> usize {
        self.sizes.len() * self.data_types.len() * self.ops.len() * self.roots.len()
    }

    pub fn fits(&self, ranks_on_host: usize) -> Result<()> {
        let bytes_max = self.sizes.last().copied().unwrap_or(0);
        check_fits_in_memory(2 * bytes_max as u64 * ranks_on_host as u64)
    }
}
