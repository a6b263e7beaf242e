//! Times and checks a collective over sizes, types and reductions, as nccl-tests does.
//!
//! A further collective needs a [`Collective`] and a subcommand.

mod allreduce;
mod measure;
mod options;
mod table;
mod values;

use std::ops::Range;
use std::process::ExitCode;

pub use allreduce::Allreduce;
use anyhow::{Result, ensure};
use fishplate::{DataType, Domain, Element, Group, Op, Rendezvous, bf16, f16};
use measure::Bench;
pub use options::{Options, examples};
use table::{Member, Setup, Summary};
use values::{Number, Values};

use crate::bench::{Report, check_fits_in_memory, host_name, is_follower, launcher_variable};

/// What the sweep needs to know of one collective.
pub trait Collective {
    const COMMAND: &str;

    /// The bytes that cross a rank's link, for each byte of the size.
    fn bus_factor(ranks: u32) -> f64;

    /// How this rank uses a size of at most `elements`.
    fn shape(call: &Call, elements: usize) -> Shape;

    fn run<T: Element>(call: &Call, input: &[T], output: &mut [T]) -> fishplate::Result<()>;

    fn run_in_place<T: Element>(call: &Call, data: &mut [T]) -> fishplate::Result<()>;

    /// What this rank's output should hold. It may go on past the output's end.
    fn expected<T: Number>(call: &Call, shape: &Shape, values: &Values) -> impl Iterator<Item = T>;
}

/// The arguments of a collective, besides its buffers.
pub struct Call<'a> {
    group: &'a Group,
    op: Op,
}

pub struct Shape {
    /// For the column of that name.
    count: usize,
    root: Option<u32>,
    /// Where the input and the output lie in the one buffer of a call in place.
    input: Range<usize>,
    output: Range<usize>,
}

impl Shape {
    fn elements(&self) -> usize {
        self.input.end.max(self.output.end)
    }
}

pub fn run<C: Collective>(options: &Options) -> ExitCode {
    let mut report = match is_follower() {
        true => Report::silent(C::COMMAND),
        false => Report::new(C::COMMAND, options.common.json),
    };
    if let Some(ranks) = options.local.filter(|_| !options.common.is_local_rank) {
        return options.common.run_locally(ranks, check(options, ranks.get()), report);
    }
    let outcome = join(options).and_then(|group| sweep::<C>(&group, options, &mut report));
    report.conclude(outcome)
}

fn check(options: &Options, ranks_on_host: usize) -> Result<()> {
    let bytes_max = options.sizes()?.last().copied().unwrap_or(0);
    check_fits_in_memory(2 * bytes_max as u64 * ranks_on_host as u64)
}

fn join(options: &Options) -> Result<Group> {
    ensure!(
        launcher_variable("FISHPLATE_RANK").is_some(),
        "no launcher has set FISHPLATE_RANK; add `--local N` for N ranks on this host, or start \
         this under `fishplate run -n N --`"
    );
    check(options, 1)?;
    let rendezvous = Rendezvous::from_env()?;
    Ok(Group::join_on(&Domain::new(options.common.settings()?)?, rendezvous)?)
}

fn sweep<C: Collective>(group: &Group, options: &Options, report: &mut Report) -> Result<()> {
    let sizes = options.sizes()?;
    report.begin(&Setup::new(C::COMMAND, options, &sizes, roll_call(group)?));
    let mut summary = Summary::default();
    for data_type in options.data_types() {
        let sweep_type = match data_type {
            DataType::I8 => sweep_type::<C, i8>,
            DataType::U8 => sweep_type::<C, u8>,
            DataType::I16 => sweep_type::<C, i16>,
            DataType::U16 => sweep_type::<C, u16>,
            DataType::I32 => sweep_type::<C, i32>,
            DataType::U32 => sweep_type::<C, u32>,
            DataType::I64 => sweep_type::<C, i64>,
            DataType::U64 => sweep_type::<C, u64>,
            DataType::F16 => sweep_type::<C, f16>,
            DataType::Bf16 => sweep_type::<C, bf16>,
            DataType::F32 => sweep_type::<C, f32>,
            DataType::F64 => sweep_type::<C, f64>,
        };
        sweep_type(group, options, &sizes, report, &mut summary)?;
    }
    report.summary(&summary);
    let wrong = summary.wrong_elements();
    ensure!(wrong == 0, "{wrong} elements of the results were wrong");
    Ok(())
}

