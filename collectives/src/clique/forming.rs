//! Joins all of a clique's local devices at once, and introduces its processes to each other.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, OnceLock};

use fishplate_transport::raw::without_signals;
use fishplate_transport::{Domain, Error, ErrorKind, Result};

use super::desk::{Contact, Desks, Ticket};
use super::reunion::{Acquaintance, PAUSE_MAX, Witness};
use super::{Clique, thread};
use crate::join::{Waiter, join};
use crate::{Group, Rendezvous, UniqueId};

/// A local device's place in a clique.
pub(super) struct Seat<'a> {
    pub ordinal: u32,
    pub rank: u32,
    pub domain: &'a Domain,
}

/// `look` is called now and then, and may end the wait.
pub(super) fn form(
    ids: &[u64],
    unique_id: UniqueId,
    seats: &[Seat<'_>],
    desks: &Desks,
    look: impl FnMut() -> Result<()>,
) -> Result<Clique> {
    let ticket = OnceLock::<Result<Ticket>>::new();
    let take_seat = |seat: &Seat<'_>, waiter: &Waiter| {
        let rendezvous = Rendezvous::by_id(unique_id, seat.rank, ids.len() as u32);
        let group = join(seat.domain, &rendezvous, waiter)?;
        if seats.len() == ids.len() {
            return Ok((group, Vec::new()));
        }
        let ticket =
            ticket.get_or_init(|| desks.issue_ticket(group.membership.listen_socket.is_some()));
        let contact = ticket.as_ref().map_err(Error::clone)?.contact();
        let introductions = introduce(&group, ids, contact, waiter)?;
        Ok((group, introductions))
    };
    let (groups, introductions): (Vec<_>, Vec<_>) =
        on_a_thread_each(seats, take_seat, look)?.into_iter().unzip();
    let acquaintance = ticket.into_inner().transpose()?.map(|ticket| {
        let (before, onward) = introductions[0].split_at(seats[0].rank as usize);
        Arc::new(Acquaintance::new(ticket, onward.iter().chain(before).copied()))
    });
    let groups = seats.iter().map(|seat| seat.ordinal).zip(groups).collect();
    Ok(Clique { ids: ids.into(), groups, acquaintance })
}

fn introduce(
    group: &Group,
    ids: &[u64],
    contact: Contact,
    waiter: &Waiter,
) -> Result<Vec<Witness>> {
    let own = Witness { device: ids[group.rank() as usize], contact };
    let words = bytemuck::cast_slice::<_, u64>(&[own]).repeat(ids.len());
    let ((), words) = waiter.wait(group.start_allgather(words))?;
    let introductions: &[Witness] = bytemuck::cast_slice(&words);
    match (0..).zip(introductions).zip(ids).find(|((_, theirs), id)| theirs.device != **id) {
        None => Ok(introductions.to_vec()),
        Some(((rank, theirs), id)) => Err(Error::new(
            ErrorKind::Mismatch,
            format_args!(
                "rank {rank} is device {}, not {id}: the unique id was used for another list",
                theirs.device
            ),
        )),
    }
}

/// The results in the order of `seats`, or the first error, which cancels the rest.
fn on_a_thread_each<T: Send>(
    seats: &[Seat<'_>],
    work: impl Fn(&Seat<'_>, &Waiter) -> Result<T> + Sync,
    mut look: impl FnMut() -> Result<()>,
) -> Result<Vec<T>> {
    let waiters: Vec<Waiter> = seats.iter().map(|_| Waiter::default()).collect();
    let (sender, results) = mpsc::channel();
    std::thread::scope(|scope| {
        let start_and_collect = || {
            for (seat, waiter) in seats.iter().zip(&waiters) {
                let (sender, work) = (sender.clone(), &work);
                let run = move || drop(sender.send((seat.rank, work(seat, waiter))));
                without_signals(|| thread().spawn_scoped(scope, run))
                    .map_err(|cause| Error::system("start a thread for joining", cause))?;
            }
            drop(sender);
            let mut by_rank = std::collections::BTreeMap::new();
            loop {
                match results.recv_timeout(PAUSE_MAX) {
                    Ok((rank, result)) => drop(by_rank.insert(rank, result?)),
                    Err(RecvTimeoutError::Timeout) => look()?,
                    Err(RecvTimeoutError::Disconnected) => {
                        return Ok(by_rank.into_values().collect());
                    }
                }
            }
        };
        start_and_collect().inspect_err(|_| waiters.iter().for_each(Waiter::cancel))
    })
}
