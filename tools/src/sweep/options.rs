//! The command line of the collective benchmarks.

use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{ArgAction, Args};
use fishplate::{DataType, Op, Operation, Settings, Strategy};

use super::nccl_only::NcclOnly;
use super::timing::Timing;
use crate::bench::{BufferKind, CommonOptions, amount};
use crate::launch::RankCount;
use crate::text::joined;

const DEFAULT_BYTES: usize = 32 << 20;
const BYTES_MAX: u64 = 1 << 40;
const RANKS_PER_PROCESS_MAX: usize = 64;
const SIZES_MAX: usize = 10_000;
const OPS: [Op; 5] = [Op::Sum, Op::Prod, Op::Min, Op::Max, Op::Avg];

#[derive(Clone, Copy)]
enum Roots {
    One(u32),
    All,
}

// As in nccl-tests, a collective takes the flags that mean nothing to it, so one script runs all.
#[derive(Args)]
#[command(allow_negative_numbers = true, args_override_self = true)]
pub struct Options {
    /// Start N ranks on this host, instead of being one rank under a launcher
    #[arg(long, value_name = "N")]
    pub local: Option<RankCount>,

    /// N ranks in each process, on GPUs if there are any. Without a launcher, N ranks on this host
    #[arg(short = 'g', long = "ngpus", value_name = "N")]
    #[arg(value_parser = amount::count::<1, RANKS_PER_PROCESS_MAX>)]
    pub gpus: Option<usize>,

    /// N times as many ranks as -g gives
    #[arg(short = 't', long = "nthreads", value_name = "N")]
    #[arg(value_parser = amount::count::<1, RANKS_PER_PROCESS_MAX>)]
    pub threads: Option<usize>,

    /// 1 registers the buffers beforehand, and 2 is --buffers alloc
    #[arg(short = 'R', long = "local_register", value_name = "0-2", default_value_t = 0)]
    #[arg(value_parser = amount::count::<0, 2>)]
    registration: usize,

    /// Start the buffers N elements after an aligned address
    #[arg(short = 'u', long = "unalign", value_name = "N", default_value_t = 0)]
    #[arg(value_parser = amount::count::<0, { 1 << 20 }>)]
    pub offset_elements: usize,

    /// Fail when nothing has moved for this long [default: FISHPLATE_TIMEOUT]
    #[arg(short = 'T', long = "timeout", value_name = "SECONDS")]
    timeout_seconds: Option<u32>,

    #[command(flatten)]
    pub common: CommonOptions,

    /// Also write a JSON file with the keys of nccl-tests
    #[arg(short = 'J', long = "output_file", value_name = "FILE")]
    pub output_file: Option<PathBuf>,

    /// 1 adds the time of day to each row
    #[arg(short = 'S', long = "report_timestamps", value_name = "0|1", default_value = "0")]
    #[arg(value_parser = switch, action = ArgAction::Set)]
    pub reports_timestamps: bool,

    /// 1 shows the most host memory that rank 0's process has used
    #[arg(short = 'M', long = "memory", value_name = "0|1", default_value = "0")]
    #[arg(value_parser = switch, action = ArgAction::Set)]
    pub reports_memory: bool,

    #[command(flatten, next_help_heading = "What to run")]
    pub nccl_only: NcclOnly,

    /// The first size, such as 8, 64K or 1MiB [default: 32M, or -e if that is less]
    #[arg(short = 'b', long = "minbytes", value_name = "SIZE", allow_hyphen_values = true)]
    #[arg(value_parser = amount::size::<BYTES_MAX>)]
    first_bytes: Option<usize>,

    /// The greatest size [default: 32M, or -b if that is more]
    #[arg(short = 'e', long = "maxbytes", value_name = "SIZE", allow_hyphen_values = true)]
    #[arg(value_parser = amount::size::<BYTES_MAX>)]
    last_bytes: Option<usize>,

    /// What to add to get the next size
    #[arg(short = 'i', long = "stepbytes", value_name = "SIZE", allow_hyphen_values = true)]
    #[arg(value_parser = amount::size::<BYTES_MAX>, default_value = "1M")]
    pub step_bytes: usize,

    /// What to multiply by to get the next size; 1 leaves that to -i
    #[arg(short = 'f', long = "stepfactor", value_name = "N", default_value_t = 1)]
    #[arg(value_parser = amount::count::<0, { 1 << 20 }>)]
    pub step_factor: usize,

    /// int8, uint8 and so on to uint64, half, bfloat16, float, double, or all
    #[arg(short = 'd', long = "datatype", value_name = "TYPE", default_value = "float")]
    #[arg(value_parser = parse_types)]
    data_types: Box<[DataType]>,

    /// sum, prod, min, max, avg, or all
    #[arg(short = 'o', long = "op", value_name = "OP", default_value = "sum")]
    #[arg(value_parser = parse_ops)]
    ops: Box<[Op]>,

    /// The root's rank, or all
    #[arg(short = 'r', long = "root", value_name = "RANK", default_value = "0")]
    #[arg(value_parser = parse_roots)]
    roots: Roots,

    /// Run the form that takes a count for each rank, with uneven shares
    #[arg(long)]
    pub variable: bool,

    #[arg(long, value_name = "NAME")]
    algorithm: Option<String>,

    #[command(flatten)]
    pub timing: Timing,
}