fn sweep_type<C: Collective, T: Number>(
    group: &Group,
    options: &Options,
    sizes: &[usize],
    report: &mut Report,
    summary: &mut Summary,
) -> Result<()> {
    let lengths = || sizes.iter().map(|bytes| bytes / size_of::<T>()).filter(|&len| len > 0);
    let Some(longest) = lengths().next_back() else { return Ok(()) };
    let mut bench = Bench::<T>::new(group, options, longest)?;
    for op in options.ops() {
        for elements in lengths() {
            // All ranks stop together, or the others would report rank 0 as failed.
            let mut closed = [u8::from(report.is_closed())];
            group.allreduce(&mut closed, Op::Max)?;
            if closed == [1] {
                return Ok(());
            }
            let row = bench.measure::<C>(&Call { group, op }, elements)?;
            summary.add(&row);
            report.row(&row);
        }
    }
    Ok(())
}

/// Who takes part. Only rank 0 hears of the others.
fn roll_call(group: &Group) -> Result<Vec<Member>> {
    const TAG: u64 = 0;
    let own = Member { rank: group.rank(), pid: std::process::id(), host: host_name(), rail: None };
    if group.rank() != 0 {
        group.send(&serde_json::to_vec(&own)?, 0, TAG)?;
        return Ok(vec![own]);
    }
    let mut members = vec![own];
    for rank in 1..group.size() {
        let mut message = [0u8; 1024];
        let bytes = group.recv(&mut message, rank, TAG)?.bytes;
        let member = serde_json::from_slice(&message[..bytes])?;
        members.push(Member { rail: group.rail_to(rank), ..member });
    }
    Ok(members)
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use fishplate::Settings;

    use super::*;

    /// Leaves the last element out when out of place, and clears the first in place.
    struct Faulty;

    impl Collective for Faulty {
        const COMMAND: &str = "faulty";

        fn bus_factor(_: u32) -> f64 {
            1.0
        }

        fn shape(call: &Call, elements: usize) -> Shape {
            Allreduce::shape(call, elements)
        }

        fn run<T: Element>(call: &Call, input: &[T], output: &mut [T]) -> fishplate::Result<()> {
            Allreduce::run(call, &input[..input.len() - 1], &mut output[..input.len() - 1])
        }

        fn run_in_place<T: Element>(_: &Call, data: &mut [T]) -> fishplate::Result<()> {
            data[0] = T::zeroed();
            Ok(())
        }

        fn expected<T: Number>(
            call: &Call,
            shape: &Shape,
            values: &Values,
        ) -> impl Iterator<Item = T> {
            Allreduce::expected(call, shape, values)
        }
    }

    #[test]
    fn wrong_elements_are_counted_and_fail_the_run() {
        let crate::Command::Allreduce(options) =
            crate::Command::parse_from(["fishplate", "allreduce", "-e", "64K", "-c", "3"])
        else {
            unreachable!()
        };
        let domain = Domain::new(Settings::default()).unwrap();
        let group = Group::join_on(&domain, Rendezvous::at_root("", 0, 1)).unwrap();
        let mut report = Report::silent(Faulty::COMMAND);
        sweep::<Allreduce>(&group, &options, &mut report).unwrap();
        let error = sweep::<Faulty>(&group, &options, &mut report).unwrap_err();
        assert_eq!(error.to_string(), "6 elements of the results were wrong");
        assert_eq!(report.conclude(Err(error)), ExitCode::FAILURE);
    }
}
