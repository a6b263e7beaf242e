//! Collects the ranks' cards and hands them all out, and the ranks' side of that.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use fishplate_transport::{Domain, Error, ErrorKind, ListenComm, Result, SendComm};

use super::card::Card;
use super::patience::Patience;

const CARD_TAG: u64 = 0;
/// Empty if the table follows. Otherwise the position of an error's kind in `REFUSALS`, then its text.
const VERDICT_TAG: u64 = 1;
const TABLE_TAG: u64 = 2;
const REFUSALS: [ErrorKind; 3] = [ErrorKind::PeerFailed, ErrorKind::TimedOut, ErrorKind::Mismatch];
/// The registry knows who is missing, so a rank gives it a little longer than its own timeout to say so.
const VERDICT_GRACE: Duration = Duration::from_secs(1);

/// Hands in a rank's card, and returns all of them in order.
pub(super) fn exchange(
    comm: &SendComm,
    card: Card,
    deadline: Instant,
    patience: &Patience,
) -> Result<Vec<Card>> {
    let (replies, deadline) = (comm.replies(), deadline + VERDICT_GRACE);
    let lost = |error: Error| match error.kind() {
        ErrorKind::Cancelled => error,
        kind => Error::new(
            kind,
            format_args!("cannot join through rank 0 or the maker of the unique id: {error}"),
        ),
    };
    patience.wait(comm.start_send(vec![card], CARD_TAG)).map_err(lost)?;
    let (received, verdict) = patience
        .wait(replies.start_recv(vec![0u8; 1024], VERDICT_TAG).with_deadline(deadline))
        .map_err(lost)?;
    if let [kind, text @ ..] = &verdict[..received.bytes] {
        return Err(Error::new(
            REFUSALS[usize::from(*kind) % REFUSALS.len()],
            String::from_utf8_lossy(text),
        ));
    }
    let table = replies
        .start_recv(vec![Card::zeroed(); card.size as usize], TABLE_TAG)
        .with_deadline(deadline);
    Ok(patience.wait(table).map_err(lost)?.1)
}

fn refuse(comm: &SendComm, error: &Error) {
    let kind = REFUSALS.iter().position(|kind| *kind == error.kind()).unwrap_or(0);
    let _ = comm.send(&[&[kind as u8], error.to_string().as_bytes()].concat(), VERDICT_TAG);
}

/// Runs the registry until the group has formed. `own` is the card of a rank that does so itself.
pub(super) fn serve(
    domain: &Domain,
    listener: &ListenComm,
    own: Option<Card>,
    patience: &Patience,
) -> Result<Vec<Card>> {
    let mut members = BTreeMap::from_iter(own.map(|card| (card.rank, (card, None))));
    let collected = collect(domain, listener, &mut members, patience);
    listener.close();
    let cards: Vec<Card> = members.values().map(|(card, _)| *card).collect();
    let mut members: Vec<_> =
        members.into_values().filter_map(|(card, comm)| Some((card, comm?))).collect();
    if let Err(error) = collected {
        members.iter().for_each(|(_, comm)| refuse(comm, &error));
        return Err(error);
    }
    // A rank of this process comes last: once it has joined, the process may exit.
    members.sort_by_key(|(card, _)| card.process == u64::from(std::process::id()));
    for (_, comm) in &members {
        // If a rank has died meanwhile, the others find out when they need it.
        let _ = comm.send::<u8>(&[], VERDICT_TAG).and_then(|()| comm.send(&cards, TABLE_TAG));
    }
    Ok(cards)
}

type Members = BTreeMap<u32, (Card, Option<SendComm>)>;

/// A rank that has died or given up leaves its number to the next that asks.
fn is_alive((_, comm): &(Card, Option<SendComm>)) -> bool {
    comm.as_ref().is_none_or(|comm| {
        comm.engine().drive(|driver| driver.channel_error(comm.channel()).is_none())
    })
}

fn collect(
    domain: &Domain,
    listener: &ListenComm,
    members: &mut Members,
    patience: &Patience,
) -> Result<()> {
    let mut accepted = BTreeMap::new();
    let mut deadline = domain.settings().deadline();
    loop {
        let size = members.values().next().map(|(card, _)| card.size);
        if size == Some(members.len() as u32) {
            members.retain(|_, member| is_alive(member));
            if size == Some(members.len() as u32) {
                return Ok(());
            }
        }
        let request = listener.start_recv(vec![Card::zeroed()], CARD_TAG).with_deadline(deadline);
        let (from, card) = match patience.wait(request) {
            Ok((received, cards)) => (received.from, cards[0]),
            Err(error) if error.kind() == ErrorKind::TimedOut => {
                return Err(missing(domain, members, size.unwrap_or(0)));
            }
            Err(error) if error.kind() == ErrorKind::Cancelled => {
                return Err(Error::new(error.kind(), "rank 0 cancelled the join"));
            }
            Err(_) => continue,
        };
        while let Some(comm) = listener.try_accept()? {
            accepted.insert(comm.id(), comm);
        }
        let Some(comm) = accepted.remove(&from).map(|comm| comm.replies()) else { continue };
        let Card { rank, size: theirs, .. } = card;
        let complaint = match size.unwrap_or(theirs) {
            size if size != theirs || rank >= size => {
                format!("rank {rank} expects {theirs} ranks, but the group has {size}")
            }
            _ if members.get(&rank).is_some_and(is_alive) => {
                format!("rank {rank} has joined already, from another process")
            }
            _ => {
                if members.is_empty() {
                    deadline = domain.settings().deadline();
                }
                members.insert(rank, (card, Some(comm)));
                continue;
            }
        };
        refuse(&comm, &Error::new(ErrorKind::Mismatch, complaint));
    }
}

fn missing(domain: &Domain, members: &Members, size: u32) -> Error {
    let absent = (0..size).filter(|rank| !members.contains_key(rank));
    let names: Vec<_> = absent.take(16).map(|rank| format!("rank {rank}")).collect();
    let (count, timeout) = (size as usize - members.len(), domain.settings().timeout);
    let message = format!(
        "{count} of {size} ranks did not join within {timeout:?} (FISHPLATE_TIMEOUT): {}",
        names.join(", ")
    );
    Error::new(ErrorKind::TimedOut, message)
}
