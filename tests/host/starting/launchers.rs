//! Ranks in the environments that real launchers were seen to make. `scripts/test_launchers.py` runs those.

use std::net::TcpListener;
use std::time::Duration;

use fishplate::{ErrorKind, Group, Rendezvous, Settings};

use super::addresses::Hosts;
use super::{check_all_have, domain_with_timeout, export, failure_of};
use crate::common::errors::assert_names;
use crate::common::namespaces::Namespaces;
use crate::common::{Job, Rail};

const TORCHRUN: &str = "RANK={rank} WORLD_SIZE={size} LOCAL_RANK={local} LOCAL_WORLD_SIZE={locals} \
    MASTER_ADDR=node0 MASTER_PORT=2950{job} TORCHELASTIC_RUN_ID=none TORCHELASTIC_RESTART_COUNT={rank}";
const OPEN_MPI_5: &str = "OMPI_COMM_WORLD_RANK={rank} OMPI_COMM_WORLD_SIZE={size} \
    OMPI_COMM_WORLD_LOCAL_RANK={local} OMPI_COMM_WORLD_LOCAL_SIZE={locals} PMIX_RANK={rank} \
    PMIX_NAMESPACE=prterun-node-2002{job}@1";
const INTEL_MPI: &str = "PMI_RANK={rank} PMI_SIZE={size} MPI_LOCALRANKID={local} MPI_LOCALNRANKS={locals} \
    I_MPI_HYDRA_UUID=474e0000-723b-4256-1264-06000d87d12{job}";
/// Two steps of one allocation, with `--mpi=pmi2`.
const SRUN: &str = "SLURM_PROCID={rank} SLURM_STEP_NUM_TASKS={size} SLURM_LOCALID={local} SLURM_JOB_ID=7 \
    SLURM_STEP_ID={job} SLURM_STEP_NUM_NODES={hosts} SLURM_STEP_NODELIST=node[0-1] PMI_RANK={rank} \
    PMI_SIZE={size}";
const BATCH_SCRIPT: &str = "SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_LOCALID=0 SLURM_JOB_ID=7";
/// What a launcher inherits when Slurm starts its daemons, one for each host.
const OUTER_STEP: &str = "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 SLURM_LOCALID=0 SLURM_JOB_ID=7 \
    SLURM_STEP_ID=0 SLURM_STEP_NUM_NODES=1";

/// Replaces the harness's variables with a launcher's. Ranks are dealt out to the hosts in turn.
fn enter(recorded: &str, job: u32, rank: u32, size: u32, hosts: u32) {
    export("FISHPLATE_RANK= FISHPLATE_SIZE= FISHPLATE_ROOT= XDG_CONFIG_HOME=/run/config");
    let numbers = [
        ("{job}", job),
        ("{rank}", rank),
        ("{size}", size),
        ("{local}", rank / hosts),
        ("{locals}", size / hosts),
        ("{hosts}", hosts),
    ];
    export(
        &numbers.iter().fold(recorded.to_owned(), |text, (name, number)| {
            text.replace(name, &number.to_string())
        }),
    );
}

/// Two jobs with one secret. Rank 0 of the first and rank 1 of the second come early, and must not pair up.
fn check_two_jobs(job: Job, recorded: &str, hosts: u32) {
    job.run(|process| {
        let (job, rank) = (process.number / 2, process.number % 2);
        export(OUTER_STEP);
        enter(recorded, job, rank, 2, hosts);
        process.meet();
        if job != rank {
            std::thread::sleep(Duration::from_millis(100));
        }
        assert_eq!(Settings::from_env().unwrap().local_rank, Some(rank / hosts));
        for _ in 0..2 {
            let group = Group::join().unwrap();
            assert_eq!((group.rank(), group.size()), (rank, 2));
            check_all_have(&group, job);
        }
    });
}

#[test]
fn two_jobs_on_one_host_stay_apart() {
    let host = Namespaces::new("true");
    for recorded in [TORCHRUN, OPEN_MPI_5, INTEL_MPI, SRUN] {
        check_two_jobs(host.enclose(Job::new(Rail::Chosen, 4)), recorded, 1);
    }
}

#[test]
fn two_jobs_on_two_hosts_stay_apart() {
    let hosts = Hosts::plain();
    for recorded in [TORCHRUN, OPEN_MPI_5, INTEL_MPI, SRUN] {
        check_two_jobs(hosts.job(4), recorded, 2);
    }
}

