//! The flags of nccl-tests that steer NCCL itself. Those that would change a figure are refused.

use clap::Args;

use super::options::switch;

#[derive(Args)]
pub struct NcclOnly {
    /// Calls block, so the processor's time is the whole time, and only the heading changes.
    #[arg(short = 'C', long = "report_cputime", hide = true, default_value = "0")]
    #[arg(value_parser = switch, action = clap::ArgAction::Set)]
    pub reports_cpu_time: bool,

    #[arg(short = 'p', long = "parallel_init", hide = true, value_name = "0|1")]
    parallel_init: Option<u32>,

    #[arg(short = 'y', long = "stream_null", hide = true, value_name = "0|1")]
    stream_null: Option<u32>,

    /// It matters only with `-D`.
    #[arg(short = 'V', long = "device_cta_count", hide = true, value_name = "N")]
    device_cta_count: Option<u32>,

    #[arg(short = 'G', long = "cudagraph", hide = true, value_name = "N")]
    #[arg(value_parser = only_zero("fishplate's collectives cannot be captured in a CUDA graph"))]
    graph_launches: Option<u32>,

    #[arg(short = 'D', long = "device_implementation", hide = true, value_name = "N")]
    #[arg(value_parser = only_zero("only NCCL has that device API"))]
    device_implementation: Option<u32>,

    #[arg(short = 'x', long = "cta_policy", hide = true, value_name = "N")]
    #[arg(value_parser = only_zero("only NCCL has CTA policies"))]
    cta_policy: Option<u32>,
}

fn only_zero(cause: &'static str) -> impl Fn(&str) -> Result<u32, String> + Clone {
    move |text| match text.trim() {
        "0" => Ok(0),
        _ => Err(format!("{cause}; leave this flag out")),
    }
}
