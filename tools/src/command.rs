//! The subcommands.

use std::process::ExitCode;

use clap::Parser;

use crate::{completions, doctor, launch, matrix, pair, plot, status, sweep, tracker};

const EXAMPLES: &str = "\
Examples:
  fishplate doctor                                   what this host offers
  fishplate run -n 4 -- ./program                    four ranks of a program
  fishplate allreduce --local 4 -b 8 -e 64M -f 4     a collective, as nccl-tests does it
  fishplate write-bw node1 -a                        a link, with `fishplate write-bw` on node1
  srun -N 16 fishplate matrix                        all links, to find the slow one

`fishplate help COMMAND` has each command's flags and examples.";

const RUN_EXAMPLES: &str = "\
Examples:
  fishplate run -n 4 -- ./train --epochs 3
  fishplate run -n 8 --bind none -- python3 train.py
  fishplate run -n 4 --restarts 3 -- ./kmeans";

const TRACKER_EXAMPLES: &str = "\
Examples:
  fishplate tracker node0:29400
  FISHPLATE_RECOVER=1 FISHPLATE_ROOT=node0:29400 ./kmeans      each rank, with its number and the size";

const STATUS_EXAMPLES: &str = "\
Examples:
  fishplate status
  ssh node7 fishplate status --json";

const DOCTOR_EXAMPLES: &str = "\
Examples:
  fishplate doctor
  FISHPLATE_RAILS=verbs:mlx5_0:gid=3 fishplate doctor     would this setting work?
  srun -N 1 fishplate doctor --json                       with a job's limits";

/// Launches and measures jobs that communicate through fishplate.
#[derive(Parser)]
#[command(name = "fishplate", bin_name = "fishplate", version, after_help = EXAMPLES)]
#[allow(clippy::large_enum_variant, reason = "a process makes one")]
pub enum Command {
    /// Start the ranks of a job on this host
    ///
    /// Each rank finds its place in FISHPLATE_RANK, FISHPLATE_LOCAL_RANK, FISHPLATE_SIZE,
    /// FISHPLATE_ROOT, FISHPLATE_SECRET and FISHPLATE_JOB. Rank 0 gets standard input. The signals
    /// INT, TERM, HUP, QUIT, USR1 and USR2 are passed on.
    ///
    /// When a rank fails, the others have 2 seconds to end before SIGTERM, and 2 more before
    /// SIGKILL. The exit status is that of the first failure: 128 plus the number for a signal, 127
    /// if CMD was not found, 126 if it could not be started. Whatever the ranks started ends with
    /// the job.
    ///
    /// With --restarts, ranks also get FISHPLATE_RECOVER and FISHPLATE_ATTEMPT. One that fails is
    /// started again, and goes on from the job's last checkpoint while the others wait.
    #[command(after_help = RUN_EXAMPLES)]
    Run(launch::Job),

    /// Be the root of a job whose dead ranks Slurm, Kubernetes or a script starts again
    ///
    /// It needs the ranks' FISHPLATE_SECRET and FISHPLATE_JOB, and they need FISHPLATE_RECOVER=1. What
    /// they print through it goes to standard output. It ends with the job: with status 0 if all
    /// ranks have left, and with 1 and the reason if the job cannot recover.
    #[command(after_help = TRACKER_EXAMPLES)]
    Tracker(tracker::Options),

    /// Show what each rank of a running job is doing, and what it waits for
    ///
    /// This finds your own jobs that have a rank on this host, or in this container, and shows their
    /// ranks on all hosts. It works while a job is stuck, and does not disturb it. A rank that has
    /// been stopped shows as not answering, after a few seconds.
    #[command(after_help = STATUS_EXAMPLES)]
    Status(status::Options),

    /// Show what this host offers, and try each rail
    ///
    /// It lists the rails, interfaces, RDMA ports, GIDs and GPUs, and says of each fast path that is
    /// off why, and how to turn it on. Run it as the job would run: in its container, with its
    /// limits and its FISHPLATE_* settings. The exit status is 1 if a setting is wrong or a rail
    /// fails its test. Nothing is sent to another host.
    #[command(after_help = DOCTOR_EXAMPLES)]
    Doctor(doctor::Options),

    /// Measure all pairs of hosts on each rail, and name the slow link or host
    ///
    /// Start it as a job with a rank on each host, under any launcher. It measures latency and the
    /// bandwidth each way, on every RDMA port and interface alone, and draws heat maps. A pair that
    /// stands out is measured again while the others rest. The exit status is 1 if a link or a host
    /// is slow or fails.
    #[command(after_help = matrix::EXAMPLES)]
    Matrix(matrix::Options),

    #[command(flatten)]
    Pair(pair::Command),

    #[command(flatten)]
    Sweep(sweep::Sweep),

    /// Draw benchmarks' JSON reports as an SVG of latency and bandwidth against size
    #[command(after_help = plot::EXAMPLES)]
    Plot(plot::Options),

    /// Print the script that makes a shell complete these commands and their flags
    #[command(after_help = completions::EXAMPLES)]
    Completions(completions::Options),

    #[command(name = launch::SUPERVISOR_SUBCOMMAND, hide = true)]
    Supervise(launch::Assignment),
}

pub fn run(command: Command) -> ExitCode {
    match command {
        Command::Run(job) => launch::run(&job),
        Command::Tracker(options) => tracker::run(&options),
        Command::Status(options) => status::run(&options),
        Command::Doctor(options) => doctor::run(&options),
        Command::Matrix(options) => matrix::run(&options),
        Command::Plot(options) => plot::run(&options),
        Command::Completions(options) => completions::run(&options),
        Command::Pair(command) => pair::run(&command),
        Command::Sweep(sweep) => sweep::run(&sweep),
        Command::Supervise(assignment) => launch::supervise(&assignment),
    }
}
