//! What this user's groups on this host are doing, as any process of the user can ask.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fishplate_transport::Result;
use fishplate_transport::raw::{ContextId, Silence, StatusSocket};

use super::codec::{Wire, wire_struct};
use super::findings::Absentees;
use super::question::Question;
use super::report::{Reply, Report};
use super::round::ANSWER_TIME;
use crate::join::Membership;

/// How many questions are open at once, each with a descriptor.
const QUERIES_MAX: usize = 256;
/// For a rank to hear from all others, of which many may not answer.
const REPORT_ROUND_TIME: Duration = Duration::from_secs(30);

/// The groups that have a rank on this host and belong to this user.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Status {
    /// Each that was joined is followed by those that were made from it.
    pub groups: Vec<GroupStatus>,
    /// Processes here that have a group and do not answer, unless one of `groups` shows them.
    pub silent_processes: Vec<u32>,
}

/// All ranks of a group, on whichever hosts.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GroupStatus {
    /// The same on all hosts, for as long as the group lives.
    pub id: u64,
    /// The `id` of the group that was joined, if this one was split or shrunk from that or from its offspring.
    pub origin: Option<u64>,
    /// By rank.
    pub ranks: Vec<RankStatus>,
    /// Who holds up a collective that has stalled, in words.
    pub obstacle: Option<String>,
}

/// What a rank is doing in one group. Of a rank that gives no answer, only the first three are known.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RankStatus {
    /// The name of its host.
    pub host: String,
    /// Its process id there.
    pub process: u32,
    /// In a word.
    pub state: RankState,
    /// How many collectives it has begun.
    pub collectives: u64,
    /// The last of those, such as `allreduce(sum of 1000 f32)`.
    pub last_collective: Option<String>,
    /// What it is in now: that collective, or else a message or another group's collective that does not move.
    pub operation: Option<String>,
    /// For how long that has made no progress, if for more than a moment.
    pub stalled_for: Option<Duration>,
    /// Up to eight of the ranks that it waits for directly.
    pub waits_for: Vec<u32>,
    /// Why its collectives have failed.
    pub failure: Option<String>,
    /// What connects it to the group's other ranks.
    pub rails: Vec<RailStatus>,
}

/// See [`RankStatus`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RankState {
    /// It is in no collective, and none of its messages is stuck.
    Computing,
    /// It is in a collective that moves.
    Communicating,
    /// Its operation makes no progress.
    Waiting,
    /// A collective has failed.
    Failed,
    /// Its process exists but does not run, as when it has been stopped.
    NotAnswering,
    /// Its host does not answer.
    OutOfReach,
    /// Its process goes on without this group.
    Left,
    /// Its process has ended, or listens no more.
    Gone,
}

/// One rail of a rank.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RailStatus {
    /// As in [`Counters::rail`](fishplate_transport::Counters::rail).
    pub name: String,
    /// How many ranks it reaches.
    pub peers: u32,
    /// How many it has reached before, and does not now.
    pub peers_down: u32,
    /// How often its work had to move.
    pub failovers: u64,
}

/// What a status socket lists a rank of a group as.
struct Label {
    origin: u64,
    id: u64,
    context: u32,
}
wire_struct!(Label { origin, id, context });

/// One rank, in the answer to [`Question::Status`].
pub(super) struct Entry {
    pub host: String,
    pub process: u32,
    pub reply: Reply,
}
wire_struct!(Entry { host, process, reply });

pub(super) fn label(rank: u32, membership: &Membership) -> Vec<u8> {
    let (id, context) = (membership.id(), membership.contacts[rank as usize].contexts[0]);
    Label { origin: membership.origin.unwrap_or(id), id, context }.to_bytes()
}

