//! Carries the questions of one group's watch to another, and their answers back.
//!
//! A call is a connection that ends after one answer. It starts with the usual proof of the secret, or at the
//! [desk](crate::control::desk) with the kernel's word, and sets no memory aside as a link would.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::Connector;
use crate::address::Endpoint;
use crate::control::greeting::broken;
use crate::control::handshake::{Handshake, Next, Role};
use crate::control::line::{CALL_BYTES_MAX, INDEX, Line};
use crate::control::{desk, doorway};
use crate::engine::Question;
use crate::fork::Descriptor;
use crate::protocol::{Caller, ContextId, News, Silence};
use crate::{Address, Credential, Error, ErrorKind, Result};

/// How many callers may be waiting, and for how long. Some questions have the whole group asked.
const VISITS_MAX: usize = 256;
const VISIT_TIME: Duration = Duration::from_secs(60);
/// Stands for the listener behind the desk.
pub(super) const DESK: u32 = u32::MAX - 1;

/// A question of ours.
pub(crate) struct Call {
    from: ContextId,
    token: u64,
    address: Address,
    credential: Credential,
    to: ContextId,
    bytes: Vec<u8>,
    deadline: Instant,
    /// What the attempts that have failed suggest.
    silence: Silence,
}

/// All of a domain's addresses are tried at once, and the first to prove itself is asked.
struct Attempt {
    call: u64,
    stage: Stage,
}

enum Stage {
    Proving(Box<Handshake>),
    Asking(Line),
}

/// Somebody's call to us.
struct Visit {
    line: Line,
    deadline: Instant,
    has_asked: bool,
}

#[derive(Default)]
pub(super) struct Calls {
    ours: BTreeMap<u64, Call>,
    attempts: BTreeMap<u64, Attempt>,
    visits: BTreeMap<u64, Visit>,
    has_desk: bool,
}

impl Call {
    pub fn new(question: &Question<'_>) -> Self {
        Self {
            from: question.from,
            token: question.token,
            address: *question.address,
            credential: *question.credential,
            to: question.to,
            bytes: question.bytes.to_vec(),
            deadline: Instant::now() + question.patience,
            silence: Silence::OutOfReach,
        }
    }
}

impl Stage {
    fn socket(&self) -> &Descriptor {
        match self {
            Self::Proving(handshake) => &handshake.socket,
            Self::Asking(line) => &line.socket,
        }
    }

    fn is_connected(&self) -> bool {
        !matches!(self, Self::Proving(handshake) if handshake.is_connecting())
    }
}

impl Calls {
    pub fn next_deadline(&self) -> Option<Instant> {
        let visits = self.visits.values().map(|visit| visit.deadline);
        self.ours.values().map(|call| call.deadline).chain(visits).min()
    }

    pub fn has(&self, key: u64) -> bool {
        self.attempts.contains_key(&key) || self.visits.contains_key(&key)
    }
}

impl Connector {
    pub(super) fn open_desk(&mut self) {
        if !std::mem::replace(&mut self.calls.has_desk, true) {
            let socket = desk::open(self.local.address.id)
                .map_err(|cause| Error::system("listen for `fishplate status`", cause));
            if let Err(cause) = socket.and_then(|socket| self.listen(socket.into(), DESK, true)) {
                tracing::warn!("{cause}");
            }
        }
    }

    pub(super) fn start_call(&mut self, mut call: Call) {
        let (number, mut endpoints) =
            (self.fresh_key(), call.address.endpoints(&self.local.address));
        if matches!(endpoints.first(), Some(Endpoint::Local(_))) {
            endpoints.truncate(1);
        }
        for endpoint in endpoints {
            match doorway::dial(endpoint) {
                Ok(socket) => {
                    let is_local = matches!(endpoint, Endpoint::Local(_));
                    let _ = self.start_attempt(number, &call, socket, is_local);
                }
                Err(Errno::CONNREFUSED) => call.silence = Silence::Ended,
                Err(Errno::AGAIN) => call.silence = Silence::Mute,
                Err(_) => {}
            }
        }
        self.calls.ours.insert(number, call);
        self.end_if_hopeless(number);
    }

    fn start_attempt(
        &mut self,
        number: u64,
        call: &Call,
        socket: Descriptor,
        is_local: bool,
    ) -> Result<()> {
        let role = Role::Caller { id: call.address.id };
        let (handshake, key) =
            (Handshake::new(socket, is_local, role, Some(call.credential))?, self.fresh_key());
        self.poller.add(&handshake.socket, key)?;
        self.poller.watch_output(&handshake.socket, key, true);
        let stage = Stage::Proving(Box::new(handshake));
        self.calls.attempts.insert(key, Attempt { call: number, stage });
        Ok(())
    }

    pub(super) fn handle_call_ready(&mut self, key: u64) {
        let Some(number) = self.calls.attempts.get(&key).map(|attempt| attempt.call) else {
            return self.advance_visit(key);
        };
        match self.advance_attempt(key, number) {
            Ok(None) => {}
            Ok(Some(answer)) if answer.is_empty() => self.end_call(number, Err(Silence::Left)),
            Ok(Some(answer)) => self.end_call(number, Ok(answer)),
            Err(cause) => {
                let was_connected = self.calls.attempts[&key].stage.is_connected();
                if let Some(call) = self.calls.ours.get_mut(&number)
                    && (was_connected || cause.kind() == ErrorKind::PeerFailed)
                {
                    call.silence = Silence::Ended;
                }
                self.drop_attempts(|other, _| other == key);
                self.end_if_hopeless(number);
            }
        }
    }

