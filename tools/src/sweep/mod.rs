//! Times and checks a collective over sizes, types and reductions, as nccl-tests does.

mod barrier;
mod call;
mod collective;
mod command;
mod measure;
#[cfg(feature = "cuda")]
mod on_gpu;
mod options;
mod plan;
mod shape;
mod table;
mod values;

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use call::{Call, Library, Performer};
use collective::Collective;
pub use command::Sweep;
use fishplate::{DataType, Domain, Group, Op, Rendezvous, bf16, f16};
use measure::Bench;
use options::Options;
use plan::Plan;
use shape::Shape;
use table::{Member, Row, Setup, Summary};
use values::{Number, Values};

use crate::bench::{Report, host_name, is_follower};

/// The report, and what it has said so far.
struct Output<'a> {
    report: &'a mut Report,
    summary: Summary,
    algorithm: Option<String>,
}

impl Output<'_> {
    fn add(&mut self, row: Row) {
        // A column more would upset the programs that read the table of nccl-tests.
        if row.algorithm != self.algorithm {
            let name = row.algorithm.as_deref().unwrap_or("none");
            self.report.comment(format_args!("Algorithm: {name}"));
        }
        self.summary.add(&row);
        self.report.row(&row);
        self.algorithm = row.algorithm;
    }
}

pub fn run(sweep: &Sweep) -> ExitCode {
    let Sweep { collective, options } = sweep;
    let mut report = match is_follower() {
        true => Report::silent(collective.command),
        false => Report::new(collective.command, options.common.json),
    };
    if let Some(ranks) = options.local.filter(|_| !options.common.is_local_rank) {
        let checked = Plan::new(sweep, ranks.get() as u32).and_then(|plan| plan.fits(ranks.get()));
        return options.common.run_locally(ranks, checked, report);
    }
    let outcome = join(sweep).and_then(|group| measure_all::<Library>(&group, sweep, &mut report));
    report.conclude(outcome)
}

fn join(sweep: &Sweep) -> Result<Group> {
    let rendezvous = Rendezvous::from_env()
        .context("cannot join a job (`--local N` starts N ranks on this host)")?;
    // The size of the group is not known yet, so any root passes.
    Plan::new(sweep, u32::MAX)?.fits(1)?;
    sweep.options.common.open_gpu()?;
    Ok(Group::join_on(&Domain::new(sweep.options.common.settings()?)?, rendezvous)?)
}

fn measure_all<P: Performer>(group: &Group, sweep: &Sweep, report: &mut Report) -> Result<()> {
    let plan = Plan::new(sweep, group.size())?;
    if plan.strategy.is_some() {
        group.set_strategy(sweep.collective.operation, plan.strategy)?;
    }
    report.begin(&Setup::new(
        sweep,
        &plan.sizes,
        roll_call(group, sweep.options.common.open_gpu()?)?,
    ));
    let mut output = Output { report, summary: Summary::default(), algorithm: None };
    for data_type in &plan.data_types {
        let measure_type = match data_type {
            DataType::I8 => measure_type::<P, i8>,
            DataType::U8 => measure_type::<P, u8>,
            DataType::I16 => measure_type::<P, i16>,
            DataType::U16 => measure_type::<P, u16>,
            DataType::I32 => measure_type::<P, i32>,
            DataType::U32 => measure_type::<P, u32>,
            DataType::I64 => measure_type::<P, i64>,
            DataType::U64 => measure_type::<P, u64>,
            DataType::F16 => measure_type::<P, f16>,
            DataType::Bf16 => measure_type::<P, bf16>,
            DataType::F32 => measure_type::<P, f32>,
            DataType::F64 => measure_type::<P, f64>,
        };
        measure_type(group, sweep, &plan, &mut output)?;
    }
    output.report.summary(&output.summary);
    let wrong = output.summary.wrong_elements();
    ensure!(wrong == 0, "{wrong} elements of the results were wrong");
    Ok(())
}

