//! One connection, from a fresh socket to a link.
//!
//! | Step | From | Says |
//! |---|---|---|
//! | `HELLO` | dialler | who it is, its job and a nonce |
//! | `CHALLENGE` | acceptor | who it is, its listener and a nonce |
//! | `PROOF` | dialler | its signature over both nonces |
//! | `OFFER` | acceptor | the rail, and its half of the link |
//! | `READY` | dialler | its own half |
//! | `GO` | acceptor | the rail that was found to work |
//!
//! A further path of a bond is made in the same way. A *knock*, which only asks whether the peer still lives, ends
//! after `PROOF`. A connection for a watch's question ends its handshake with an empty `OFFER`.
//!
//! From `PROOF` on, every greeting is signed. The dialler proves itself first, so a stranger learns nothing
//! that depends on the secret, and no memory is passed before both have.

#[cfg(feature = "simulation")]
pub(crate) mod fuzzing;
mod greeting;
mod half;
mod link;
mod proof;

use bytemuck::Zeroable;
use greeting::Arriving;
pub(super) use greeting::Greeting;
use half::Half;

use super::local::Local;
use super::sockets::{self, broken, dial_error, gone};
use crate::cards::{Attachment, mapped};
use crate::os::fence;
use crate::os::fork::Descriptor;
use crate::rail::{PeerId, RailKind};
use crate::trust::random;
use crate::{Credential, Error, ErrorKind, Result};

const HELLO: u8 = 1;
const CHALLENGE: u8 = 2;
const PROOF: u8 = 3;
const OFFER: u8 = 4;
const READY: u8 = 5;
const GO: u8 = 6;

/// Stands in place of a path's number, with no bond.
const QUESTION: u32 = u32::MAX;

/// Verdicts.
const REFUSED: u8 = 1;
const CROSSED: u8 = 2;
const GONE: u8 = 3;

/// What a connection is meant to become.
#[derive(Clone, Copy, Default)]
pub(super) struct Purpose {
    /// As in a `Greeting`.
    pub bond: u64,
    pub path: u32,
    pub card: u8,
    pub ordinal: u8,
    /// A further path has its rail, and no other will do.
    pub rail: Option<RailKind>,
}

#[derive(Clone, Copy)]
pub(super) enum Role {
    Acceptor {
        listener: u32,
    },
    Dialler {
        peer: PeerId,
        id: u64,
    },
    /// Dials a route of a bond.
    PathDialler {
        peer: PeerId,
        id: u64,
        route: usize,
    },
    /// Has a question for a watch of this domain.
    Asker {
        id: u64,
    },
    /// Only wants to know who is there.
    Enquirer,
}

/// What the connector must do next.
pub(super) enum Next {
    Wait,
    /// The dialler has proved itself. Call `admit` or `turn_away`.
    Proven,
    /// Call `probe` again shortly.
    Probing,
    /// Call `attach`.
    Agreed,
    /// The enquiry has its answer in `theirs`, or the question may follow.
    Answered,
    /// The peer is dialling us too, and its connection is the one to keep. Or a knock has its answer.
    Crossed,
}

pub(super) struct Handshake {
    pub socket: Descriptor,
    pub role: Role,
    /// The peer's last greeting.
    pub theirs: Greeting,
    /// Set once we mean to make a link of it.
    pub peer: Option<PeerId>,
    pub purpose: Purpose,
    /// Where the peer can reach us again, if this is the first connection over the network.
    pub path_listener: Option<(u16, Vec<Attachment>)>,
    pub is_local: bool,
    arriving: Arriving,
    expected: u8,
    /// The dialler's, then the acceptor's.
    nonces: [[u8; 16]; 2],
    pub credential: Option<Credential>,
    half: Option<Half>,
}