    fn advance_attempt(&mut self, key: u64, number: u64) -> Result<Option<Vec<u8>>> {
        let attempt = self.calls.attempts.get_mut(&key).expect("the caller found it");
        let next = match &mut attempt.stage {
            Stage::Asking(line) => {
                let is_written = line.write()?;
                self.poller.watch_output(&line.socket, key, !is_written);
                return line.read(CALL_BYTES_MAX);
            }
            Stage::Proving(handshake) if handshake.is_connecting() => {
                self.poller.watch_output(&handshake.socket, key, false);
                handshake.greet(&self.local).map(|()| Next::Wait)
            }
            Stage::Proving(handshake) => handshake.advance(&self.local),
        };
        match next? {
            Next::Wait => return Ok(None),
            Next::Answered => {}
            _ => return Err(broken("it has no room for callers")),
        }
        if let Some(Attempt { stage: Stage::Proving(handshake), .. }) =
            self.calls.attempts.remove(&key)
        {
            self.drop_attempts(|_, attempt| attempt.call == number);
            let (mut line, call) = (Line::new(handshake.socket), &self.calls.ours[&number]);
            line.queue_question(call.to, &call.bytes);
            self.calls.attempts.insert(key, Attempt { call: number, stage: Stage::Asking(line) });
        }
        self.advance_attempt(key, number)
    }

    fn drop_attempts(&mut self, is_meant: impl Fn(u64, &Attempt) -> bool) {
        self.calls.attempts.retain(|key, attempt| {
            let is_meant = is_meant(*key, attempt);
            if is_meant {
                self.poller.remove(attempt.stage.socket());
            }
            !is_meant
        });
    }

    fn end_if_hopeless(&mut self, number: u64) {
        if self.calls.attempts.values().all(|attempt| attempt.call != number) {
            self.end_call(number, Err(self.calls.ours[&number].silence));
        }
    }

    fn end_call(&mut self, number: u64, answer: Result<Vec<u8>, Silence>) {
        self.drop_attempts(|_, attempt| attempt.call == number);
        if let Some(Call { from, token, .. }) = self.calls.ours.remove(&number) {
            self.local.shared.bring_news(from, News::Answer(token, answer));
        }
    }

    pub(super) fn expire_calls(&mut self, now: Instant) {
        while let Some((&number, call)) = self.calls.ours.iter().find(|(_, it)| it.deadline <= now)
        {
            let mut attempts = self.calls.attempts.values();
            let is_mute = attempts.any(|it| it.call == number && it.stage.is_connected());
            self.end_call(number, Err(if is_mute { Silence::Mute } else { call.silence }));
        }
        while let Some((&key, _)) = self.calls.visits.iter().find(|(_, it)| it.deadline <= now) {
            self.end_visit(key);
        }
    }

    /// A caller has proved itself.
    pub(super) fn take_call(&mut self, key: u64) {
        if let Some(handshake) = self.remove_handshake(key)
            && handshake.welcome_caller(&self.local).is_ok()
        {
            self.begin_visit(handshake.socket);
        }
    }

    pub(super) fn take_at_desk(&mut self, socket: Descriptor) {
        if desk::is_own_user(&socket) {
            self.begin_visit(socket);
        }
    }

    fn begin_visit(&mut self, socket: Descriptor) {
        if let Some(&oldest) =
            self.calls.visits.keys().next().filter(|_| self.calls.visits.len() >= VISITS_MAX)
        {
            self.end_visit(oldest);
        }
        let key = self.fresh_key();
        if self.poller.add(&socket, key).is_ok() {
            let (line, deadline) = (Line::new(socket), Instant::now() + VISIT_TIME);
            self.calls.visits.insert(key, Visit { line, deadline, has_asked: false });
        }
    }

    fn advance_visit(&mut self, key: u64) {
        let Some(visit) = self.calls.visits.get_mut(&key) else { return };
        if visit.has_asked {
            // There is room for more of the answer. Otherwise the caller has hung up, or speaks out of turn.
            if !matches!(visit.line.write(), Ok(false)) {
                self.end_visit(key);
            }
            return;
        }
        let question = match visit.line.read(CALL_BYTES_MAX) {
            Ok(None) => return,
            Ok(Some(question)) => question,
            Err(_) => Vec::new(),
        };
        let Some((context, bytes)) = question.split_first_chunk() else {
            return self.end_visit(key);
        };
        visit.has_asked = true;
        let context = ContextId(u32::from_le_bytes(*context));
        if context == INDEX {
            let labels = self.local.drive(|driver| driver.protocol.labels());
            return self.answer(key, &labels);
        }
        if !self.local.shared.bring_news(context, News::Question(Caller::Line(key), bytes.to_vec()))
        {
            self.answer(key, &[]);
        }
    }

    pub(super) fn answer(&mut self, key: u64, bytes: &[u8]) {
        let Some(Visit { line, .. }) = self.calls.visits.get_mut(&key) else { return };
        line.queue(bytes);
        match line.write() {
            Ok(false) => self.poller.watch_only_output(&line.socket, key),
            _ => self.end_visit(key),
        }
    }

    fn end_visit(&mut self, key: u64) {
        if let Some(visit) = self.calls.visits.remove(&key) {
            self.poller.remove(&visit.line.socket);
        }
    }
}
