//! Runs the cases of the C program in `harness/`. `scripts/test-verbs` runs the ignored ones on Soft-RoCE.

#[path = "../../../tests/common/artifacts.rs"]
mod artifacts;
#[cfg(feature = "cuda")]
#[path = "../../../tests/cuda/mod.rs"]
mod stand_in;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use artifacts::{Artifacts, output_of};

const PLUGIN: &str = "libnccl-net-fishplate.so";

/// The harness, and the plugin as `make install` lays it out. A guest can only read what its host has built.
static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("nccl");
    if std::env::var_os("SOFT_ROCE_GUEST").is_none() {
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir_all(folder.join("fishplate")).unwrap();
        symlink(Artifacts::build().library("libnccl_net_fishplate.so"), folder.join(PLUGIN))
            .unwrap();
        symlink(Path::new("..").join(PLUGIN), folder.join("fishplate/libnccl-net.so")).unwrap();
        let compile = r#"cc -D_GNU_SOURCE -g -O1 -pthread -Wall -Wextra -Werror tests/harness/*.c -ldl -o "$0""#;
        let mut shell = Command::new("sh");
        output_of(
            shell
                .args(["-c", compile])
                .arg(folder.join("harness"))
                .current_dir(env!("CARGO_MANIFEST_DIR")),
        );
    }
    folder
});

fn harness(case: &str, rails: &str) -> Command {
    let mut command = Command::new(FOLDER.join("harness"));
    command
        .arg(FOLDER.join(PLUGIN))
        .arg(case)
        .env("FISHPLATE_RAILS", rails)
        .env_remove("FISHPLATE_LOG");
    command
}

fn run(case: &str, rails: &str) {
    output_of(&mut harness(case, rails));
}

/// The guests cannot compile, so `scripts/test-verbs` runs this first.
#[test]
fn everything_builds_and_only_the_tables_are_exported() {
    #[cfg(feature = "cuda")]
    stand_in::folder();
    let symbols =
        output_of(Command::new("nm").args(["-D", "--defined-only"]).arg(FOLDER.join(PLUGIN)));
    let names = Vec::from_iter(symbols.lines().filter_map(|line| line.split(' ').next_back()));
    assert_eq!(names, [10, 11, 12, 9].map(|version| format!("ncclNetPlugin_v{version}")));
}

#[test]
fn every_version_carries_messages_groups_and_empty_transfers() {
    run("traffic", "tcp:lo");
    run("traffic", "shm");
}

#[test]
fn communicators_connect_register_and_transfer_on_threads_of_their_own() {
    run("threads", "tcp:lo,tcp:lo");
}

#[test]
fn mistakes_and_a_dead_peer_give_errors_that_are_logged() {
    run("mistakes", "tcp:lo");
}

#[test]
fn nothing_touches_memory_that_was_deregistered_with_requests_open() {
    run("abort", "tcp:lo");
}

#[test]
fn a_late_peer_causes_no_timeout() {
    run("idle", "tcp:lo");
}

#[test]
fn unloading_leaves_nothing_running_and_the_default_name_finds_the_plugin() {
    run("reload", "tcp:lo");
}

/// The harness makes two network namespaces for this.
#[test]
fn each_link_goes_down_unnoticed_and_no_byte_lands_twice() {
    run("outage", "");
}

#[test]
#[cfg(feature = "cuda")]
fn gpu_memory_is_not_claimed_on_tcp() {
    output_of(harness("no-gpu", "tcp:lo").envs(stand_in::variables()));
}

#[cfg(all(feature = "verbs", feature = "cuda"))]
fn with_gpudirect(case: &str, rails: &str) -> Command {
    let mut command = harness(case, rails);
    command.envs(stand_in::gpudirect_variables());
    command
}

#[cfg(all(feature = "verbs", feature = "cuda"))]
mod rdma {
    use super::*;

    #[test]
    #[ignore = "needs Soft-RoCE"]
    fn every_version_carries_messages() {
        run("rdma", "");
    }

    #[test]
    #[ignore = "needs Soft-RoCE"]
    fn gpu_memory_is_not_claimed_on_a_card_that_cannot_register_it() {
        output_of(harness("no-gpu", "").envs(stand_in::variables()));
    }

    #[test]
    #[ignore = "needs Soft-RoCE"]
    fn gpu_memory_moves_without_a_copy() {
        output_of(&mut with_gpudirect("gpu", ""));
    }
}

#[cfg(all(feature = "verbs", feature = "cuda"))]
mod two_guests {
    use super::*;

    #[test]
    #[ignore = "needs two hosts with Soft-RoCE"]
    fn an_rdma_link_goes_down_unnoticed() {
        run("outage", "verbs");
    }

    #[test]
    #[ignore = "needs two hosts with Soft-RoCE"]
    fn gpu_memory_moves_to_tcp_and_back() {
        output_of(&mut with_gpudirect("gpu-outage", "verbs:rxe1,tcp:rail0"));
    }
}
