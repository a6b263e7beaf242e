//! Times and checks a collective over sizes, types and reductions, as nccl-tests does.

mod barrier;
mod call;
mod clock;
mod collective;
mod command;
mod measure;
mod nccl_json;
mod nccl_only;
#[cfg(feature = "cuda")]
mod on_gpu;
mod options;
mod plan;
mod ranks;
mod setup;
mod shape;
mod table;
mod timing;
mod values;
mod variables;

use std::ops::ControlFlow;
use std::process::ExitCode;

use anyhow::{Error, Result, ensure};
use call::{Call, Library, Performer};
use collective::Collective;
pub use command::Sweep;
use fishplate::{DataType, Op, bf16, f16};
use measure::Bench;
use options::Options;
use plan::Plan;
use ranks::{Candidate, Rank};
use setup::Setup;
use shape::Shape;
use table::{Row, Summary};
use values::{Number, Values};
use variables::Variables;

use crate::bench::amount::in_words;
use crate::bench::{Report, is_follower, rendezvous};
use crate::launch::say;
use crate::report::{share_signal, signal};

/// The report, and what it has said so far.
struct Output<'a> {
    report: &'a mut Report,
    summary: Summary<'a>,
    algorithm: Option<String>,
    rows: usize,
    /// 0 if they have no end.
    rows_planned: usize,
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
        self.report.summary_so_far(&self.summary);
        (self.algorithm, self.rows) = (row.algorithm, self.rows + 1);
    }

    /// All ranks stop together, or the others would report rank 0 as failed.
    fn should_stop(&self, rank: &Rank) -> Result<bool> {
        let mut reasons = [self.report.is_closed().into(), signal().unwrap_or(0)];
        rank.world.allreduce(&mut reasons, Op::Max)?;
        let [is_closed, signal] = reasons;
        if signal != 0 {
            share_signal(signal);
        }
        Ok(is_closed != 0 || signal != 0)
    }
}

pub fn run(sweep: &Sweep) -> ExitCode {
    let Sweep { collective, options, .. } = sweep;
    let mut report = match is_follower() {
        true => Report::silent(collective.command),
        false => Report::new(collective.command, options.common.json),
    };
    if let Some(processes) = sweep.local_processes().filter(|_| !options.common.is_local_rank) {
        let ranks = processes.get() * sweep.ranks_here();
        let checked = Variables::from_env().and(Plan::new(sweep, ranks as u32));
        let checked = checked.and_then(|plan| plan.fits(ranks));
        return options.common.run_locally(processes, checked, report);
    }
    let outcome = play_all(sweep, &mut report);
    report.conclude(outcome)
}

/// This process's first rank runs on this thread, and has the report.
fn play_all(sweep: &Sweep, report: &mut Report) -> Result<()> {
    let process = rendezvous()?;
    if let Some(path) = &sweep.options.output_file {
        nccl_json::export(sweep, path, report)?;
    }
    // The size of the group is not known yet, so any root passes.
    Plan::new(sweep, u32::MAX)?.fits(sweep.ranks_here())?;
    let variables = Variables::from_env()?;
    let mut candidates = Candidate::all(sweep, &variables, process)?;
    let play = |candidate: Candidate, report: &mut Report| {
        measure_all::<Library>(&candidate.join()?, sweep, variables.expected_gb_per_sec, report)
    };
    let first = candidates.remove(0);
    std::thread::scope(|scope| {
        let silent = || Report::silent(sweep.collective.command);
        let start = |candidate| scope.spawn(move || play(candidate, &mut silent()));
        let others: Vec<_> = candidates.into_iter().map(start).collect();
        let own = play(first, report);
        let ended =
            others.into_iter().map(|it| it.join().unwrap_or(Err(Error::msg("a rank panicked"))));
        // The first rank may only have seen another leave, which knows why.
        let mut causes: Vec<_> = own
            .err()
            .into_iter()
            .chain(ended.filter_map(Result::err))
            .map(|it| format!("{it:#}"))
            .collect();
        causes.dedup();
        ensure!(causes.is_empty(), "{}", causes.join("; "));
        Ok(())
    })
}

