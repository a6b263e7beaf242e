//! What depends on the environment, or could disturb a process. Each test runs again in a child, which has
//! its variables and makes the checks.

use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::process::{Command, Stdio};
use std::{env, fs, thread};

use rustix::thread::sched_getaffinity;

use super::server::{self, SERVER, threads};
use crate::topology::{CardKind, Placement, hwloc, local_rank_from_env};
use crate::{ErrorKind, Settings, share_cores};

const CASE: &str = "FISHPLATE_TEST_CASE";

/// Runs `check` in a child that has only `variables`, and returns its standard error. A test that calls this
/// several times gives each call other variables.
fn in_child(
    variables: &[(&str, &str)],
    description: Option<&str>,
    check: impl FnOnce(),
) -> Option<String> {
    let case = format!("{variables:?}");
    if let Ok(wanted) = env::var(CASE) {
        if wanted == case {
            check();
            println!("checked");
        }
        return None;
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", thread::current().name().unwrap(), "--nocapture"]).stdin(Stdio::null());
    child.env_clear().envs(env::vars_os().filter(|(name, _)| name == "LD_LIBRARY_PATH"));
    child.envs(variables.iter().copied()).env(CASE, case);
    let file = rustix::fs::memfd_create("topology", rustix::fs::MemfdFlags::CLOEXEC).unwrap();
    let mut file = fs::File::from(file);
    if let Some(xml) = description {
        file.write_all(xml.as_bytes()).unwrap();
        child.env("HWLOC_XMLFILE", format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()));
    }
    let output = child.output().unwrap();
    let (stdout, stderr) =
        (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
    assert!(output.status.success() && stdout.contains("checked"), "{stdout}{stderr}");
    Some(stderr)
}

#[test]
fn the_innermost_launcher_gives_the_local_rank() {
    let nested = [
        ("FISHPLATE_LOCAL_RANK", "0"),
        ("LOCAL_RANK", "1"),
        ("OMPI_COMM_WORLD_LOCAL_RANK", "2"),
        ("MPI_LOCALRANKID", "3"),
        ("SLURM_LOCALID", "4"),
    ];
    let expect = |variables, rank| {
        in_child(variables, None, || assert_eq!(local_rank_from_env().unwrap(), rank))
    };
    for innermost in 0..nested.len() {
        expect(&nested[innermost..], Some(innermost as u32));
    }
    expect(&[("LOCAL_RANK", "-1")], None);
    in_child(&[("FISHPLATE_LOCAL_RANK", "-1")], None, || {
        assert!(local_rank_from_env().unwrap_err().to_string().contains("FISHPLATE_LOCAL_RANK"));
    });
}

#[test]
fn a_description_and_a_list_of_gpus_decide() {
    let gpus = format!("{},{}", server::gpu(0), server::gpu(7));
    in_child(&[("FISHPLATE_GPU", &gpus), ("SLURM_LOCALID", "1")], Some(&SERVER.xml()), || {
        let placement = Placement::of_this_thread(&Settings::from_env().unwrap()).unwrap();
        assert_eq!(placement.to_string(), "GPU 0000:e2:00.0 and local rank 1");
        let cards = placement.choose(CardKind::Rdma, &["mlx5_0", "mlx5_7"]);
        assert_eq!((cards[0].name, cards[0].node, cards[1].is_near), ("mlx5_7", Some(1), false));
        assert_eq!(share_cores(&threads(15..18), 2), [[15, 47], [16, 48]]);
    });
}

#[test]
fn a_second_interface_is_kept_for_failover_and_the_reasons_are_logged() {
    let plan = || {
        let placement = Placement::of_this_thread(&Settings::from_env().unwrap()).unwrap();
        assert_eq!(placement.plan_interfaces(&["ib0", "ib4", "ib7"]).used, 2);
    };
    let variables = [("FISHPLATE_GPU", "e2:00.0"), ("FISHPLATE_LOG", "info")];
    if let Some(stderr) = in_child(&variables, Some(&SERVER.xml()), plan) {
        let line = "for GPU 0000:e2:00.0, using the first 2 of the interfaces ib7 (near: same PCI switch, \
            node 1), ib4 (far: same NUMA node, node 1), ib0 (far: another package, node 0)";
        assert!(stderr.contains(line), "{stderr}");
    }
}

#[test]
#[cfg(feature = "verbs")]
fn far_devices_are_used_if_they_are_named_or_nothing_else_stands_by() {
    for (rails, expected) in [
        ("", &["mlx5_7"][..]),
        ("verbs", &["mlx5_7", "mlx5_4"]),
        ("verbs:mlx5_0,verbs:mlx5_4,verbs:mlx5_7", &["mlx5_0", "mlx5_4", "mlx5_7"]),
    ] {
        in_child(
            &[("FISHPLATE_GPU", "e2:00.0"), ("FISHPLATE_RAILS", rails)],
            Some(&SERVER.xml()),
            || {
                let settings = Settings::from_env().unwrap();
                let placement = Placement::of_this_thread(&settings).unwrap();
                let plan = placement.plan_devices(&["mlx5_0", "mlx5_4", "mlx5_7"], &settings);
                assert_eq!(
                    Vec::from_iter(plan.cards[..plan.used].iter().map(|card| card.name)),
                    expected
                );
            },
        );
    }
}

#[test]
fn a_gpu_that_the_host_lacks_is_an_error() {
    let settings =
        Settings { gpu: Some("ffffffff:ff:1f.7".parse().unwrap()), ..Settings::default() };
    let shows_pci = fs::read_dir("/sys/bus/pci/devices").is_ok_and(|mut all| all.next().is_some());
    in_child(&[], None, || {
        let error = Placement::of_this_thread(&settings).err();
        let shown =
            error.map(|error| (error.kind(), error.to_string().contains("ffffffff:ff:1f.7")));
        assert_eq!(shown, shows_pci.then_some((ErrorKind::InvalidArgument, true)));
    });
}

#[test]
fn virtual_cards_load_no_topology() {
    // A load of this would fail, and be logged.
    let variables =
        [("HWLOC_FSROOT", "/dev/null"), ("HWLOC_COMPONENTS", "stop"), ("FISHPLATE_LOG", "warn")];
    let choose = || {
        let placement = Placement::of_this_thread(&Settings::from_env().unwrap()).unwrap();
        assert!(
            placement.choose(CardKind::Interface, &["lo", "lo"]).iter().all(|card| card.is_near)
        );
        eprintln!("chosen");
        assert!(hwloc::this_machine().is_none());
    };
    if let Some(stderr) = in_child(&variables, None, choose) {
        assert!(stderr.starts_with("chosen") && stderr.contains("hwloc failed"), "{stderr}");
    }
}

#[test]
fn loading_this_host_leaves_the_process_as_it_was() {
    let signals = || {
        let status = fs::read_to_string("/proc/thread-self/status").unwrap();
        let is_wanted =
            |line: &&str| ["SigBlk", "SigIgn", "SigCgt"].iter().any(|it| line.starts_with(it));
        status.lines().filter(is_wanted).collect::<String>()
    };
    in_child(&[], None, || {
        // The C library installs handlers of its own with the first thread.
        thread::spawn(|| {}).join().unwrap();
        let (mut reader, mut writer) = std::io::pipe().unwrap();
        let before = (signals(), sched_getaffinity(None).unwrap());
        let machine = hwloc::this_machine().unwrap();
        assert_eq!((signals(), sched_getaffinity(None).unwrap()), before);
        writer.write_all(b"still open").unwrap();
        assert_eq!(reader.read(&mut [0; 16]).unwrap(), 10);

        let cores = Placement::of_this_thread(&Settings::default()).unwrap().cores;
        assert_eq!(machine.cores_among(&cores).len(), cores.len());
        assert!(std::ptr::eq(machine, hwloc::this_machine().unwrap()));
    });
}

#[test]
fn a_broken_description_is_survived_in_silence() {
    let broken = SERVER.xml().replace("\"Core\"", "\"Kernel\"");
    let load = || {
        assert_eq!(share_cores(&[9000, 9001], 2), [[9000], [9001]]);
        assert!(hwloc::this_machine().is_none());
        eprint!("ours");
    };
    if let Some(stderr) = in_child(&[("HWLOC_XML_VERBOSE", "1")], Some(&broken), load) {
        assert_eq!(stderr, "ours");
    }
}
