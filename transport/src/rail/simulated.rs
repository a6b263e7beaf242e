//! One rank's side of a simulated network. It only queues: the simulation carries pieces from one rank's
//! rail to another's, when their time has come. Unlike the real rails, it allocates freely.

use std::collections::VecDeque;
use std::time::Instant;

use fastrand::Rng;

use super::{Backlog, LinkId, PathId, Rail, Sink, Taken, Token};
use crate::simulation::{Counters, Framing};
use crate::wire::{BODY_BYTES_MAX, HEADER_BYTES, Header};
use crate::{Error, ErrorKind, Span};

pub(crate) struct Simulated {
    framing: Framing,
    random: Rng,
    /// No place is used twice, since pieces for a closed link may still be on their way.
    links: Vec<Link>,
    inbox: VecDeque<(LinkId, News)>,
    /// The link and the size of each piece that has yet to be given a time of arrival.
    pub departures: Vec<(LinkId, usize)>,
    pub sent: Counters,
    pub received: Counters,
    /// The virtual time.
    pub now: Instant,
}

struct Link {
    path: PathId,
    state: State,
    is_between_hosts: bool,
    in_flight: VecDeque<Piece>,
    bytes_in_flight: usize,
    /// A frame found the window full.
    is_blocked: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Open,
    /// Nothing gets through, but the protocol has not heard.
    Severed,
    Closed,
}

/// A part of a frame. The first has the header.
enum Piece {
    Copied(Option<Header>, Vec<u8>),
    /// The last has the token.
    Borrowed(Option<Header>, Span, Option<Token>),
    Hangup,
}

/// What the next poll reports.
pub(crate) enum News {
    Piece(Option<Header>, Vec<u8>),
    Hangup,
    Sent(Token),
    Room,
}

fn wire_bytes(header: Option<Header>, payload_bytes: usize) -> usize {
    header.map_or(0, |_| HEADER_BYTES) + payload_bytes
}

/// # Safety
/// `span` must be readable.
unsafe fn copy_of(span: Span) -> Vec<u8> {
    let mut bytes = vec![0; span.len];
    // SAFETY: passed on from the caller.
    unsafe { Span::of_mut(&mut bytes).fill_from(span) };
    bytes
}

impl Simulated {
    pub fn new(framing: Framing, random: Rng, now: Instant) -> Self {
        let (links, inbox, departures, sent, received) = Default::default();
        Self { framing, random, links, inbox, departures, sent, received, now }
    }

    pub fn attach(&mut self, path: PathId, is_between_hosts: bool) -> LinkId {
        self.links.push(Link {
            path,
            state: State::Open,
            is_between_hosts,
            in_flight: VecDeque::new(),
            bytes_in_flight: 0,
            is_blocked: false,
        });
        LinkId(self.links.len() as u32 - 1)
    }

    /// Takes a link's oldest piece out of flight, for the other end. A borrowed payload is read only now, so
    /// a sender that touches it too early is found out.
    pub fn land(&mut self, id: LinkId) -> Option<News> {
        let link = &mut self.links[id.0 as usize];
        let (header, bytes) = match link.in_flight.pop_front()? {
            Piece::Hangup => return Some(News::Hangup),
            Piece::Copied(header, bytes) => (header, bytes),
            Piece::Borrowed(header, span, token) => {
                self.inbox.extend(token.map(|token| (id, News::Sent(token))));
                // SAFETY: its token is not back, and closing the link would have dropped the piece.
                (header, unsafe { copy_of(span) })
            }
        };
        link.bytes_in_flight -= wire_bytes(header, bytes.len());
        if std::mem::take(&mut link.is_blocked) {
            self.inbox.push_back((id, News::Room));
        }
        Some(News::Piece(header, bytes))
    }

    pub fn hear(&mut self, link: LinkId, news: News) {
        self.inbox.push_back((link, news));
    }

    pub fn has_news(&self) -> bool {
        !self.inbox.is_empty()
    }

    /// Loses all that is in flight on a link. The other end hears of it.
    pub fn sever(&mut self, link: LinkId) {
        self.hang_up(link, 0, State::Severed);
    }

