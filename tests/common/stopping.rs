//! A rank that answers nothing, not even from its control thread.

use super::{Rank, sleep_until};

const ID_NOTE: usize = 7;
const IS_STOPPED: usize = 62;
const HAVE_ACTED: usize = 63;

impl Rank {
    /// Runs `action` on all the other ranks while `stopped` is under SIGSTOP. That rank gets `None` afterwards.
    /// All ranks call it, once in a job.
    pub fn while_stopped<R>(&self, stopped: u32, action: impl FnOnce() -> R) -> Option<R> {
        let await_all = || self.board.await_count(HAVE_ACTED, u64::from(self.size) - 1);
        let act = || {
            self.board.await_count(IS_STOPPED, 1);
            let result = action();
            self.board.raise(HAVE_ACTED);
            result
        };
        self.meet();
        if self.number == stopped {
            self.board.post(ID_NOTE, &std::process::id().to_le_bytes());
            await_all();
            return None;
        }
        if self.previous() != stopped {
            return Some(act());
        }
        with_stopped(bytemuck::pod_read_unaligned(&self.board.read(ID_NOTE)), || {
            self.board.raise(IS_STOPPED);
            let result = act();
            await_all();
            Some(result)
        })
    }
}

/// Runs `action` while the process `id` is under SIGSTOP.
pub fn with_stopped<R>(id: u32, action: impl FnOnce() -> R) -> R {
    // SAFETY: it touches no memory.
    let signal = |signal| assert_eq!(unsafe { libc::kill(id as i32, signal) }, 0);
    signal(libc::SIGSTOP);
    sleep_until(|| {
        std::fs::read_dir(format!("/proc/{id}/task")).unwrap().flatten().all(|thread| {
            std::fs::read_to_string(thread.path().join("stat"))
                .is_ok_and(|stat| stat.contains(") T "))
        })
    });
    let result = action();
    signal(libc::SIGCONT);
    result
}
