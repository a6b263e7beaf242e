//! Joins all of a clique's local devices at once, and introduces its processes to each other.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, OnceLock};

use fishplate_transport::raw::without_signals;
use fishplate_transport::{Domain, Error, ErrorKind, Result};

use super::Clique;
use super::repeat_ask::{LastClique, OtherProcess, PAUSE_MAX};
use super::standing::{StandingAddress, StandingServers, Ticket};
use crate::join::{Waiter, join};
use crate::{Group, Rendezvous, UniqueId};

/// A local device's place in a clique.
pub(super) struct LocalRank<'a> {
    pub ordinal: u32,
    pub rank: u32,
    pub domain: &'a Domain,
}

/// `check` is called now and then, and may end the wait.
pub(super) fn form(
    ids: &[u64],
    unique_id: UniqueId,
    locals: &[LocalRank<'_>],
    servers: &StandingServers,
    check: impl FnMut() -> Result<()>,
) -> Result<Clique> {
    let ticket = OnceLock::<Result<Ticket>>::new();
    let join_as = |local: &LocalRank<'_>, waiter: &Waiter| {
        let rendezvous = Rendezvous::by_id(unique_id, local.rank, ids.len() as u32);
        let group = join(local.domain, &rendezvous, waiter)?;
        if locals.len() == ids.len() {
            return Ok((group, Vec::new()));
        }
        let ticket =
            ticket.get_or_init(|| servers.issue_ticket(group.membership.listen_socket.is_some()));
        let address = ticket.as_ref().map_err(Error::clone)?.address();
        let introductions = introduce(&group, ids, address, waiter)?;
        Ok((group, introductions))
    };
    let (groups, introductions): (Vec<_>, Vec<_>) =
        on_a_thread_each(locals, join_as, check)?.into_iter().unzip();
    let last_clique = ticket.into_inner().transpose()?.map(|ticket| {
        let (before, onward) = introductions[0].split_at(locals[0].rank as usize);
        Arc::new(LastClique::new(ticket, onward.iter().chain(before).copied()))
    });
    let groups = locals.iter().map(|local| local.ordinal).zip(groups).collect();
    Ok(Clique { ids: ids.into(), groups, last_clique })
}

fn introduce(
    group: &Group,
    ids: &[u64],
    address: StandingAddress,
    waiter: &Waiter,
) -> Result<Vec<OtherProcess>> {
    let own = OtherProcess { device: ids[group.rank() as usize], address };
    let words = bytemuck::cast_slice::<_, u64>(&[own]).repeat(ids.len());
    let ((), words) = waiter.wait(group.start_allgather(words))?;
    let introductions: &[OtherProcess] = bytemuck::cast_slice(&words);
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

/// The results in the order of `locals`, or the first error, which cancels the rest.
fn on_a_thread_each<T: Send>(
    locals: &[LocalRank<'_>],
    work: impl Fn(&LocalRank<'_>, &Waiter) -> Result<T> + Sync,
    mut check: impl FnMut() -> Result<()>,
) -> Result<Vec<T>> {
    let waiters: Vec<Waiter> = locals.iter().map(|_| Waiter::default()).collect();
    let (sender, results) = mpsc::channel();
    std::thread::scope(|scope| {
        let start_and_collect = || {
            for (local, waiter) in locals.iter().zip(&waiters) {
                let (sender, work) = (sender.clone(), &work);
                let run = move || drop(sender.send((local.rank, work(local, waiter))));
                let thread = std::thread::Builder::new().name("fishplate-join".to_owned());
                without_signals(|| thread.spawn_scoped(scope, run))
                    .map_err(|cause| Error::system("start a thread for joining", cause))?;
            }
            drop(sender);
            let mut by_rank = std::collections::BTreeMap::new();
            loop {
                match results.recv_timeout(PAUSE_MAX) {
                    Ok((rank, result)) => drop(by_rank.insert(rank, result?)),
                    Err(RecvTimeoutError::Timeout) => check()?,
                    Err(RecvTimeoutError::Disconnected) => {
                        return Ok(by_rank.into_values().collect());
                    }
                }
            }
        };
        start_and_collect().inspect_err(|_| waiters.iter().for_each(Waiter::cancel))
    })
}