    fn hang_up(&mut self, id: LinkId, pieces_kept: usize, state: State) {
        let link = &mut self.links[id.0 as usize];
        if link.state == State::Open {
            link.in_flight.truncate(pieces_kept);
            link.in_flight.push_back(Piece::Hangup);
            self.departures.push((id, 0));
        }
        if link.state != State::Closed {
            link.state = state;
        }
    }

    fn report_bytes(&mut self, path: PathId, bytes: Span, sink: &mut impl Sink<PathId>) {
        let landing = sink.landing(path);
        if landing.len >= bytes.len && self.random.bool() {
            // SAFETY: a landing is part of a pending receive, and the bytes are ours.
            unsafe { landing.fill_from(bytes) };
            sink.handle_landed(path, bytes.len);
        } else {
            sink.handle_bytes(path, bytes);
        }
    }
}

impl Rail for Simulated {
    type End = PathId;

    unsafe fn send(
        &mut self,
        id: LinkId,
        header: &Header,
        payload: Span,
        token: Option<Token>,
    ) -> Taken {
        let link = &mut self.links[id.0 as usize];
        if link.state != State::Open || link.bytes_in_flight >= self.framing.window_bytes {
            link.is_blocked = true;
            return Taken::No;
        }
        let token = token.filter(|_| self.random.u8(..100) < self.framing.borrowed_percent);
        let mut cuts = match payload.len {
            ..=BODY_BYTES_MAX => 0,
            _ => self.random.u32(..=self.framing.cuts_max),
        };
        let (mut first, mut rest) = (Some(*header), payload);
        while first.is_some() || rest.len > 0 {
            // A header may come alone.
            let least = usize::from(first.is_none());
            let len = if cuts > 0 { self.random.usize(least..=rest.len) } else { rest.len };
            let (header, part) = (first.take(), rest.part(0, len));
            (rest, cuts) = (rest.after(len), cuts.saturating_sub(1));
            link.in_flight.push_back(match token {
                Some(_) => Piece::Borrowed(header, part, token.filter(|_| rest.len == 0)),
                // SAFETY: passed on from the caller.
                None => Piece::Copied(header, unsafe { copy_of(part) }),
            });
            link.bytes_in_flight += wire_bytes(header, len);
            self.departures.push((id, wire_bytes(header, len)));
        }
        self.sent.count(header, link.is_between_hosts);
        token.map_or(Taken::Done, |_| Taken::Later)
    }

    fn flush(&mut self, _sink: &mut impl Sink<PathId>) -> bool {
        false
    }

    fn poll(&mut self, sink: &mut impl Sink<PathId>) -> bool {
        let has_news = self.has_news();
        while let Some((id, news)) = self.inbox.pop_front() {
            let Link { path, state, is_between_hosts, .. } = self.links[id.0 as usize];
            match news {
                _ if state == State::Closed => {}
                News::Piece(Some(header), bytes) => {
                    self.received.count(&header, is_between_hosts);
                    sink.handle_frame(path, &header, Span::of(&bytes));
                }
                News::Piece(None, bytes) => self.report_bytes(path, Span::of(&bytes), sink),
                News::Hangup => sink
                    .handle_failure(path, Error::new(ErrorKind::PeerFailed, "its link has broken")),
                News::Sent(token) => sink.handle_sent(token),
                News::Room => {}
            }
        }
        has_news
    }

    fn handle_ready(&mut self, _key: u32, _sink: &mut impl Sink<PathId>) {}

    fn arm(&mut self) {}

    fn backlog(&mut self) -> Backlog {
        let open = self.links.iter().filter(|link| link.state == State::Open);
        match open.map(|link| link.bytes_in_flight).sum() {
            0 => Backlog::None,
            bytes => Backlog::Bytes(bytes),
        }
    }

    fn close(&mut self, id: LinkId) {
        let in_flight = self.links[id.0 as usize].in_flight.iter();
        let copied = in_flight.take_while(|piece| matches!(piece, Piece::Copied(..))).count();
        self.hang_up(id, copied, State::Closed);
    }
}
