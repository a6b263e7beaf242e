//! What the client asks of the server.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Figures, Options, Test};
use crate::bench::{BufferKind, check_fits_in_memory, host_name};

pub const BYTES_MAX: u64 = 1 << 30;
pub const ITERATIONS_MAX: usize = 100_000_000;
pub const DEPTH_MAX: usize = 4096;
const SIZES_MAX: usize = 64;

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub command: String,
    pub client_host: String,
    pub sizes_bytes: Vec<usize>,
    pub iterations: usize,
    pub depth: usize,
    pub buffers: BufferKind,
}

impl Plan {
    pub fn new<T: Test>(options: &Options, depth: usize) -> Self {
        Self {
            command: T::COMMAND.to_owned(),
            client_host: host_name(),
            sizes_bytes: match options.all {
                true => (1..=23).map(|power| 1 << power).collect(),
                false => vec![options.size.unwrap_or(T::Row::DEFAULT_BYTES)],
            },
            iterations: options.iterations,
            depth,
            buffers: options.common.buffers,
        }
    }

    /// Anyone may be the client, so the server takes nothing here on trust.
    pub fn check<T: Test>(&self) -> Result<()> {
        ensure!(
            self.command == T::COMMAND,
            "the client runs {} and the server {}",
            self.command.escape_debug(),
            T::COMMAND
        );
        let within = |what: &str, value: usize, max: usize| {
            ensure!((1..=max).contains(&value), "{what} is {value}, and must be from 1 to {max}");
            Ok(())
        };
        within("the number of sizes", self.sizes_bytes.len(), SIZES_MAX)?;
        within("the number of iterations", self.iterations, ITERATIONS_MAX)?;
        within("the depth", self.depth, DEPTH_MAX)?;
        for &bytes in &self.sizes_bytes {
            within("a size in bytes", bytes, BYTES_MAX as usize)?;
        }
        // An end may need two buffers.
        check_fits_in_memory(2 * self.bytes_max() as u64)
    }

    pub fn bytes_max(&self) -> usize {
        self.sizes_bytes.iter().copied().max().unwrap_or(0)
    }

    /// Untimed iterations, which fault pages in and fill the registration cache.
    pub fn warm_up_iterations(&self) -> usize {
        self.iterations.div_ceil(10).min(1000)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pair::SendLatency;

    #[test]
    fn a_plan_out_of_bounds_is_refused() {
        let check = |sizes_bytes: &[usize], iterations, depth| {
            let (command, client_host) = (SendLatency::COMMAND.to_owned(), String::new());
            let (sizes_bytes, buffers) = (sizes_bytes.to_vec(), BufferKind::Malloc);
            Plan { command, client_host, sizes_bytes, iterations, depth, buffers }
                .check::<SendLatency>()
                .is_ok()
        };
        assert!(check(&[8], 1, 1));
        for bad in [0, usize::MAX] {
            assert!(!check(&[8, bad], 1, 1) && !check(&[8], bad, 1) && !check(&[8], 1, bad));
        }
        assert!(!check(&[], 1, 1) && !check(&[8; SIZES_MAX + 1], 1, 1));
    }
}
