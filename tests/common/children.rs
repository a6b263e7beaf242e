//! Children that a rank forks.

pub struct Child(pub libc::pid_t);

/// Runs `action` in a child, which then exits without running destructors. In a rank, a panic ends it with 101.
pub fn fork(action: impl FnOnce()) -> Child {
    // SAFETY: the library is fit for it, and the test's other threads hold no lock.
    let id = unsafe { libc::fork() };
    assert!(id >= 0, "{}", std::io::Error::last_os_error());
    if id == 0 {
        // SAFETY: these touch no memory. The alarm ends a child that the test has lost.
        unsafe {
            libc::alarm(300);
            action();
            libc::_exit(0);
        }
    }
    Child(id)
}

impl Child {
    /// Ends it by SIGKILL, unless it has ended, and reaps it.
    pub fn kill(self) {
        // SAFETY: it touches no memory, and the id is ours until we have waited.
        unsafe { libc::kill(self.0, libc::SIGKILL) };
        self.wait();
    }

    /// Its status, as `waitpid` gives it.
    pub fn wait(self) -> i32 {
        let mut status = -1;
        // SAFETY: the status is ours to write.
        assert_eq!(unsafe { libc::waitpid(self.0, &mut status, 0) }, self.0);
        status
    }
}

/// Ends this process without a word to its peers.
pub fn die() -> ! {
    // SAFETY: it touches no memory.
    unsafe { libc::raise(libc::SIGKILL) };
    unreachable!("SIGKILL cannot be survived")
}
