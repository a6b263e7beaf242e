//! Checks a barrier without a common clock: one rank comes late, and must not hear meanwhile that
//! another has left.

use std::time::Duration;

use anyhow::Result;
use fishplate::Group;

const LEFT_TAG: u64 = 1;
const LATENESS: Duration = Duration::from_millis(5);

/// Whether this rank, being the late one, saw another leave `barrier` too early.
pub fn lets_a_rank_through(
    group: &Group,
    late_rank: u32,
    barrier: impl FnOnce() -> Result<()>,
) -> Result<bool> {
    if group.rank() != late_rank {
        barrier()?;
        group.send(&[0u8], late_rank, LEFT_TAG)?;
        return Ok(false);
    }
    if group.size() == 1 {
        return barrier().map(|()| false);
    }
    let mut first_to_leave = group.start_recv(vec![0u8], None, LEFT_TAG);
    std::thread::sleep(LATENESS);
    let has_left = first_to_leave.test();
    barrier()?;
    first_to_leave.wait().0?;
    (2..group.size()).try_for_each(|_| group.recv(&mut [0u8], None, LEFT_TAG).map(drop))?;
    Ok(has_left)
}
