//! A job in a container, and in a program that uses signals.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use fishplate::{Domain, ErrorKind, FastPath, Group, Op, Settings, Survey};

use super::{check_all_have, export};
use crate::common::data::{MIB, Memory, assert_pattern};
use crate::common::errors::assert_names;
use crate::common::{Job, Rail, Rank, own_log, seccomp};

fn work(rank: &Rank) {
    let group = Group::join().unwrap();
    check_all_have(&group, 0);
    for memory in Memory::ALL {
        let data = memory.pattern(group.domain(), MIB, rank.number.into());
        let (send, mut buffer) =
            (group.start_send(data, rank.next(), 0), memory.buffer(group.domain(), MIB));
        group.recv(&mut buffer, rank.previous(), 0).unwrap();
        assert_pattern(&buffer, rank.previous().into());
        send.wait().0.unwrap();
    }
    // The others fall asleep meanwhile.
    std::thread::sleep(Duration::from_millis(10) * rank.number);
    let mut ones = vec![1u32; 50_000];
    group.allreduce(&mut ones, Op::Sum).unwrap();
    assert!(ones.iter().all(|sum| *sum == rank.size));
}

/// The handler does not restart calls, and its signal comes to the calling thread thousands of times a second.
#[test]
fn signals_interrupt_nothing() {
    static SIGNALS: AtomicU64 = AtomicU64::new(0);
    extern "C" fn count(_: i32) {
        SIGNALS.fetch_add(1, Relaxed);
    }
    for rail in [Rail::Shm, Rail::Tcp, Rail::TcpWithoutUring] {
        Job::new(rail, 4).run(|rank| {
            // SAFETY: the handler only counts, and zeros are no flags and an empty mask.
            let target = unsafe {
                let action = libc::sigaction {
                    sa_sigaction: count as *const () as usize,
                    ..std::mem::zeroed()
                };
                libc::sigaction(libc::SIGUSR1, &action, std::ptr::null_mut());
                libc::pthread_self()
            };
            let is_done = AtomicBool::new(false);
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    while !is_done.load(Relaxed) {
                        // SAFETY: the thread outlives this scope.
                        unsafe { libc::pthread_kill(target, libc::SIGUSR1) };
                        std::thread::sleep(Duration::from_micros(200));
                    }
                });
                crate::common::sleep_until(|| SIGNALS.load(Relaxed) > 0);
                std::thread::sleep(Duration::from_millis(if rank.number == 0 { 50 } else { 0 }));
                work(rank);
                is_done.store(true, Relaxed);
            });
        });
    }
}

/// An unknown user with 64 KiB of locked memory, to whom seccomp forbids what Docker's profile does.
#[test]
fn a_containers_defaults_work_and_are_reported() {
    let command = ["prlimit", "--memlock=65536", "unshare", "--user", "--map-user=65534"];
    for rails in ["", "tcp:lo"] {
        let job = Job::new(Rail::Chosen, 3).wrapped_in(&command).env("FISHPLATE_RAILS", rails);
        job.env("FISHPLATE_LOG", "info").run(|rank| {
            seccomp::forbid_io_uring(libc::EPERM);
            seccomp::forbid(libc::SYS_userfaultfd..=libc::SYS_userfaultfd, libc::EPERM);
            work(rank);
            let log = own_log();
            let expected = if rails.is_empty() { "not using verbs" } else { "no io_uring" };
            assert!(log.contains(expected), "{log}");
            let paths = Survey::new(&Settings::from_env().unwrap()).unwrap().fast_paths;
            let assert_off = |name: &str, word: &str| {
                let FastPath { hindrance, .. } =
                    paths.iter().find(|path| path.name == name).unwrap();
                let text = hindrance.as_ref().map(|it| format!("{}; {}", it.cause, it.cure));
                assert!(text.as_ref().is_some_and(|text| text.contains(word)), "{name}: {text:?}");
            };
            assert_off("io_uring", "seccomp");
            if cfg!(feature = "verbs") {
                assert_off("userfaultfd", "seccomp");
                assert_off("locked memory", "65536");
            }
        });
    }
}

#[test]
fn a_bad_setting_is_named() {
    Job::new(Rail::Chosen, 1).run(|_| {
        for (setting, words) in [
            ("FISHPLATE_TIMEOUT=5s", &["FISHPLATE_TIMEOUT=\"5s\"", "seconds"][..]),
            ("FISHPLATE_TIMOUT=5", &["FISHPLATE_TIMOUT", "nearest is FISHPLATE_TIMEOUT"]),
            ("FISHPLATE_RAILS=udp", &["FISHPLATE_RAILS", "udp"]),
            ("FISHPLATE_RAILS=tcp:nothing0", &["nothing0", "\"lo\""]),
        ] {
            export(setting);
            assert_names(&Domain::from_env().err().unwrap(), ErrorKind::InvalidArgument, words);
            export(setting.split_inclusive('=').next().unwrap());
        }
        export("FISHPLATE_RAILS=shm,verbs:nothing0");
        assert!(Domain::from_env().is_err());
        export("FISHPLATE_RAILS= FISHPLATE_HOME=/opt FISHPLATE_ROOT_SERVICE_PORT=80");
        Domain::from_env().unwrap();
    });
}