fn measure_type<P: Performer, T: Number>(
    group: &Group,
    sweep: &Sweep,
    plan: &Plan,
    output: &mut Output,
) -> Result<()> {
    let Sweep { collective, ref options } = *sweep;
    let lengths = plan.lengths(size_of::<T>());
    let Some(&longest) = lengths.last() else { return Ok(()) };
    let mut bench = Bench::<T>::new(group, options, longest.max(1))?;
    for (op, root) in plan.ops.iter().flat_map(|&op| plan.roots.clone().map(move |root| (op, root)))
    {
        let call = Call { group, collective, op, root, is_variable: options.variable };
        for &elements in &lengths {
            // All ranks stop together, or the others would report rank 0 as failed.
            let mut closed = [u8::from(output.report.is_closed())];
            group.allreduce(&mut closed, Op::Max)?;
            if closed == [1] {
                return Ok(());
            }
            output.add(bench.measure::<P>(&call, elements)?);
        }
    }
    Ok(())
}

/// Who takes part. Only rank 0 hears of the others.
fn roll_call(group: &Group, gpu: Option<u32>) -> Result<Vec<Member>> {
    const TAG: u64 = 0;
    let own =
        Member { rank: group.rank(), pid: std::process::id(), host: host_name(), gpu, rail: None };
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
    use fishplate::{Element, Operation, Settings, UniqueId};

    use super::*;
    use crate::command::Command;

    /// Leaves the last element of an allreduce out, or in place clears the first. Out of place, it
    /// swaps the halves of any other output, and lets all ranks straight through a barrier.
    struct Faulty;

    impl Performer for Faulty {
        fn run<T: Element>(
            call: &Call,
            shape: &Shape,
            input: &[T],
            output: &mut [T],
        ) -> fishplate::Result<()> {
            let last = input.len().saturating_sub(1);
            match call.collective.operation {
                Operation::Barrier => Ok(()),
                Operation::Allreduce => {
                    Library::run(call, shape, &input[..last], &mut output[..last])
                }
                _ => Library::run(call, shape, input, output)
                    .map(|()| output.rotate_left(output.len() / 2)),
            }
        }

        fn run_in_place<T: Element>(
            call: &Call,
            shape: &Shape,
            data: &mut [T],
        ) -> fishplate::Result<()> {
            if call.collective.operation != Operation::Allreduce {
                return Library::run_in_place(call, shape, data);
            }
            data[0] = T::zeroed();
            Ok(())
        }
    }

    fn measure<P: Performer>(group: &Group, line: &str) -> Result<()> {
        let words = ["fishplate"].into_iter().chain(line.split(' '));
        let Command::Sweep(sweep) = Command::parse_from(words) else { unreachable!() };
        measure_all::<P>(group, &sweep, &mut Report::silent(sweep.collective.command))
    }

    fn join(rendezvous: Rendezvous) -> Group {
        Group::join_on(&Domain::new(Settings::default()).unwrap(), rendezvous).unwrap()
    }

    #[test]
    fn wrong_elements_are_counted_and_fail_the_run() {
        let (group, line) = (join(Rendezvous::at_root("", 0, 1)), "allreduce -e 64K -c 3");
        measure::<Library>(&group, line).unwrap();
        let error = measure::<Faulty>(&group, line).unwrap_err();
        assert_eq!(error.to_string(), "6 elements of the results were wrong");
        assert_eq!(Report::silent("").conclude(Err(error)), ExitCode::FAILURE);
    }

    #[test]
    fn every_collective_notices_a_fault() {
        let id = UniqueId::new().unwrap();
        let run_rank = |rank| {
            let group = join(Rendezvous::by_id(id, rank, 2));
            for Collective { command, .. } in Collective::ALL {
                let error = measure::<Faulty>(&group, &format!("{command} -e 1K -n 1 -c 20"));
                assert!(error.unwrap_err().to_string().ends_with("were wrong"), "{command}");
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(|| run_rank(1));
            run_rank(0);
        });
    }
}