impl Handshake {
    pub fn new(
        socket: Descriptor,
        is_local: bool,
        role: Role,
        credential: Option<Credential>,
    ) -> Result<Self> {
        if !is_local {
            let _ = sockets::keep_alive(&socket);
        }
        let (theirs, arriving, nonces) = (Greeting::zeroed(), Arriving::new(), [random()?; 2]);
        Ok(Self {
            socket,
            role,
            theirs,
            peer: None,
            purpose: Purpose {
                path: if matches!(role, Role::Asker { .. }) { QUESTION } else { 0 },
                ..Purpose::default()
            },
            path_listener: None,
            is_local,
            arriving,
            expected: HELLO,
            nonces,
            credential,
            half: None,
        })
    }

    /// Whether the socket has yet to connect, so that `greet` is next.
    pub fn is_connecting(&self) -> bool {
        self.expected == HELLO && !matches!(self.role, Role::Acceptor { .. })
    }

    /// Whether the peer's host has taken the connection, and the peer has said nothing yet.
    pub fn is_unanswered(&self) -> bool {
        self.expected == CHALLENGE
    }

    /// Whether it has dialled us, and has yet to be let in.
    pub fn is_stranger(&self) -> bool {
        self.peer.is_none() && matches!(self.role, Role::Acceptor { .. })
    }

    /// The peer that it is with, or is meant to be with.
    pub fn counterpart(&self) -> Option<PeerId> {
        match self.role {
            Role::Dialler { peer, .. } | Role::PathDialler { peer, .. } => Some(peer),
            _ => self.peer,
        }
    }

    /// Where it has dialled from, and what it calls itself.
    pub fn describe_dialler(&self) -> String {
        let place = sockets::remote_address(&self.socket)
            .map_or("this host".to_owned(), |at| at.to_string());
        match self.theirs.text() {
            name if name.is_empty() => format!("a connection from {place}"),
            name => format!("{name:?} from {place}"),
        }
    }

    /// Whether we have dialled, and the domain that we wanted has answered.
    pub fn has_answer(&self) -> bool {
        self.expected > CHALLENGE && !matches!(self.role, Role::Acceptor { .. })
    }

    pub fn rail(&self) -> Option<RailKind> {
        self.half.as_ref().map(Half::rail)
    }

    /// The bond that it is for, or will start.
    pub fn bond(&self) -> u64 {
        let fresh = bytemuck::cast::<_, [u64; 2]>(self.nonces[1])[0] | 1;
        if self.purpose.bond == 0 { fresh } else { self.purpose.bond }
    }

    pub fn is_probing(&self) -> bool {
        self.expected > GO
    }

    pub fn greet(&mut self, local: &Local) -> Result<()> {
        rustix::net::sockopt::socket_error(&self.socket)
            .and_then(|error| error)
            .map_err(dial_error)?;
        self.expected = CHALLENGE;
        self.send(local, Greeting::new(HELLO, &local.name), &[])
    }

