//! A forked child that runs its destructors.

use fishplate::Op;

use crate::common::{Job, Rail};

/// The child drops a group, an `alloc` buffer and a pending request. The parent then uses all three.
fn check_parent_is_unharmed(rail: Rail) {
    Job::new(rail, 2).run(|rank| {
        let group = rank.join();
        let mut shared = group.alloc::<u32>(100_000).unwrap();
        shared.fill(7);
        let pending = group.start_recv(vec![0u8], rank.previous(), 0);
        group.barrier().unwrap();
        // SAFETY: the child only frees memory and exits.
        let child = unsafe { libc::fork() };
        if child == 0 {
            drop((pending, shared));
            drop(group);
            // SAFETY: it ends the child.
            unsafe { libc::_exit(0) };
        }
        let mut status = -1;
        // SAFETY: the status is ours to write.
        unsafe { libc::waitpid(child, &mut status, 0) };
        assert_eq!(status, 0);
        group.allreduce(&mut shared, Op::Sum).unwrap();
        assert!(shared.iter().all(|value| *value == 14));
        group.send(&[9u8], rank.next(), 0).unwrap();
        assert_eq!(pending.wait().1, [9]);
    });
}

#[test]
fn shm_survives_a_child() {
    check_parent_is_unharmed(Rail::Shm);
}

#[test]
fn tcp_survives_a_child() {
    check_parent_is_unharmed(Rail::Tcp);
}
