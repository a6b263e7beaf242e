//! Carries the questions of one group's watch to another, and their answers back.
//!
//! Each has a connection of its own, which ends after one answer. It starts with the usual proof of the secret, or at the
//! [status socket](crate::control::status_socket) with the kernel's word, and sets no memory aside as a link would.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::Connector;
use crate::address::Endpoint;
use crate::control::handshake::{Handshake, Next, Role};
use crate::control::question_socket::{INDEX, QUESTION_BYTES_MAX, QuestionSocket};
use crate::control::sockets::broken;
use crate::control::{sockets, status_socket};
use crate::engine::Question;
use crate::os::fork::Descriptor;
use crate::protocol::{Caller, ContextId, News, Silence};
use crate::{Address, Credential, Error, ErrorKind, Result};

/// How many askers may be waiting, and for how long. Some questions have the whole group asked.
const INCOMING_MAX: usize = 256;
const INCOMING_TIME: Duration = Duration::from_secs(60);
/// Stands for the listener behind the status socket.
pub(super) const STATUS_SOCKET: u32 = u32::MAX - 1;

/// A question of ours.
pub(crate) struct OutgoingQuestion {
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
    question: u64,
    stage: Stage,
}

enum Stage {
    Proving(Box<Handshake>),
    Asking(QuestionSocket),
}

/// Somebody's question to us.
struct Incoming {
    connection: QuestionSocket,
    deadline: Instant,
    has_asked: bool,
}

#[derive(Default)]
pub(super) struct Questions {
    ours: BTreeMap<u64, OutgoingQuestion>,
    attempts: BTreeMap<u64, Attempt>,
    incoming: BTreeMap<u64, Incoming>,
    has_status_socket: bool,
}

impl OutgoingQuestion {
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
            Self::Asking(connection) => &connection.socket,
        }
    }

    fn is_connected(&self) -> bool {
        !matches!(self, Self::Proving(handshake) if handshake.is_connecting())
    }
}

impl Questions {
    pub fn next_deadline(&self) -> Option<Instant> {
        let incoming = self.incoming.values().map(|incoming| incoming.deadline);
        self.ours.values().map(|question| question.deadline).chain(incoming).min()
    }

    pub fn has(&self, key: u64) -> bool {
        self.attempts.contains_key(&key) || self.incoming.contains_key(&key)
    }
}

impl Connector {
    pub(super) fn open_status_socket(&mut self) {
        if !std::mem::replace(&mut self.questions.has_status_socket, true) {
            let socket = status_socket::open(self.local.address.id)
                .map_err(|cause| Error::system("listen for `fishplate status`", cause));
            if let Err(cause) =
                socket.and_then(|socket| self.listen(socket.into(), STATUS_SOCKET, true))
            {
                tracing::warn!("{cause}");
            }
        }
    }

    pub(super) fn ask_question(&mut self, mut question: OutgoingQuestion) {
        let (number, mut endpoints) =
            (self.fresh_key(), question.address.endpoints(&self.local.address));
        if matches!(endpoints.first(), Some(Endpoint::Local(_))) {
            endpoints.truncate(1);
        }
        for endpoint in endpoints {
            match sockets::dial(endpoint) {
                Ok(socket) => {
                    let is_local = matches!(endpoint, Endpoint::Local(_));
                    let _ = self.start_attempt(number, &question, socket, is_local);
                }
                Err(Errno::CONNREFUSED) => question.silence = Silence::Ended,
                Err(Errno::AGAIN) => question.silence = Silence::Mute,
                Err(_) => {}
            }
        }
        self.questions.ours.insert(number, question);
        self.end_if_hopeless(number);
    }

    fn start_attempt(
        &mut self,
        number: u64,
        question: &OutgoingQuestion,
        socket: Descriptor,
        is_local: bool,
    ) -> Result<()> {
        let role = Role::Asker { id: question.address.id };
        let (handshake, key) =
            (Handshake::new(socket, is_local, role, Some(question.credential))?, self.fresh_key());
        self.poller.add(&handshake.socket, key)?;
        self.poller.watch_output(&handshake.socket, key, true);
        let stage = Stage::Proving(Box::new(handshake));
        self.questions.attempts.insert(key, Attempt { question: number, stage });
        Ok(())
    }

    pub(super) fn handle_question_ready(&mut self, key: u64) {
        let Some(number) = self.questions.attempts.get(&key).map(|attempt| attempt.question) else {
            return self.advance_incoming(key);
        };
        match self.advance_attempt(key, number) {
            Ok(None) => {}
            Ok(Some(answer)) if answer.is_empty() => self.end_question(number, Err(Silence::Left)),
            Ok(Some(answer)) => self.end_question(number, Ok(answer)),
            Err(cause) => {
                let was_connected = self.questions.attempts[&key].stage.is_connected();
                if let Some(question) = self.questions.ours.get_mut(&number)
                    && (was_connected || cause.kind() == ErrorKind::PeerFailed)
                {
                    question.silence = Silence::Ended;
                }
                self.drop_attempts(|other, _| other == key);
                self.end_if_hopeless(number);
            }
        }
    }

