//! Compiles the C programs in `programs/` against the header and the shared library, and runs them as real
//! processes, on the default rails and on TCP alone.
//!
//! `FISHPLATE_TEST_CFLAGS` is added to the compilers' flags, and `FISHPLATE_TEST_WRAPPER` is put before each rank.

#[path = "../../../tests/common/artifacts.rs"]
mod artifacts;
#[path = "../../../tests/cuda/mod.rs"]
mod cuda;
mod installed;
mod surface;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use artifacts::{Artifacts, output_of};

struct Built {
    library_folder: PathBuf,
    launcher: PathBuf,
}

static BUILT: LazyLock<Built> = LazyLock::new(|| {
    let artifacts = Artifacts::build();
    Built {
        library_folder: artifacts.library("libfishplate.so").parent().unwrap().into(),
        launcher: artifacts.program("fishplate"),
    }
});

fn in_package(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Programs can include it.
fn scratch_file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(name)
}

fn words_of(variable: &str) -> Vec<String> {
    std::env::var(variable).unwrap_or_default().split_whitespace().map(str::to_owned).collect()
}

fn compile(name: &str) -> PathBuf {
    let program = scratch_file(&format!("c-api-{name}"));
    output_of(
        Command::new("cc")
            .args([
                "-std=c11",
                "-D_GNU_SOURCE",
                "-g",
                "-O1",
                "-pthread",
                "-Wall",
                "-Wextra",
                "-Werror",
            ])
            .args(words_of("FISHPLATE_TEST_CFLAGS"))
            .args(["-I", env!("CARGO_TARGET_TMPDIR"), "-I"])
            .arg(in_package("include"))
            .arg(in_package(&format!("tests/programs/{name}.c")))
            .arg("-L")
            .arg(&BUILT.library_folder)
            .args(["-lfishplate", "-o"])
            .arg(&program),
    );
    program
}

fn run(name: &str, rank_counts: &[u32]) {
    launch(name, &[], rank_counts, None);
}

/// `driver` is a folder with a CUDA driver.
fn launch(name: &str, flags: &[&str], rank_counts: &[u32], driver: Option<&Path>) {
    let program = compile(name);
    let folders = std::env::join_paths([&*BUILT.library_folder].into_iter().chain(driver)).unwrap();
    for ranks in rank_counts {
        for rails in ["", "tcp:lo"] {
            output_of(
                Command::new(&BUILT.launcher)
                    .args(["run", "-n", &ranks.to_string()])
                    .args(flags)
                    .arg("--")
                    .args(words_of("FISHPLATE_TEST_WRAPPER"))
                    .arg(&program)
                    .env("LD_LIBRARY_PATH", &folders)
                    .env("FISHPLATE_RAILS", rails)
                    .env("FISHPLATE_TIMEOUT", "60"),
            );
        }
    }
}

#[cfg(feature = "cuda")]
#[test]
fn views_take_gpu_buffers_in_every_call() {
    launch("gpu", &[], &[3], (!cuda::is_real()).then(cuda::folder));
}

#[test]
fn ranks_exchange_messages_and_reduce() {
    run("group", &[1, 2, 3]);
}

#[test]
fn bad_arguments_are_errors_that_leave_the_group_usable() {
    run("arguments", &[2]);
}

#[test]
fn requests_end_once_by_callback_deadline_cancel_or_abort() {
    run("requests", &[2]);
}

#[test]
fn an_allreduce_runs_from_the_programs_own_epoll_loop() {
    run("event_loop", &[2, 3]);
}

#[test]
fn a_host_takes_the_log_reads_reports_and_lends_blocks() {
    run("host", &[2]);
}

#[test]
fn a_report_shows_which_rank_waits_for_which() {
    let mut alone = Command::new("unshare");
    alone.args(["--map-root-user", "--net", "sh", "-ec", r#"ip link set lo up; exec "$@""#, "-"]);
    alone.arg(&BUILT.launcher).args(["run", "-n", "2", "--"]).arg(compile("activity"));
    output_of(alone.env("LD_LIBRARY_PATH", &BUILT.library_folder));
}

#[test]
fn groups_form_by_id_and_at_a_root() {
    run("join", &[3]);
}

#[test]
fn comms_work_without_a_group() {
    run("comms", &[3]);
}

#[test]
fn ranks_read_and_write_regions_and_count_it() {
    run("one_sided", &[2, 3]);
}

#[test]
fn things_can_end_in_any_order_with_requests_pending() {
    run("teardown", &[2]);
}

#[test]
fn sending_to_a_killed_peer_is_an_error_and_raises_no_signal() {
    run("killed_peer", &[1]);
}

#[test]
fn every_collective_gives_the_right_result_in_every_form() {
    run("collectives", &[1, 2, 3, 5]);
}

#[test]
fn collectives_refuse_bad_arguments_and_survive_overlaps() {
    run("collective_arguments", &[3]);
}

#[test]
fn users_reducers_combine_structs_and_can_fail() {
    run("reducers", &[1, 2, 5]);
}

#[test]
fn subgroups_and_their_parents_end_in_either_order() {
    run("split", &[1, 2, 5]);
}

#[test]
fn algorithms_are_chosen_by_name_and_plans_can_be_read() {
    run("algorithms", &[3]);
}

#[test]
fn serialised_objects_are_merged_or_refused_on_all_ranks() {
    run("objects", &[1, 2, 5]);
}

#[test]
fn threads_share_cliques_until_the_last_releases_them() {
    run("cliques", &[2]);
}

#[test]
fn killed_ranks_come_back_from_a_checkpoint() {
    launch("recovery", &["--restarts=2"], &[3], None);
    run("recovery", &[2]);
}

#[test]
fn survivors_shrink_and_leave_a_named_rank_out() {
    run("shrink", &[3, 5]);
}