/// The ports on which this network namespace listens, as the kernel prints their addresses.
fn listeners() -> Vec<(String, u16)> {
    let tables =
        ["tcp", "tcp6"].map(|name| std::fs::read_to_string(format!("/proc/net/{name}")).unwrap());
    let rows = tables
        .iter()
        .flat_map(|table| table.lines())
        .map(|row| Vec::from_iter(row.split_whitespace()));
    let places = rows.filter(|row| row[3] == "0A").filter_map(|row| row[1].split_once(':'));
    places.map(|(ip, port)| (ip.to_owned(), u16::from_str_radix(port, 16).unwrap())).collect()
}

/// Rank 0 first joins alone, to show which port it likes best. A program that never answers then takes that.
#[test]
fn a_job_on_one_host_stays_on_loopback_and_passes_a_taken_port() {
    let host = Namespaces::new("true");
    host.enclose(Job::new(Rail::Chosen, 2)).run(|rank| {
        enter(TORCHRUN, 0, rank.number, 2, 1);
        let _stranger = (rank.number == 0).then(|| {
            let joining = Group::start_join(&rank.domain(), Rendezvous::from_env().unwrap());
            crate::common::sleep_until(|| listeners().len() == 2);
            let open = listeners();
            assert!(open.iter().all(|(ip, _)| ip == "0100007F"), "{open:?}");
            drop(joining);
            TcpListener::bind(("127.0.0.1", open.iter().map(|(_, port)| *port).min().unwrap()))
                .unwrap()
        });
        rank.meet();
        check_all_have(&Group::join().unwrap(), 0);
    });
}

#[test]
fn a_second_rank_0_of_one_job_is_refused() {
    Namespaces::new("true").enclose(Job::new(Rail::Chosen, 1)).run(|rank| {
        enter(TORCHRUN, 0, 0, 2, 1);
        let _first = Group::start_join(&rank.domain(), Rendezvous::from_env().unwrap());
        crate::common::sleep_until(|| listeners().len() == 2);
        let error = Group::join().err().unwrap();
        assert_names(&error, ErrorKind::InvalidArgument, &["rank 0", "already running"]);
    });
}

#[test]
fn the_error_says_what_to_set() {
    let host = Namespaces::new("mount -t tmpfs tmpfs /run");
    let job = || host.enclose(Job::new(Rail::Chosen, 1));
    for (recorded, words) in [
        ("", &["FISHPLATE_RANK", "fishplate run"][..]),
        (BATCH_SCRIPT, &["FISHPLATE_RANK", "with srun"]),
        ("PMI_RANK=1 PMI_SIZE=2", &["PMI_RANK", "FISHPLATE_ROOT=HOST:PORT"]),
        ("RANK=1 WORLD_SIZE=2", &["FISHPLATE_ROOT=HOST:PORT"]),
        ("FISHPLATE_RANK=1", &["FISHPLATE_SIZE"]),
        ("OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=1", &["OMPI_COMM_WORLD_RANK", "no rank 2"]),
        ("FISHPLATE_RANK=1 FISHPLATE_SIZE=2 FISHPLATE_ROOT=node0", &["FISHPLATE_ROOT=\"node0\""]),
        ("FISHPLATE_RANK=1 FISHPLATE_SIZE=2 FISHPLATE_ROOT=/run", &["FISHPLATE_JOB"]),
        ("FISHPLATE_RNAK=1", &["FISHPLATE_RNAK", "nearest is FISHPLATE_RANK"]),
    ] {
        job().run(|_| {
            enter(recorded, 0, 0, 1, 1);
            assert_names(&Group::join().err().unwrap(), ErrorKind::InvalidArgument, words);
        });
    }
    // The hosts share no folder, so neither rank hears of the other.
    for rank in 0..2 {
        job().run(|_| {
            enter(OPEN_MPI_5, 0, rank, 2, 2);
            let error = failure_of(&domain_with_timeout(1), Rendezvous::from_env().unwrap());
            assert_names(
                &error,
                ErrorKind::TimedOut,
                &["/run/config/fishplate", "-x FISHPLATE_ROOT="],
            );
        });
    }
}

#[test]
fn a_given_root_beats_the_launchers() {
    let hosts = Hosts::plain();
    hosts.job(2).run(|rank| {
        enter(&TORCHRUN.replace("node0", "nowhere"), 0, rank.number, 2, 2);
        export("FISHPLATE_ROOT=node0:7000");
        check_all_have(&Group::join().unwrap(), 0);
    });
}
