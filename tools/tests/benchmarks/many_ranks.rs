//! 256 ranks under `fishplate run`, within the memory budget and 1,024 descriptors each.

use std::process::{Command, Stdio};

use fishplate::{Group, Op};

use crate::support::*;

const RANKS: usize = 256;
const MIB: usize = 1 << 20;

/// Starts this test again as every rank. With `is_full_mesh`, each talks to all others.
fn check(rails: &str, is_full_mesh: bool) {
    if std::env::var_os("FISHPLATE_RANK").is_some() {
        return act(is_full_mesh);
    }
    let mut command = Command::new("prlimit");
    command
        .args(["--nofile=1024", FISHPLATE, "run", "-n", &RANKS.to_string(), "--"])
        .arg(std::env::current_exe().unwrap())
        .args([
            std::thread::current().name().unwrap(),
            "--exact",
            "--include-ignored",
            "--nocapture",
        ])
        .envs([("FISHPLATE_RAILS", rails), ("FISHPLATE_TIMEOUT", "600"), ("RUST_BACKTRACE", "0")]);
    let ended = finish(command.stdout(Stdio::piped()).stderr(Stdio::piped()));
    assert_eq!(ended.status, Some(0), "{}", ended.stderr);
    assert_eq!(ended.stdout.matches("within the budget").count(), RANKS);
    print!("{}", ended.stderr);
}

fn act(is_full_mesh: bool) {
    let group = Group::join().unwrap();
    let rank = group.rank();
    group.barrier().unwrap();
    let mut numbers = vec![rank; RANKS];
    group.allgather(&mut numbers).unwrap();
    assert_eq!(numbers, Vec::from_iter(0..RANKS as u32));
    group.allreduce(&mut numbers, Op::Sum).unwrap();
    group.broadcast(&mut numbers, 200).unwrap();
    assert_eq!(numbers, Vec::from_iter((0..RANKS as u32).map(|it| it * RANKS as u32)));
    if is_full_mesh {
        let sends = Vec::from_iter((0..RANKS as u32).map(|to| group.start_send(vec![rank], to, 0)));
        for from in 0..RANKS as u32 {
            let mut number = [0];
            group.recv(&mut number, from, 0).unwrap();
            assert_eq!(number, [from]);
        }
        sends.into_iter().for_each(|send| send.wait().0.unwrap());
        let mut ones = vec![1u32; MIB / 4];
        group.allreduce(&mut ones, Op::Sum).unwrap();
        assert!(ones.iter().all(|sum| *sum == RANKS as u32));
    }
    let peers = (0..RANKS as u32).filter(|peer| group.rail_to(*peer).is_some()).count();
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let bytes = peak.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10;
    let mut most = [peers, bytes / MIB, std::fs::read_dir("/proc/self/fd").unwrap().count()]
        .map(|it| it as u32);
    assert!(bytes <= (32 + peers) * MIB, "{bytes} bytes with {peers} peers");
    group.allreduce(&mut most, Op::Max).unwrap();
    if rank == 0 {
        eprintln!("the most peers, MiB and descriptors of any rank: {most:?}");
    }
    println!("within the budget");
}

#[test]
fn on_shared_memory() {
    check("shm", false);
}

#[test]
fn on_tcp() {
    check("tcp:lo", false);
}

#[test]
#[ignore = "it makes 32,640 connections"]
fn soak_all_pairs_on_shared_memory() {
    check("shm", true);
}

#[test]
#[ignore = "it makes 32,640 connections"]
fn soak_all_pairs_on_tcp() {
    check("tcp:lo", true);
}