    fn send(
        &self,
        local: &Local,
        mut greeting: Greeting,
        files: &[std::os::fd::BorrowedFd<'_>],
    ) -> Result<()> {
        (greeting.address, greeting.has_membarrier) = (local.address, fence::is_available().into());
        greeting.rail = self.rail().or(self.purpose.rail).map_or(0, |rail| rail as u8);
        let Purpose { bond, path, card, ordinal, .. } = self.purpose;
        (greeting.bond, greeting.path, greeting.card, greeting.ordinal) =
            (bond, path, card, ordinal);
        if greeting.step >= PROOF && !self.is_local {
            greeting.ports = sockets::ports(&self.socket).unwrap_or_default();
            greeting.ip = sockets::local_ip(&self.socket).map_or([0; 16], |ip| mapped(ip).octets());
            greeting.card_ip = local.cards.device_ip(card).octets();
        }
        if let Some((port, interfaces)) =
            self.path_listener.as_ref().filter(|_| greeting.step > PROOF)
        {
            greeting.path_port = *port;
            greeting.interfaces.iter_mut().zip(interfaces).for_each(|(place, own)| *place = *own);
        }
        match self.role {
            Role::Acceptor { listener } => {
                (greeting.listener, greeting.nonce) = (listener, self.nonces[1]);
                // One who looks for its job at several ports learns whether this is it.
                let is_known = local.keyring.iter().any(|known| known.job == self.theirs.job);
                greeting.job = if is_known { self.theirs.job } else { 0 };
            }
            _ => {
                (greeting.job, greeting.nonce) =
                    (self.credential.map_or(0, |credential| credential.job), self.nonces[0])
            }
        }
        if let Some(credential) = self.credential.filter(|_| greeting.step >= PROOF) {
            greeting.sign(&credential, &self.nonces);
        }
        greeting.send(&self.socket, files)
    }

    /// Reads what has come, and answers it.
    pub fn advance(&mut self, local: &Local) -> Result<Next> {
        let takes_files = self.is_local && matches!(self.expected, OFFER | READY);
        let Some((greeting, files)) = self.arriving.read(&self.socket, takes_files)? else {
            return Ok(Next::Wait);
        };
        match greeting.verdict {
            0 if greeting.step == self.expected => {}
            0 => return Err(broken("it spoke out of turn")),
            CROSSED => return Ok(Next::Crossed),
            GONE => return Err(gone(greeting.text())),
            _ => return Err(Error::new(ErrorKind::Refused, greeting.text())),
        }
        if greeting.step > PROOF
            && !self.credential.is_some_and(|key| greeting.is_signed_by(&key, &self.nonces))
        {
            return Err(Error::new(ErrorKind::Refused, "it does not know the secret"));
        }
        if greeting.step > CHALLENGE && greeting.address.id != self.theirs.address.id {
            return Err(broken("it has become another process"));
        }
        self.theirs = greeting;
        self.expected += 2;
        match (greeting.step, &self.role) {
            (HELLO, _) => {
                self.nonces[0] = greeting.nonce;
                self.send(local, Greeting::new(CHALLENGE, &local.name), &[]).map(|()| Next::Wait)
            }
            (
                CHALLENGE,
                Role::Dialler { id, .. } | Role::PathDialler { id, .. } | Role::Asker { id },
            ) if *id == greeting.address.id => {
                self.nonces[1] = greeting.nonce;
                self.send(local, Greeting::new(PROOF, &local.name), &[]).map(|()| Next::Wait)
            }
            (CHALLENGE, Role::Dialler { .. } | Role::PathDialler { .. } | Role::Asker { .. }) => {
                Err(gone("another process listens there"))
            }
            (CHALLENGE, _) | (OFFER, Role::Asker { .. }) => Ok(Next::Answered),
            (PROOF, _) => self.check_proof(local).map(|()| Next::Proven),
            (OFFER, &(Role::Dialler { peer, .. } | Role::PathDialler { peer, .. })) => {
                self.peer = Some(peer);
                self.send_half(local, READY, self.named_rail(local)?, Some(files))
                    .map(|()| Next::Wait)
            }
            (READY, _) => local.drive(|driver| self.handle_ready(local, driver, files)),
            _ => local.drive(|driver| self.follow_their_rail(local, driver)).map(|_| Next::Agreed),
        }
    }

    /// Whether the dialler, which has proved itself, only has a question.
    pub fn is_question(&self) -> bool {
        (self.theirs.bond, self.theirs.path) == (0, QUESTION)
    }

    /// Proves to it in turn that we know the secret.
    pub fn welcome_asker(&self, local: &Local) -> Result<()> {
        self.send(local, Greeting::new(OFFER, &local.name), &[])
    }

    /// Tells the peer why we end the handshake: because of `cause`, or else because two have crossed.
    pub fn turn_away(&self, local: &Local, cause: Option<&Error>) {
        if self.arriving.is_foreign() {
            return;
        }
        let mut greeting = Greeting::new(0, &cause.map(Error::to_string).unwrap_or_default());
        greeting.verdict = match cause.map(Error::kind) {
            Some(ErrorKind::PeerFailed) if self.credential.is_none() => GONE,
            Some(_) => REFUSED,
            None => CROSSED,
        };
        let _ = self.send(local, greeting, &[]);
    }
}