impl Status {
    /// Asks the ranks, whose own threads need not run for it. It takes milliseconds, or a few seconds if some rank
    /// does not answer. A host is a network namespace here.
    pub fn of_this_host() -> Result<Self> {
        let (sockets, mut status) = (StatusSocket::all()?, Self::default());
        // By origin, then the origin itself first.
        let mut contacts = BTreeMap::<_, Vec<_>>::new();
        let indexes = ask_all(sockets.iter().map(|socket| (socket, None)), &[], ANSWER_TIME)?;
        for (socket, (process, answer)) in sockets.iter().zip(indexes) {
            status.silent_processes.extend(process.filter(|_| answer.is_none()));
            let mut labels = answer.as_deref().unwrap_or_default();
            while let Some(Label { origin, id, context }) = Label::take(&mut labels) {
                let contact = (socket, Some(ContextId(context)));
                contacts.entry((origin, id != origin, id)).or_default().push(contact);
            }
        }
        let mut groups = BTreeMap::new();
        // A rank may leave before it has answered, and then the next is asked.
        while !contacts.is_empty() {
            let asked = Vec::from_iter(contacts.values_mut().filter_map(Vec::pop));
            let status_requests =
                ask_all(asked.into_iter(), &Question::Status.to_bytes(), REPORT_ROUND_TIME)?;
            for (&key, (_, answer)) in contacts.keys().zip(status_requests) {
                if let Some(entries) = answer.and_then(|bytes| Vec::from_bytes(&bytes)) {
                    groups.insert(key, GroupStatus::new(key.2, key.1.then_some(key.0), entries));
                }
            }
            contacts.retain(|key, left| !left.is_empty() && !groups.contains_key(key));
        }
        status.groups = groups.into_values().collect();
        status.silent_processes.sort_unstable();
        status.silent_processes.dedup();
        status.silent_processes.retain(|process| {
            let mut ranks = status.groups.iter().flat_map(|group| &group.ranks);
            !ranks.any(|rank| rank.process == *process && rank.state == RankState::NotAnswering)
        });
        Ok(status)
    }
}

/// The process behind a status socket if it is ours, and its answer if that came in time.
type Outcome = (Option<u32>, Option<Vec<u8>>);

fn ask_all<'a>(
    contacts: impl Iterator<Item = (&'a StatusSocket, Option<ContextId>)>,
    question: &[u8],
    patience: Duration,
) -> Result<Vec<Outcome>> {
    let mut outcomes = Vec::new();
    for batch in Vec::from_iter(contacts).chunks(QUERIES_MAX) {
        let queries = batch.iter().map(|(socket, context)| socket.ask(*context, question));
        let (queries, deadline) = (queries.collect::<Result<Vec<_>>>()?, Instant::now() + patience);
        outcomes.extend(
            queries.into_iter().map(|query| {
                query.map_or((None, None), |mut it| (it.process(), it.answer(deadline)))
            }),
        );
    }
    Ok(outcomes)
}

impl GroupStatus {
    fn new(id: u64, origin: Option<u64>, entries: Vec<Entry>) -> Self {
        let replies = Vec::from_iter(entries.iter().map(|entry| entry.reply.clone()));
        let is_stalled = replies.iter().flatten().any(|it| it.stalled.is_some());
        let absent = Absentees::find(&replies).filter(|_| is_stalled);
        let obstacle = absent.map(|absent| {
            let facts = absent.explain(&replies, |rank| format!("rank {rank}"));
            format!("collective {} is stuck: {facts}", absent.sequence)
        });
        Self { id, origin, ranks: entries.into_iter().map(RankStatus::new).collect(), obstacle }
    }
}

impl RankStatus {
    fn new(Entry { host, process, reply }: Entry) -> Self {
        let silence = reply.as_ref().err().copied();
        let Report { begun, last_call, is_inside, failure, rails, .. } =
            reply.clone().unwrap_or_default();
        let last_collective = last_call.map(|call| call.to_string());
        let (operation, stalled, waits_for) = match reply {
            Ok(it) if is_inside && failure.is_none() => {
                (last_collective.clone(), it.stalled, it.awaited)
            }
            Ok(Report { other_wait: Some(wait), .. }) => {
                (Some(wait.description), Some(wait.milliseconds), Vec::from_iter(wait.rank))
            }
            _ => (None, None, Vec::new()),
        };
        let state = match silence {
            Some(Silence::Left) => RankState::Left,
            Some(Silence::Ended) => RankState::Gone,
            Some(Silence::Mute) => RankState::NotAnswering,
            Some(Silence::OutOfReach) => RankState::OutOfReach,
            None if failure.is_some() => RankState::Failed,
            None if stalled.is_some() => RankState::Waiting,
            None if is_inside => RankState::Communicating,
            None => RankState::Computing,
        };
        let stalled_for = stalled.map(Duration::from_millis);
        Self {
            host,
            process,
            state,
            collectives: begun,
            last_collective,
            operation,
            stalled_for,
            waits_for,
            failure,
            rails,
        }
    }
}
