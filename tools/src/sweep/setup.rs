//! The head of a sweep's report.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use super::Sweep;
use super::table::Layout;
use super::timing::Timing;

#[derive(Serialize, Deserialize)]
pub struct Member {
    pub rank: u32,
    /// Its colour, if `NCCL_TESTS_SPLIT` is set.
    pub group: u32,
    pub pid: u32,
    pub host: String,
    /// Where its buffers are, unless on the host.
    pub gpu: Option<u32>,
    pub gpu_pci_address: Option<String>,
    /// What joins it to rank 0.
    pub rail: Option<String>,
}

#[derive(Serialize)]
pub struct Setup<'a> {
    #[serde(skip)]
    sweep: &'a Sweep,
    sizes_bytes: &'a [usize],
    variable: bool,
    #[serde(flatten)]
    timing: &'a Timing,
    buffers: String,
    offset_elements: usize,
    ranks: Vec<Member>,
}

impl<'a> Setup<'a> {
    pub fn new(sweep: &'a Sweep, sizes_bytes: &'a [usize], ranks: Vec<Member>) -> Self {
        let options = &sweep.options;
        Self {
            sweep,
            sizes_bytes,
            variable: options.variable,
            timing: &options.timing,
            buffers: ranks[0].gpu.map_or(options.buffer_name(), |_| "cuda".to_owned()),
            offset_elements: options.offset_elements,
            ranks,
        }
    }
}

/// All but the first line are as in nccl-tests.
impl Display for Setup<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Sweep { collective, options, .. } = self.sweep;
        write!(f, "# fishplate {} {}", env!("CARGO_PKG_VERSION"), collective.command)?;
        if collective.has_data() {
            write!(f, ", {} buffers", self.buffers)?;
        }
        writeln!(f, "{}", if self.variable { ", uneven shares" } else { "" })?;
        writeln!(f, "# Collective test starting: {}", collective.program())?;
        let (first, last) = if collective.has_data() { options.bounds() } else { (0, 0) };
        let (step, unit) = match options.step_factor {
            ..=1 => (options.step_bytes, "bytes"),
            factor => (factor, "factor"),
        };
        let Timing { warm_up_iterations, iterations, calls_per_iteration, .. } = self.timing;
        writeln!(
            f,
            "# nThread {} nGpus {} minBytes {first} maxBytes {last} step: {step}({unit}) warmup \
             iters: {warm_up_iterations} iters: {iterations} agg iters: {calls_per_iteration} \
             validation: {} graph: 0 unalign: {}\n#\n# Using devices",
            options.threads.unwrap_or(1),
            options.gpus.unwrap_or(1),
            self.timing.checked_iterations,
            self.offset_elements,
        )?;
        for Member { rank, group, pid, host, gpu, gpu_pci_address, rail } in &self.ranks {
            let (host, device) = (host.escape_debug().to_string(), gpu.map_or(-1, i64::from));
            let (address, name) = device_words(gpu_pci_address.as_deref());
            let rail = rail.as_ref().map(|rail| format!(", over {rail}")).unwrap_or_default();
            writeln!(
                f,
                "#  Rank {rank:2} Group {group:2} Pid {pid:6} on {host:>10} device {device:2} \
                 [{address}] {name}{rail}"
            )?;
        }
        write!(f, "#\n{}", Layout::of(options))
    }
}

/// What nccl-tests has in brackets, and after them.
pub fn device_words(pci_address: Option<&str>) -> (&str, &str) {
    match pci_address {
        Some(address) => (address.split_once('.').map_or(address, |(device, _)| device), "GPU"),
        None => ("host", "CPU"),
    }
}
