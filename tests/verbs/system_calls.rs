//! While busy, the rail makes no system call of its own, even with all devices in use and TCP on standby.
//!
//! One thread drives both ends under a seccomp filter that reports each of its calls to the test.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32};

use crate::common::data::pattern;
use crate::pair::Pair;

/// How often `work` makes each system call, by number.
fn calls_made_by(work: impl FnOnce() + Send) -> BTreeMap<i64, u64> {
    let (listener, is_counting) = (AtomicI32::new(0), AtomicBool::new(true));
    std::thread::scope(|scope| {
        let worker = scope.spawn(|| {
            let code = (libc::BPF_RET | libc::BPF_K) as u16;
            let mut report_all =
                libc::sock_filter { code, jt: 0, jf: 0, k: libc::SECCOMP_RET_USER_NOTIF };
            let filter = libc::sock_fprog { len: 1, filter: &mut report_all };
            let (mode, flags) =
                (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
            // SAFETY: the filter is valid, and binds only this thread.
            let fd = unsafe {
                libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
                libc::syscall(libc::SYS_seccomp, mode, flags, &filter)
            };
            listener.store(fd as i32, SeqCst);
            work();
            is_counting.store(false, SeqCst);
        });
        while listener.load(SeqCst) == 0 {
            std::thread::yield_now();
        }
        let mut ready =
            libc::pollfd { fd: listener.load(SeqCst), events: libc::POLLIN, revents: 0 };
        assert!(ready.fd > 0, "seccomp is not available");
        let mut counts = BTreeMap::new();
        // SAFETY: the descriptor is ours, and each call gets the zeroed structure that it expects.
        unsafe {
            // It hangs up when the thread has ended.
            while libc::poll(&mut ready, 1, -1) == 1 && ready.revents == libc::POLLIN {
                let mut call: libc::seccomp_notif = std::mem::zeroed();
                libc::ioctl(ready.fd, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call);
                if is_counting.load(SeqCst) {
                    *counts.entry(call.data.nr.into()).or_default() += 1;
                }
                let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
                let answer = libc::seccomp_notif_resp { id: call.id, val: 0, error: 0, flags };
                libc::ioctl(ready.fd, libc::SECCOMP_IOCTL_NOTIF_SEND, &answer);
            }
            libc::close(ready.fd);
        }
        worker.join().unwrap();
        counts
    })
}

#[test]
#[ignore = "needs an RDMA device"]
fn registered_messages_of_any_size_need_only_the_drivers_doorbell() {
    const ROUNDS: u64 = 400;
    let pair = Pair::settled_on("verbs,tcp");
    let mut buffers = [8, 5000, 50_000].map(|bytes| {
        let source = pair.sending.register(pattern(bytes, 1)).unwrap();
        Some((source, pair.receiving.register(vec![0u8; bytes]).unwrap()))
    });
    let mut transfer_each = || {
        for slot in &mut buffers {
            let (source, target) = slot.take().unwrap();
            let mut receive = pair.receiver.start_recv(target, 0);
            let mut send = pair.sender.start_send(source, 0);
            while !(send.test() & receive.test()) {}
            let ((sent, source), (received, target)) = (send.wait(), receive.wait());
            assert!(sent.is_ok() && received.is_ok() && *source == *target);
            *slot = Some((source, target));
        }
    };
    (0..20).for_each(|_| transfer_each());
    let mut calls = BTreeMap::new();
    let costs = pair.cost(|| calls = calls_made_by(|| (0..ROUNDS).for_each(|_| transfer_each())));
    // Soft-RoCE's doorbell is a `write`, and an emulated machine reads its clock in the kernel.
    let doorbells = costs.0.posts + costs.1.posts;
    calls.entry(libc::SYS_write).and_modify(|count| *count = count.saturating_sub(doorbells));
    calls.remove(&libc::SYS_clock_gettime);
    // The control thread causes a few when it finds the driver held up. None may come with every
    // round.
    assert!(calls.values().all(|&count| count < ROUNDS / 2), "{calls:?}");
}
