//! Child processes, and taking system calls away from them.

use std::mem::offset_of;
use std::panic::{AssertUnwindSafe, catch_unwind};

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, seccomp_data, sock_filter};
use rustix::process::{Signal, set_parent_process_death_signal};

use super::{Outcome, Skip, require};

const SKIPPED: i32 = 77;

/// Runs `body` in a forked child, which exits without unwinding its copy of the caller.
pub fn spawn_child(body: impl FnOnce() -> Outcome) -> libc::pid_t {
    // SAFETY: the only other thread is the cache's reader, which holds no lock.
    let child = unsafe { libc::fork() };
    assert!(child >= 0);
    if child == 0 {
        // A failed test must not leave its child waiting.
        let _ = set_parent_process_death_signal(Some(Signal::KILL));
        let status = match catch_unwind(AssertUnwindSafe(body)) {
            Ok(Ok(())) => 0,
            Ok(Err(Skip(reason))) => {
                eprintln!("{reason}");
                SKIPPED
            }
            Err(_) => 1,
        };
        // SAFETY: ending the process is always sound.
        unsafe { libc::_exit(status) };
    }
    child
}

pub fn wait_for(child: libc::pid_t) -> Outcome {
    let mut status = 0;
    // SAFETY: the kernel writes one integer.
    assert_eq!(unsafe { libc::waitpid(child, &raw mut status, 0) }, child);
    if libc::WIFEXITED(status) && libc::WEXITSTATUS(status) == SKIPPED {
        return Err(Skip("the child lacks a kernel feature".into()));
    }
    assert_eq!(status, 0, "the child failed");
    Ok(())
}

pub fn in_child(body: impl FnOnce() -> Outcome) -> Outcome {
    wait_for(spawn_child(body))
}

/// The id of the cache's thread, if it runs.
pub fn reader_thread() -> Option<libc::pid_t> {
    let tasks = std::fs::read_dir("/proc/self/task").unwrap().map(Result::unwrap);
    let mut readers = tasks.filter(|task| {
        std::fs::read_to_string(task.path().join("comm")).is_ok_and(|n| n == "fishplate-unmap\n")
    });
    let reader = readers.next()?.file_name().to_str()?.parse().ok();
    assert!(readers.next().is_none(), "a process has one reader");
    reader
}

/// A seccomp filter for the calling thread and those that it starts.
pub enum Filter {
    /// This system call fails with `EPERM`, as in a container.
    Forbid(libc::c_long),
    /// This `ioctl` fails with `ENOTTY`, as on an older kernel.
    UnknownIoctl(u32),
    /// Any system call but `exit_group` kills the process.
    OnlyExit,
}

impl Filter {
    pub fn install(self) -> Outcome {
        let step = |code: u32, k, skip| sock_filter { code: code as u16, jt: 0, jf: skip, k };
        let load = |offset: usize| step(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0);
        let skip_unless = |value, skip| step(BPF_JMP | BPF_JEQ | BPF_K, value, skip);
        let verdict = |action| step(BPF_RET | BPF_K, action, 0);
        let fail = |errno: i32| verdict(libc::SECCOMP_RET_ERRNO | errno as u32);
        let allow = verdict(libc::SECCOMP_RET_ALLOW);
        let number = load(offset_of!(seccomp_data, nr));
        let low_half = if cfg!(target_endian = "big") { 4 } else { 0 };

        let steps: &[sock_filter] = match self {
            Self::Forbid(call) => &[number, skip_unless(call as u32, 1), fail(libc::EPERM), allow],
            Self::UnknownIoctl(request) => &[
                number,
                skip_unless(libc::SYS_ioctl as u32, 3),
                load(offset_of!(seccomp_data, args) + 8 + low_half),
                skip_unless(request, 1),
                fail(libc::ENOTTY),
                allow,
            ],
            Self::OnlyExit => &[
                number,
                skip_unless(libc::SYS_exit_group as u32, 1),
                allow,
                verdict(libc::SECCOMP_RET_KILL_PROCESS),
            ],
        };
        let program =
            libc::sock_fprog { len: steps.len() as u16, filter: steps.as_ptr().cast_mut() };
        rustix::thread::set_no_new_privs(true).unwrap();
        let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
        // SAFETY: the kernel copies the program.
        let result = unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) };
        require(result == 0, "seccomp")
    }
}
