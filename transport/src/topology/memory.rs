//! Puts new memory on a NUMA node.

use std::ffi::{c_int, c_ulong};
use std::ptr::null;

/// The most that a kernel can be built for.
const NODES_MAX: usize = 1024;
const WORD_BITS: usize = c_ulong::BITS as usize;

/// Pages that this thread first touches or pins within `action` come from `node` while that has room. This
/// reaches the queues that a device's driver allocates, which a policy on a mapping of ours would not.
///
/// Nothing is done where the user has set a policy, as with `numactl`, or where the kernel refuses.
pub(crate) fn prefer_node<T>(node: Option<usize>, action: impl FnOnce() -> T) -> T {
    let _preference = node.and_then(Preference::begin);
    action()
}

struct Preference;

impl Preference {
    fn begin(node: usize) -> Option<Self> {
        let mut nodes = [0; NODES_MAX / WORD_BITS];
        *nodes.get_mut(node / WORD_BITS)? = 1 << (node % WORD_BITS);
        (policy()? == libc::MPOL_DEFAULT && set_policy(libc::MPOL_PREFERRED, &nodes)).then(|| Self)
    }
}

impl Drop for Preference {
    fn drop(&mut self) {
        set_policy(libc::MPOL_DEFAULT, &[]);
    }
}

fn policy() -> Option<c_int> {
    let (mut mode, nothing) = (0, null::<c_ulong>());
    // SAFETY: `mode` is writable, and nothing else is asked for.
    let status = unsafe {
        libc::syscall(libc::SYS_get_mempolicy, &raw mut mode, nothing, 0usize, nothing, 0usize)
    };
    (status == 0).then_some(mode)
}

fn set_policy(mode: c_int, nodes: &[c_ulong]) -> bool {
    // SAFETY: the kernel reads one bit fewer than it is told.
    unsafe {
        libc::syscall(libc::SYS_set_mempolicy, mode, nodes.as_ptr(), nodes.len() * WORD_BITS + 1)
            == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Where a container forbids policies, every one reads as `None`.
    #[test]
    fn a_preference_lasts_for_its_action_and_never_fails() {
        let before = policy();
        let preferred = |mode| if mode == libc::MPOL_DEFAULT { libc::MPOL_PREFERRED } else { mode };
        assert_eq!(prefer_node(Some(0), policy), before.map(preferred));
        for missing in [None, Some(NODES_MAX - 1), Some(usize::MAX)] {
            assert_eq!(prefer_node(missing, policy), before);
        }
    }

    #[test]
    fn the_users_policy_is_kept() {
        set_policy(libc::MPOL_INTERLEAVE, &[1]);
        let users = policy();
        assert_eq!([prefer_node(Some(0), policy), policy()], [users; 2]);
    }
}
