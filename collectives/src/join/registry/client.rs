//! A rank's side of the registry: it hands in its profile, gets the table, and passes that on.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fishplate_transport::raw::{ChannelId, ContextId, Credential, Route};
use fishplate_transport::{Domain, Error, ErrorKind, Result, SendComm};

use super::answer::{
    ANSWER_BYTES_MAX, ANSWER_TAG, Answer, Briefing, PROFILE_TAG, TABLE_TAG, children_of, decode,
    encode, nonsense, parent_of,
};
use crate::join::{Contact, JoinTimer, Load, Profile, Waiter, start_recv, start_send};

/// How long the registry may take to say who is missing.
const QUESTION_TIME: Duration = Duration::from_secs(2);

/// The context in which the table travels from rank to rank.
pub(crate) struct Relay<'a> {
    domain: &'a Domain,
    pub context: ContextId,
    /// To the parent, if there is one, and to the children.
    channels: Vec<ChannelId>,
}

impl<'a> Relay<'a> {
    pub fn open(domain: &'a Domain) -> Self {
        let context = domain.engine().drive(|driver| driver.open_context());
        Self { domain, context, channels: Vec::new() }
    }
}

impl Drop for Relay<'_> {
    fn drop(&mut self) {
        self.domain.engine().drive(|driver| {
            driver.close_context(self.context, 0);
            self.channels.iter().for_each(|channel| driver.release_channel(*channel));
        });
    }
}

pub(crate) struct Client<'a> {
    pub profile: Profile,
    pub credential: Credential,
    pub relay: Relay<'a>,
    pub timer: JoinTimer,
    pub waiter: &'a Waiter,
}

impl Client<'_> {
    /// `keeper` is what to call whoever serves as the registry.
    pub fn run(mut self, registry: &SendComm, keeper: &str) -> Result<(Load, Arc<[Contact]>)> {
        let Profile { rank, size, .. } = self.profile;
        // If this fails, so does the receive, unless a refusal has come that says more.
        let _ = self.waiter.wait(registry.start_send(vec![self.profile], PROFILE_TAG));
        let Briefing { load, relatives } = self.await_briefing(registry, keeper)?;
        let expected = parent_of(rank).into_iter().chain(children_of(rank, size));
        if !relatives.iter().map(|relative| relative.rank).eq(expected) {
            return Err(nonsense());
        }
        let engine = self.relay.domain.engine();
        self.relay.channels = engine.drive(|driver| {
            Vec::from_iter(relatives.iter().map(|relative| {
                let (our_context, their_context) =
                    (self.relay.context, ContextId(relative.context));
                let route =
                    Route { our_context, their_context, our_rank: rank, their_rank: relative.rank };
                driver.open_channel(&relative.address, &self.credential, route)
            }))
        });
        let (table, children) = match parent_of(rank) {
            Some(_) => (self.table_from_parent(self.relay.channels[0]), &self.relay.channels[1..]),
            None => {
                let table =
                    self.table_from(registry.channel()).map_err(|error| lost(keeper, error));
                (table, &self.relay.channels[..])
            }
        };
        self.pass_on(children, &table);
        Ok((load, table?))
    }

    fn await_briefing(&mut self, registry: &SendComm, keeper: &str) -> Result<Briefing> {
        let mut is_asking = false;
        loop {
            let mut answer =
                start_recv(registry.engine(), registry.channel(), ANSWER_TAG, ANSWER_BYTES_MAX);
            self.waiter.will_wait_for(answer.canceller());
            while !answer.test_until(match is_asking {
                true => Instant::now() + QUESTION_TIME,
                false => self.timer.next_check(),
            }) {
                if is_asking {
                    self.timer.check(|| format!("{keeper} has stopped answering"))?;
                } else {
                    let _ = registry.send::<u8>(&[], PROFILE_TAG);
                }
                is_asking = !is_asking;
            }
            let (received, bytes) =
                self.waiter.wait(answer).map_err(|error| lost(keeper, error))?;
            match decode(&bytes[..received.bytes])? {
                Answer::Formed(briefing) => return Ok(briefing),
                Answer::Waiting(facts) => self.timer.check(|| facts)?,
            }
            is_asking = false;
        }
    }

    fn table_from_parent(&self, parent: ChannelId) -> Result<Arc<[Contact]>> {
        let engine = self.relay.domain.engine();
        let answer = start_recv(engine, parent, ANSWER_TAG, ANSWER_BYTES_MAX);
        let (received, bytes) = self.waiter.wait_on(engine, parent, answer)?;
        decode(&bytes[..received.bytes]).and_then(|_| self.table_from(parent))
    }

    fn table_from(&self, sender: ChannelId) -> Result<Arc<[Contact]>> {
        let (size, domain) = (self.profile.size, self.relay.domain);
        let request = start_recv::<Contact>(domain.engine(), sender, TABLE_TAG, size as usize);
        let request = request.with_deadline(domain.settings().deadline());
        let (received, table) = self.waiter.wait_on(domain.engine(), sender, request)?;
        if received.bytes == size_of_val(&table[..]) && self.profile.is_in(&table) {
            Ok(table.into())
        } else {
            Err(nonsense())
        }
    }

    /// A failure goes down the tree too, so that all name the rank at fault.
    fn pass_on(&self, children: &[ChannelId], table: &Result<Arc<[Contact]>>) {
        let (engine, formed) = (self.relay.domain.engine(), Answer::Formed(Briefing::default()));
        let answer: Arc<[u8]> = encode(table.as_ref().map(|_| &formed)).into();
        let start = |child: &ChannelId| {
            let answer = start_send(engine, *child, ANSWER_TAG, answer.clone());
            let table = table
                .as_ref()
                .ok()
                .map(|table| start_send(engine, *child, TABLE_TAG, table.clone()));
            (*child, answer, table)
        };
        // If a child has died, the others find out when they need it.
        for (child, answer, table) in Vec::from_iter(children.iter().map(start)) {
            let _ = self.waiter.wait_on(engine, child, answer);
            let _ = table.map(|table| self.waiter.wait_on(engine, child, table));
        }
    }
}

fn lost(keeper: &str, error: Error) -> Error {
    match error.kind() {
        ErrorKind::Cancelled => error,
        kind => Error::new(kind, format_args!("{keeper} was lost while the group formed: {error}")),
    }
}