    fn advance_attempt(&mut self, key: u64, number: u64) -> Result<Option<Vec<u8>>> {
        let attempt = self.questions.attempts.get_mut(&key).expect("the caller found it");
        let next = match &mut attempt.stage {
            Stage::Asking(connection) => {
                let is_written = connection.write()?;
                self.poller.watch_output(&connection.socket, key, !is_written);
                return connection.read(QUESTION_BYTES_MAX);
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
            _ => return Err(broken("it has no room for questions")),
        }
        if let Some(Attempt { stage: Stage::Proving(handshake), .. }) =
            self.questions.attempts.remove(&key)
        {
            self.drop_attempts(|_, attempt| attempt.question == number);
            let (mut connection, question) =
                (QuestionSocket::new(handshake.socket), &self.questions.ours[&number]);
            connection.queue_question(question.to, &question.bytes);
            self.questions
                .attempts
                .insert(key, Attempt { question: number, stage: Stage::Asking(connection) });
        }
        self.advance_attempt(key, number)
    }

    fn drop_attempts(&mut self, is_meant: impl Fn(u64, &Attempt) -> bool) {
        self.questions.attempts.retain(|key, attempt| {
            let is_meant = is_meant(*key, attempt);
            if is_meant {
                self.poller.remove(attempt.stage.socket());
            }
            !is_meant
        });
    }

    fn end_if_hopeless(&mut self, number: u64) {
        if self.questions.attempts.values().all(|attempt| attempt.question != number) {
            self.end_question(number, Err(self.questions.ours[&number].silence));
        }
    }

    fn end_question(&mut self, number: u64, answer: Result<Vec<u8>, Silence>) {
        self.drop_attempts(|_, attempt| attempt.question == number);
        if let Some(OutgoingQuestion { from, token, .. }) = self.questions.ours.remove(&number) {
            self.local.shared.bring_news(from, News::Answer(token, answer));
        }
    }

    pub(super) fn expire_questions(&mut self, now: Instant) {
        while let Some((&number, question)) =
            self.questions.ours.iter().find(|(_, it)| it.deadline <= now)
        {
            let mut attempts = self.questions.attempts.values();
            let is_mute = attempts.any(|it| it.question == number && it.stage.is_connected());
            self.end_question(number, Err(if is_mute { Silence::Mute } else { question.silence }));
        }
        while let Some((&key, _)) =
            self.questions.incoming.iter().find(|(_, it)| it.deadline <= now)
        {
            self.end_incoming(key);
        }
    }

    /// An asker has proved itself.
    pub(super) fn take_question(&mut self, key: u64) {
        if let Some(handshake) = self.remove_handshake(key)
            && handshake.welcome_asker(&self.local).is_ok()
        {
            self.begin_incoming(handshake.socket);
        }
    }

    pub(super) fn take_status_query(&mut self, socket: Descriptor) {
        if status_socket::is_own_user(&socket) {
            self.begin_incoming(socket);
        }
    }

    fn begin_incoming(&mut self, socket: Descriptor) {
        if let Some(&oldest) = self
            .questions
            .incoming
            .keys()
            .next()
            .filter(|_| self.questions.incoming.len() >= INCOMING_MAX)
        {
            self.end_incoming(oldest);
        }
        let key = self.fresh_key();
        if self.poller.add(&socket, key).is_ok() {
            let (connection, deadline) =
                (QuestionSocket::new(socket), Instant::now() + INCOMING_TIME);
            self.questions
                .incoming
                .insert(key, Incoming { connection, deadline, has_asked: false });
        }
    }

    fn advance_incoming(&mut self, key: u64) {
        let Some(incoming) = self.questions.incoming.get_mut(&key) else { return };
        if incoming.has_asked {
            // There is room for more of the answer. Otherwise the asker has hung up, or speaks out of turn.
            if !matches!(incoming.connection.write(), Ok(false)) {
                self.end_incoming(key);
            }
            return;
        }
        let question = match incoming.connection.read(QUESTION_BYTES_MAX) {
            Ok(None) => return,
            Ok(Some(question)) => question,
            Err(_) => Vec::new(),
        };
        let Some((context, bytes)) = question.split_first_chunk() else {
            return self.end_incoming(key);
        };
        incoming.has_asked = true;
        let context = ContextId(u32::from_le_bytes(*context));
        if context == INDEX {
            let labels = self.local.drive(|driver| driver.protocol.labels());
            return self.answer(key, &labels);
        }
        if !self
            .local
            .shared
            .bring_news(context, News::Question(Caller::Connection(key), bytes.to_vec()))
        {
            self.answer(key, &[]);
        }
    }

    pub(super) fn answer(&mut self, key: u64, bytes: &[u8]) {
        let Some(Incoming { connection, .. }) = self.questions.incoming.get_mut(&key) else {
            return;
        };
        connection.queue(bytes);
        match connection.write() {
            Ok(false) => self.poller.watch_only_output(&connection.socket, key),
            _ => self.end_incoming(key),
        }
    }

    fn end_incoming(&mut self, key: u64) {
        if let Some(incoming) = self.questions.incoming.remove(&key) {
            self.poller.remove(&incoming.connection.socket);
        }
    }
}
