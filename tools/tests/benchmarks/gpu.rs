//! Every command with its buffers on a GPU. Each checks its own results.

use std::process::Command;

use crate::support::*;

#[path = "../../../tests/cuda/mod.rs"]
mod cuda;

fn with_gpu(line: &str) -> Command {
    let mut command = fishplate(line);
    command.envs(cuda::variables()).env("STAND_IN_DELAY_US", "20");
    command
}

fn report_of(line: &str) -> serde_json::Value {
    let ended = finish(&mut with_gpu(&format!("{line} --json")));
    assert_eq!((ended.status, ended.stderr.as_str()), (Some(0), ""), "{line}: {ended:?}");
    ended.json()
}

#[test]
fn every_collective_is_checked_on_a_gpu() {
    let plain =
        ["barrier", "allreduce -d half -o all", "reduce", "broadcast", "permute"].map(String::from);
    let split = ["allgather", "reduce-scatter", "alltoall", "gather", "scatter"];
    let lines =
        split.iter().flat_map(|command| [command.to_string(), format!("{command} --variable")]);
    for (line, rail) in lines.chain(plain).zip(["shm", "tcp", "shm"].iter().cycle()) {
        let report = report_of(&format!(
            "{line} --local 3 -b 200 -e 200K -f 1000 -n 1 --rails {rail} --use_cuda=auto"
        ));
        assert_eq!(report["setup"]["buffers"], "cuda");
        assert_eq!(report["setup"]["ranks"][0]["gpu"], 0);
        assert!(!rows(&report).is_empty());
        rows(&report)
            .iter()
            .for_each(|row| assert_eq!(row["out_of_place"]["wrong_elements"], 0, "{row}"));
    }
}

#[test]
fn every_pair_is_checked_on_a_gpu() {
    for command in ["send-lat", "send-bw", "write-lat", "write-bw", "read-lat", "read-bw"] {
        for (rail, size) in [("shm", "1M"), ("tcp", "70K --verify")] {
            let report =
                report_of(&format!("{command} --local -s {size} -n 5 --rails {rail} --use_cuda 0"));
            assert_eq!((report["setup"]["gpu"].as_u64(), rows(&report).len()), (Some(0), 1));
        }
    }
}

#[test]
fn a_gpu_that_is_not_there_is_named() {
    for command in ["send-lat --local", "allreduce --local 2"] {
        let ended = |flags| finish(&mut with_gpu(&format!("{command} {flags}")));
        ended("--use_cuda=999").assert_failed("there is no GPU 999");
        ended("--use_cuda=first").assert_failed("a GPU's number");
        ended("--use_cuda=0 --buffers alloc").assert_failed("cannot be used with");
    }
}

#[test]
fn the_gpus_of_nccl_tests_are_ranks_with_gpu_buffers() {
    for place in ["", "--local 2"] {
        let report = report_of(&format!("allgather {place} -g 2 -e 64K -n 1 -u 3"));
        let ranks = report["setup"]["ranks"].as_array().unwrap();
        assert_eq!(ranks.len(), if place.is_empty() { 2 } else { 4 });
        assert!(ranks.iter().all(|rank| rank["gpu"].is_u64()), "{report}");
        assert_eq!(report["summary"]["wrong_elements"], 0);
    }
    assert_eq!(report_of("allreduce -g 1 -e 8 --buffers malloc")["setup"]["buffers"], "malloc");
}

#[test]
fn doctor_tries_each_rail_with_gpu_memory() {
    let report = finish(with_gpu("doctor --json").env("FISHPLATE_RAILS", "shm,tcp")).json();
    let trials = report["self_test"].as_array().unwrap();
    assert_eq!(trials.iter().filter(|trial| trial["gpu"] == 0).count(), 2, "{report}");
    assert_eq!(report["ok"], true, "{report}");
}