fn measure_all<P: Performer>(
    rank: &Rank,
    sweep: &Sweep,
    expected_gb_per_sec: Option<f64>,
    report: &mut Report,
) -> Result<()> {
    let plan = Plan::new(sweep, rank.smallest_group_size()?)?;
    let hosts = rank.world.hosts();
    plan.fits(hosts.iter().filter(|host| **host == hosts[rank.world.rank() as usize]).count())?;
    if plan.strategy.is_some() {
        rank.group().set_strategy(sweep.collective.operation, plan.strategy)?;
    }
    if let (Some(cause), 0) = (&rank.memory.lack_of_gpu, rank.world.rank()) {
        say(&format!("warning: the buffers are in host memory, as there is no GPU: {cause}"));
    }
    report.begin(&Setup::new(sweep, &plan.sizes, rank.roll_call()?));
    let mut output = Output {
        report,
        summary: Summary::new(sweep, expected_gb_per_sec),
        algorithm: None,
        rows: 0,
        rows_planned: plan.rows().saturating_mul(sweep.options.timing.cycles),
    };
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
        if measure_type(rank, sweep, &plan, &mut output)?.is_break() {
            break;
        }
    }
    let Output { report, summary, .. } = output;
    report.summary(&summary);
    let wrong = summary.wrong_elements();
    ensure!(wrong == 0, "{wrong} elements of the results were wrong");
    ensure!(
        rank.world.rank() != 0 || summary.is_fast_enough() != Some(false),
        "the mean bus bandwidth is under nine tenths of NCCL_TESTS_MIN_BW; `fishplate matrix` \
         looks for a slow link"
    );
    Ok(())
}

fn measure_type<P: Performer, T: Number>(
    rank: &Rank,
    sweep: &Sweep,
    plan: &Plan,
    output: &mut Output,
) -> Result<ControlFlow<()>> {
    let longest = plan.sizes.last().map_or(0, |bytes| bytes / size_of::<T>());
    let mut bench = Bench::<T>::new(rank, &sweep.options, longest.max(1))?;
    measure_rows(rank, sweep, plan, output, &mut |call, bytes| {
        bench.measure::<P>(call, bytes / size_of::<T>())
    })
}

fn measure_rows(
    rank: &Rank,
    sweep: &Sweep,
    plan: &Plan,
    output: &mut Output,
    measure: &mut dyn FnMut(&Call, usize) -> Result<Row>,
) -> Result<ControlFlow<()>> {
    let Sweep { collective, ref options, .. } = *sweep;
    let cycles = if options.timing.cycles == 0 { usize::MAX } else { options.timing.cycles };
    for (op, root) in plan.ops.iter().flat_map(|&op| plan.roots.clone().map(move |root| (op, root)))
    {
        let call =
            Call { group: rank.group(), collective, op, root, is_variable: options.variable };
        for &bytes in std::iter::repeat_n(&plan.sizes, cycles).flatten() {
            if output.should_stop(rank)? {
                return Ok(ControlFlow::Break(()));
            }
            output.report.progress(output.rows, output.rows_planned, in_words(bytes as u64));
            output.add(measure(&call, bytes)?);
        }
    }
    Ok(ControlFlow::Continue(()))
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use fishplate::{Domain, Element, Group, Operation, Rendezvous, Settings, UniqueId};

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

    fn measure<P: Performer>(rank: &Rank, line: &str) -> Result<()> {
        let words = ["fishplate"].into_iter().chain(line.split(' '));
        let Command::Sweep(sweep) = Command::parse_from(words) else { unreachable!() };
        measure_all::<P>(rank, &sweep, None, &mut Report::silent(sweep.collective.command))
    }

    fn join(rendezvous: Rendezvous) -> Rank {
        Group::join_on(&Domain::new(Settings::default()).unwrap(), rendezvous).unwrap().into()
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
