//! Gives the ranks of a host their board.

use fishplate_transport::raw::{ChannelId, JointMemory};
use fishplate_transport::{Domain, Engine, Error, ErrorKind, Result};

use super::OnHost;
use super::board::{BOARD_BYTES, Member};
use crate::join::{Waiter, start_recv, start_send};

/// Collectives count their tags up from 1.
const SET_UP_TAG: u64 = 0;

/// `ranks` are those of our host, with a channel to each. All of them call this.
pub(crate) fn set_up_board(
    domain: &Domain,
    ranks: &[u32],
    channels: &[ChannelId],
    position: usize,
    is_crowded: bool,
    waiter: &Waiter,
) -> Result<OnHost> {
    let engine = domain.engine();
    let mut own = Some(domain.alloc_joint(BOARD_BYTES, channels.len() as u32)?);
    let offsets =
        tell_all(engine, position, channels, own.as_ref().map_or(0, JointMemory::offset), waiter)?;
    let member = |(index, &channel): (usize, &ChannelId)| {
        let rank = ranks[index];
        if let Some(memory) = own.take_if(|_| index == position) {
            return Ok(Member { rank, memory, heap: None, channel });
        }
        let heap = engine.drive(|driver| {
            driver.peer_heap(channel).ok_or_else(|| {
                let unreachable = format!(
                    "{} is on this host, but shared memory does not reach it",
                    driver.name_of(channel)
                );
                driver
                    .channel_error(channel)
                    .cloned()
                    .unwrap_or_else(|| Error::new(ErrorKind::System, unreachable))
            })
        })?;
        let memory = JointMemory::new(heap.clone(), offsets[index], BOARD_BYTES)?;
        Ok(Member { rank, memory, heap: Some(heap), channel })
    };
    let members = channels.iter().enumerate().map(member).collect::<Result<_>>()?;
    // Nobody may leave before all have mapped its board.
    tell_all(engine, position, channels, 0, waiter)?;
    Ok(OnHost::new(position, members, is_crowded))
}

/// Sends `value` to every other rank, and returns theirs.
fn tell_all(
    engine: &Engine,
    position: usize,
    channels: &[ChannelId],
    value: u64,
    waiter: &Waiter,
) -> Result<Vec<u64>> {
    let others = || channels.iter().enumerate().filter(|(index, _)| *index != position);
    let send = |(_, &channel): (usize, &ChannelId)| {
        (channel, start_send(engine, channel, SET_UP_TAG, vec![value]))
    };
    let sends: Vec<_> = others().map(send).collect();
    let mut values = vec![value; channels.len()];
    for (index, &channel) in others() {
        let request = start_recv(engine, channel, SET_UP_TAG, 1);
        values[index] = waiter.wait_on(engine, channel, request)?.1[0];
    }
    for (channel, send) in sends {
        waiter.wait_on(engine, channel, send)?;
    }
    Ok(values)
}