impl Options {
    pub fn settings(&self) -> Result<Settings> {
        let mut settings = self.common.settings()?;
        if let Some(seconds @ 1..) = self.timeout_seconds {
            settings.timeout = Duration::from_secs(seconds.into());
        }
        Ok(settings)
    }

    /// `None` unless `-g` or `-t` is given.
    pub fn ranks_per_process(&self) -> Option<usize> {
        self.gpus.into_iter().chain(self.threads).reduce(|gpus, threads| gpus * threads)
    }

    pub fn buffer_kind(&self) -> BufferKind {
        if self.registration == 2 { BufferKind::Alloc } else { self.common.buffers }
    }

    pub fn registers_buffers(&self) -> bool {
        self.registration != 0
    }

    /// For a report, unless they are on a GPU.
    pub fn buffer_name(&self) -> String {
        let registered = if self.registers_buffers() { "registered " } else { "" };
        format!("{registered}{}", self.buffer_kind())
    }

    /// The first size and the greatest, in bytes.
    pub fn bounds(&self) -> (usize, usize) {
        let first =
            self.first_bytes.unwrap_or(self.last_bytes.unwrap_or(usize::MAX).min(DEFAULT_BYTES));
        (first, self.last_bytes.unwrap_or(first.max(DEFAULT_BYTES)))
    }

    /// In bytes, rising.
    pub fn sizes(&self) -> Result<Vec<usize>> {
        let (first, last) = self.bounds();
        ensure!(first <= last, "-b ({first} bytes) is greater than -e ({last} bytes)");
        let next = |&bytes: &usize| match self.step_factor {
            ..=1 => bytes.checked_add(self.step_bytes),
            factor => bytes.checked_mul(factor),
        };
        let all = std::iter::successors(Some(first), next).take_while(|&bytes| bytes <= last);
        let sizes: Vec<_> = all.take(SIZES_MAX + 1).collect();
        ensure!(sizes.len() <= SIZES_MAX, "that is over {SIZES_MAX} sizes; raise -i, or use -f");
        ensure!(
            self.data_types().any(|data_type| sizes.last() >= Some(&data_type.bytes())),
            "no size holds one element of the type; raise -b or -e"
        );
        Ok(sizes)
    }

    pub fn data_types(&self) -> impl Iterator<Item = DataType> {
        self.data_types.iter().copied()
    }

    pub fn ops(&self) -> impl Iterator<Item = Op> {
        self.ops.iter().copied()
    }

    pub fn roots(&self, ranks: u32) -> Result<Range<u32>> {
        let Roots::One(root) = self.roots else { return Ok(0..ranks) };
        ensure!(root < ranks, "-r names rank {root}, but the last rank is {}", ranks - 1);
        Ok(root..root + 1)
    }

    pub fn strategy(&self, operation: Operation) -> Result<Option<Strategy>> {
        let Some(name) = &self.algorithm else { return Ok(None) };
        let is_named = |strategy: &Strategy| strategy.to_string().eq_ignore_ascii_case(name.trim());
        let strategy = operation.strategies().find(is_named);
        let known = strategy_names(operation);
        ensure!(strategy.is_some(), "{operation} has no algorithm {name:?}; it has {known}");
        Ok(strategy)
    }
}

pub fn strategy_names(operation: Operation) -> String {
    joined(operation.strategies(), ", ")
}

/// The name that nccl-tests uses.
pub fn type_name(data_type: DataType) -> &'static str {
    match data_type {
        DataType::I8 => "int8",
        DataType::U8 => "uint8",
        DataType::I16 => "int16",
        DataType::U16 => "uint16",
        DataType::I32 => "int32",
        DataType::U32 => "uint32",
        DataType::I64 => "int64",
        DataType::U64 => "uint64",
        DataType::F16 => "half",
        DataType::Bf16 => "bfloat16",
        DataType::F32 => "float",
        DataType::F64 => "double",
    }
}

/// nccl-tests writes these with a number.
pub fn switch(text: &str) -> Result<bool, String> {
    amount::count::<0, 1>(text).map(|number| number == 1).map_err(|_| "expected 0 or 1".into())
}

fn parse_types(text: &str) -> Result<Box<[DataType]>, String> {
    one_or_all(text, &DataType::ALL, |data_type| type_name(data_type).to_owned())
}

fn parse_ops(text: &str) -> Result<Box<[Op]>, String> {
    one_or_all(text, &OPS, |op| op.to_string())
}

fn parse_roots(text: &str) -> Result<Roots, String> {
    match text.trim() {
        text if text.eq_ignore_ascii_case("all") || text == "-1" => Ok(Roots::All),
        text => text.parse().map(Roots::One).map_err(|_| "expected a rank, or all".into()),
    }
}

/// A choice goes by `name`, and also by what the library calls it.
fn one_or_all<T: Copy + ToString>(
    text: &str,
    all: &[T],
    name: fn(T) -> String,
) -> Result<Box<[T]>, String> {
    let text = text.trim().to_lowercase();
    match all.iter().find(|&&choice| name(choice) == text || choice.to_string() == text) {
        Some(&choice) => Ok([choice].into()),
        None if text == "all" => Ok(all.into()),
        None => Err(format!("expected {}, or all", joined(all.iter().copied().map(name), ", "))),
    }
}
