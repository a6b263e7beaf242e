//! Forbids system calls, as container runtimes do.

use libc::{BPF_ABS, BPF_JGE, BPF_JGT, BPF_JMP, BPF_LD, BPF_RET, BPF_W, sock_filter, sock_fprog};

/// From now on, io_uring's three system calls fail with `errno` in this thread and those that it starts.
pub fn forbid_io_uring(errno: i32) {
    forbid(libc::SYS_io_uring_setup..=libc::SYS_io_uring_register, errno);
}

/// The same for any system calls.
pub fn forbid(calls: std::ops::RangeInclusive<libc::c_long>, errno: i32) {
    let instruction = |code: u32, k, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    let mut filter = [
        instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0, 0),
        instruction(BPF_JMP | BPF_JGE, *calls.start() as u32, 0, 2),
        instruction(BPF_JMP | BPF_JGT, *calls.end() as u32, 1, 0),
        instruction(BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32, 0, 0),
        instruction(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0),
    ];
    let program = sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the kernel copies the program during the call.
    let is_installed = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
            && libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) == 0
    };
    assert!(is_installed, "cannot install a seccomp filter: {}", std::io::Error::last_os_error());
}
