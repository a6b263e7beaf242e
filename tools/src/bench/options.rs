//! The options that the benchmarks share.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use fishplate::{RailChoice, Settings};

#[cfg(feature = "cuda")]
use super::Gpu;
use super::{BufferKind, LOCAL_RANK_FLAG, run_locally};
use crate::launch::RankCount;
use crate::report::Report;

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
