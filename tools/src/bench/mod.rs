//! What the benchmark commands have in common.

pub mod amount;
#[cfg(feature = "cuda")]
mod gpu;
mod memory;

use std::ffi::OsString;
use std::net::IpAddr;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Args;
use fishplate::{RailChoice, Rendezvous, Settings};
#[cfg(feature = "cuda")]
pub use gpu::Gpu;
pub use memory::{BufferKind, Memory, check_fits_in_memory};

use crate::invocation;
use crate::launch::{self, Job, RankCount};
pub use crate::report::Report;

/// Marks the processes that `--local` has started, which get the same arguments otherwise.
pub const LOCAL_RANK_FLAG: &str = "started-by-local";

#[derive(Clone, Copy)]
pub enum GpuChoice {
    Numbered(u32),
    ByLocalRank,
}

fn parse_gpu(text: &str) -> Result<GpuChoice, &'static str> {
    match text.trim() {
        _ if !cfg!(feature = "cuda") => Err("this build has no CUDA"),
        text if text.eq_ignore_ascii_case("auto") => Ok(GpuChoice::ByLocalRank),
        text => {
            text.parse().map(GpuChoice::Numbered).map_err(|_| "expected a GPU's number, or auto")
        }
    }
}

/// The options of every benchmark.
#[derive(Args)]
pub struct CommonOptions {
    /// The rails that may carry data, such as tcp or shm,verbs:mlx5_0 [default: FISHPLATE_RAILS,
    /// or else the best]
    #[arg(long, value_name = "LIST", value_parser = RailChoice::parse_list)]
    // The full path keeps clap from taking this for a repeated option.
    rails: Option<std::vec::Vec<RailChoice>>,

    /// Where the buffers come from
    #[arg(long, value_name = "KIND", value_enum, ignore_case = true, default_value_t)]
    pub buffers: BufferKind,

    /// Put this process's buffers on the GPU with this number, or with auto on that of its local rank
    #[arg(long = "use_cuda", alias = "use-cuda", value_name = "GPU", value_parser = parse_gpu)]
    #[arg(conflicts_with = "buffers")]
    pub use_cuda: Option<GpuChoice>,

    /// Print one JSON object instead of the table
    #[arg(long)]
    pub json: bool,

    #[arg(long = LOCAL_RANK_FLAG, hide = true)]
    pub is_local_rank: bool,
}

impl CommonOptions {
    pub fn settings(&self) -> Result<Settings> {
        let mut settings = Settings::from_env()?;
        if let Some(rails) = &self.rails {
            settings.rails.clone_from(rails);
        }
        Ok(settings)
    }

    /// The GPU that was asked for, if any.
    #[cfg(feature = "cuda")]
    pub fn gpu(&self) -> Result<Option<Gpu>> {
        let open = |choice| Gpu::open(choice, self.settings()?.local_rank);
        self.use_cuda.map(open).transpose()
    }

    /// As [`run_locally`], and checks the settings too.
    pub fn run_locally(&self, ranks: RankCount, checked: Result<()>, report: Report) -> ExitCode {
        run_locally(ranks, checked.and_then(|()| self.settings().map(drop)), report)
    }
}

/// Runs this process's command line as `ranks` ranks. What they would all refuse, the outcome of
/// `checked` included, is reported once instead.
pub fn run_locally(ranks: RankCount, checked: Result<()>, report: Report) -> ExitCode {
    match checked.and_then(|()| own_command_as_rank()) {
        Ok(command) => {
            // The launcher needs the signals, and to be the only thread.
            drop(report);
            launch::run(&Job {
                ranks,
                bind: Default::default(),
                keep_going: false,
                restarts: None,
                command,
            })
        }
        Err(error) => report.conclude(Err(error)),
    }
}

fn own_command_as_rank() -> Result<Vec<OsString>> {
    ensure!(
        launcher_variable("FISHPLATE_RANK").is_none(),
        "--local starts processes of its own, but FISHPLATE_RANK says that a launcher has started \
         this one; use one or the other"
    );
    let mut arguments = invocation::arguments();
    arguments.insert(1, format!("--{LOCAL_RANK_FLAG}").into());
    Ok([invocation::program().context("cannot find this program's file")?, arguments].concat())
}

/// As in the library, a blank variable counts as unset.
pub fn launcher_variable(name: &str) -> Option<String> {
    let text = std::env::var_os(name)?;
    Some(text.to_string_lossy().trim().to_owned()).filter(|text| !text.is_empty())
}

/// Whether a launcher has started this process, even if its variables are of no use.
pub fn has_launcher() -> bool {
    let ranks = ["FISHPLATE_RANK", "RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMI_ID"];
    Rendezvous::from_env().is_ok() || ranks.into_iter().any(|it| launcher_variable(it).is_some())
}

/// This process's place in its launcher's job.
pub fn rendezvous() -> Result<Rendezvous> {
    Rendezvous::from_env().context("cannot join a job (`--local N` starts N ranks on this host)")
}

/// Whether a launcher has started this process as a rank other than 0, which prints no report.
pub fn is_follower() -> bool {
    Rendezvous::from_env().is_ok_and(|rendezvous| rendezvous.rank() > 0)
}

/// How many of their first bits two addresses share, if they are of one family.
pub fn common_bits(one: IpAddr, other: IpAddr) -> Option<u32> {
    match (one, other) {
        (IpAddr::V4(a), IpAddr::V4(b)) => Some((a.to_bits() ^ b.to_bits()).leading_zeros()),
        (IpAddr::V6(a), IpAddr::V6(b)) => Some((a.to_bits() ^ b.to_bits()).leading_zeros()),
        _ => None,
    }
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Test data: every bit of the result depends on every bit of `seed`.
pub fn scramble(seed: u64) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    (0..3).fold(seed.wrapping_add(ODD), |bits, _| (bits ^ (bits >> 31)).wrapping_mul(ODD)) >> 8
}
