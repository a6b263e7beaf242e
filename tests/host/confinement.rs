//! Ranks under the limits that containers and batch systems set.

use std::time::Duration;

use fishplate::{Group, Op, Operation};

use crate::common::calls::{Call, Manner};
use crate::common::data::{KIB, MIB, Memory, Random, assert_pattern, pattern};
use crate::common::namespaces::Namespaces;
use crate::common::{Job, Rail, Rank, seccomp};

const SMALL_SHM_MOUNT: &str = "mount -t tmpfs -o size=1m tmpfs /dev/shm";

/// Passes `bytes` round the ring and allreduces as many, in each kind of memory.
fn move_and_check(rank: &Rank, group: &Group, bytes: usize) {
    for memory in Memory::ALL {
        let send = group.start_send(
            memory.pattern(group.domain(), bytes, rank.number.into()),
            rank.next(),
            0,
        );
        let mut buffer = memory.buffer(group.domain(), bytes);
        group.recv(&mut buffer, rank.previous(), 0).unwrap();
        assert_pattern(&buffer, rank.previous().into());
        send.wait().0.unwrap();
        let sum = Call::new(Operation::Allreduce, bytes / 4);
        sum.reducing::<f32, _>(group, Manner::in_place(memory), Op::Sum).check();
    }
}

/// Ranks of one host choose shared memory by themselves.
#[test]
fn the_best_rail_needs_no_setting() {
    Job::new(Rail::Chosen, 2).run(|rank| {
        let group = rank.join();
        Rail::Shm.assert_is(group.rail_to(rank.next()));
        move_and_check(rank, &group, MIB);
    });
}

/// Eight ranks move far more through shared memory than /dev/shm could hold.
#[test]
fn eight_ranks_work_with_a_1_mib_shm_mount() {
    let namespaces = Namespaces::new(SMALL_SHM_MOUNT);
    namespaces.enclose(Job::new(Rail::Shm, 8)).run(|rank| {
        let mount = rustix::fs::statvfs("/dev/shm").unwrap();
        assert_eq!(mount.f_blocks * mount.f_frsize, MIB as u64);
        move_and_check(rank, &rank.join(), 8 * MIB);
    });
}

/// Each rank is alone in a namespace of one kind. Whatever rail is chosen is reported, and carries the data.
fn check_apart(kind: &str, options: &[&str]) {
    let command = [&["unshare", "--user", "--map-root-user"], options].concat();
    Job::new(Rail::Chosen, 3).wrapped_in(&command).run(|rank| {
        let own = std::fs::read_link(format!("/proc/self/ns/{kind}")).unwrap();
        let own = own.as_os_str().as_encoded_bytes();
        rank.board.post(rank.number as usize, own);
        assert_ne!(rank.board.read(rank.next() as usize), own);
        move_and_check(rank, &rank.join(), 16 * MIB);
    });
}

/// No rank may trace another.
#[test]
fn ranks_work_in_user_namespaces_of_their_own() {
    check_apart("user", &[]);
}

/// Every rank is process 1.
#[test]
fn ranks_work_in_pid_namespaces_of_their_own() {
    check_apart("pid", &["--pid", "--kill-child"]);
}

/// No System V segment could be shared.
#[test]
fn ranks_work_in_ipc_namespaces_of_their_own() {
    check_apart("ipc", &["--ipc"]);
}

/// All ranks are killed while they join, then while they transfer. Nothing is left, and the port is free.
#[test]
fn killed_jobs_leave_nothing_behind() {
    const SIZE: u32 = 4;
    let namespaces = Namespaces::new(SMALL_SHM_MOUNT);
    let job = || {
        let job = namespaces.enclose(Job::new(Rail::Chosen, SIZE));
        job.env("FISHPLATE_ROOT", "127.0.0.1:29500").env("TMPDIR", "/dev/shm")
    };
    // The counter that says how far the ranks have come, and how long they live on.
    for (stage, delay_ms) in [(0, 0), (0, 3), (0, 10), (1, 20)] {
        let ranks = job().start(|rank| {
            rank.board.raise(0);
            let group = rank.join();
            rank.board.raise(1);
            loop {
                move_and_check(rank, &group, 4 * MIB);
            }
        });
        if let Some(mut ranks) = ranks {
            ranks.watch(|ranks| ranks.board.count(stage) == u64::from(SIZE));
            std::thread::sleep(Duration::from_millis(delay_ms));
        }
        assert_eq!(namespaces.output_of("ls -A /dev/shm; tail -n +2 /proc/sysvipc/shm"), "");
    }
    job().run(|rank| move_and_check(rank, &rank.join(), MIB));
}

/// TCP locks no memory, so a user who may lock only 64 KiB still sends 64 MiB.
#[test]
fn tcp_works_under_a_small_memlock_limit() {
    // A user namespace takes away the right to pass the limit, even from root.
    let command = ["prlimit", "--memlock=65536", "unshare", "--user", "--map-user=65534"];
    Job::new(Rail::Chosen, 2).env("FISHPLATE_RAILS", "tcp:lo").wrapped_in(&command).run(|rank| {
        let probe = vec![0u8; 128 * KIB];
        // SAFETY: locking changes no byte.
        let status = unsafe { libc::mlock(probe.as_ptr().cast(), probe.len()) };
        assert_ne!(status, 0, "no limit applies");
        let group = rank.join();
        // Some kernels count io_uring's own rings against the limit, so either mechanism is right.
        assert!(group.rail_to(rank.next()).unwrap().starts_with("tcp"));
        move_and_check(rank, &group, 64 * MIB);
    });
}

/// Sockets hold a few kilobytes and the reader is slow, so nearly every write is cut short.
#[test]
fn tiny_socket_buffers_lose_nothing() {
    let namespaces = Namespaces::new(
        "ip link set lo mtu 1500; for way in r w; do echo 8192 8192 8192 >/proc/sys/net/ipv4/tcp_${way}mem; done",
    );
    for rail in [Rail::Tcp, Rail::TcpWithoutUring] {
        namespaces.enclose(Job::new(rail, 2)).run(|rank| {
            let (group, mut random) = (rank.join(), Random(4));
            let messages = (0..1000).map(|seed| (seed, random.length(18)));
            if rank.number == 0 {
                let sends: Vec<_> = messages
                    .map(|(seed, bytes)| group.start_send(pattern(bytes, seed), 1, 0))
                    .collect();
                return sends.into_iter().for_each(|send| send.wait().0.unwrap());
            }
            let mut buffer = vec![0; 256 * KIB];
            for (seed, bytes) in messages {
                std::thread::sleep(Duration::from_micros(if seed % 100 == 0 {
                    20_000
                } else {
                    100
                }));
                assert_eq!(group.recv(&mut buffer, 0, 0).unwrap().bytes, bytes);
                assert_pattern(&buffer[..bytes], seed);
            }
        });
    }
}

/// However seccomp words its refusal of io_uring, TCP works and says that it uses epoll. One rank of the
/// three keeps io_uring.
#[test]
fn tcp_falls_back_where_io_uring_is_forbidden() {
    for errno in [libc::EPERM, libc::ENOSYS] {
        Job::new(Rail::Chosen, 3).env("FISHPLATE_RAILS", "tcp:lo").run(|rank| {
            let expected = if rank.number == 0 { Rail::Tcp } else { Rail::TcpWithoutUring };
            if expected == Rail::TcpWithoutUring {
                seccomp::forbid_io_uring(errno);
            }
            let group = rank.join();
            expected.assert_is(group.rail_to(rank.next()));
            move_and_check(rank, &group, 4 * MIB);
        });
    }
}
