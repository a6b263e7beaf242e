//! One rank's side of a simulated network. It only queues: the simulation carries pieces from one rank's
//! rail to another's, when their time has come. Unlike the real rails, it allocates freely.

mod link;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::Instant;

use fastrand::Rng;
use link::{Bytes, Link, News, Piece};
pub(crate) use link::{Cargo, Device, Ending, Nature, State};

use super::{Backlog, DirectAccess, Exposure, LinkId, PathId, Rail, Sink, Taken, Token};
use crate::simulation::Counters;
use crate::wire::{BODY_BYTES_MAX, Header, Kind, RemoteKey};
use crate::{Error, ErrorKind, Span};

pub(crate) struct Simulated {
    /// Exposing memory takes a shared reference.
    random: RefCell<Rng>,
    /// No place is used twice, since pieces for a closed link may still be on their way.
    links: Vec<Link>,
    inbox: VecDeque<(LinkId, News)>,
    /// The card, the memory and its address behind each key, from 1. As with a registration cache, keys outlive
    /// their receives.
    regions: RefCell<Vec<(u8, Span, u64)>>,
    /// The link and the size of each piece that has yet to be given a time of arrival.
    pub departures: Vec<(LinkId, usize)>,
    /// If set, it collects the source of each stripe.
    pub stripes: Option<Vec<Span>>,
    /// Whether a poll takes the links in any order and may leave news for the next, as real ones do.
    pub polls_unevenly: bool,
    pub sent: Counters,
    pub received: Counters,
    /// The virtual time.
    pub now: Instant,
}

impl Simulated {
    pub fn new(random: Rng, now: Instant) -> Self {
        let (links, inbox, regions, departures, stripes, polls_unevenly, sent, received) =
            Default::default();
        let random = RefCell::new(random);
        Self {
            random,
            links,
            inbox,
            regions,
            departures,
            stripes,
            polls_unevenly,
            sent,
            received,
            now,
        }
    }

    pub fn link(&mut self, id: LinkId) -> &mut Link {
        &mut self.links[id.0 as usize]
    }

    /// A link that takes what arrives, and reports nothing until it is attached.
    pub fn open(&mut self, nature: Nature) -> LinkId {
        self.links.push(Link::new(nature));
        LinkId(self.links.len() as u32 - 1)
    }

    pub fn attach(&mut self, id: LinkId, path: PathId) {
        let link = &mut self.links[id.0 as usize];
        link.path = Some(path);
        self.inbox.extend(link.early.drain(..).map(|news| (id, news)));
    }

    /// Takes a link's oldest piece out of flight, for the other end. A borrowed payload is read only now, so
    /// a sender that touches it too early is found out. `is_acknowledged` says that the other end is heard to take it.
    pub fn land(&mut self, id: LinkId, is_acknowledged: bool) -> Option<(Cargo, Vec<u8>)> {
        let link = &mut self.links[id.0 as usize];
        let Piece { cargo, bytes, token } = link.in_flight.pop_front()?;
        let bytes = bytes.into_vec();
        link.bytes_in_flight -= cargo.wire_bytes(bytes.len());
        let news = if is_acknowledged { News::Delivered } else { News::Sent };
        self.inbox.extend(token.map(|token| (id, news(token))));
        self.inbox.extend(std::mem::take(&mut link.is_blocked).then_some((id, News::Room)));
        Some((cargo, bytes))
    }

    /// Takes in a piece. Returns whether that ends a read or write, which the device then acknowledges.
    pub fn hear(&mut self, id: LinkId, cargo: Cargo, mut bytes: Vec<u8>) -> bool {
        let link = &mut self.links[id.0 as usize];
        if link.state != State::Open && !matches!(cargo, Cargo::Hangup) {
            return false;
        }
        if let Cargo::Write(remote, ending) | Cargo::Read(remote, _, ending) = cargo {
            let (card, memory, address) = self.regions.get_mut()[remote.key as usize - 1];
            let place = memory.part((remote.address - address) as usize, bytes.len());
            let is_on_card = link.nature.device.is_some_and(|device| device.card == card);
            assert!(is_on_card && place.len == bytes.len(), "a read or write has the wrong key");
            // SAFETY: the protocol closes a link before it lets go of memory that the link may yet touch. The tests
            // that doubt this keep their buffers.
            unsafe {
                match cargo {
                    Cargo::Read(_, local, _) => local.fill_from(place),
                    _ => place.fill_from(Span::of(&std::mem::take(&mut bytes))),
                }
            }
            if !matches!(ending, Ending::Report { .. }) {
                return ending == Ending::Acknowledgement;
            }
        }
        match link.path {
            Some(_) => self.inbox.push_back((id, News::Arrival(cargo, bytes))),
            None => link.early.push(News::Arrival(cargo, bytes)),
        }
        matches!(cargo, Cargo::Write(..))
    }

    /// The other end has acknowledged a link's oldest read or write.
    pub fn complete(&mut self, id: LinkId) {
        let link = &mut self.links[id.0 as usize];
        let token = link.writes.pop_front().filter(|_| link.state == State::Open);
        self.inbox.extend(token.map(|token| (id, News::Sent(token))));
    }

    pub fn has_news(&self) -> bool {
        !self.inbox.is_empty()
    }

    /// Loses all that is in flight on a link. The other end hears of it.
    pub fn sever(&mut self, link: LinkId) {
        self.hang_up(link, 0, State::Severed);
    }

    /// The first pieces are on the wire already, and still arrive.
    fn hang_up(&mut self, id: LinkId, pieces_kept: usize, state: State) {
        let link = &mut self.links[id.0 as usize];
        if link.state == State::Open {
            let kept = link.in_flight.drain(..).take(pieces_kept);
            let kept = kept.take_while(|piece| !matches!(piece.cargo, Cargo::Read(..)));
            let kept = kept.map(|piece| (piece.cargo, piece.bytes.into_vec()));
            link.in_flight = kept
                .chain([(Cargo::Hangup, Vec::new())])
                .map(|(cargo, bytes)| Piece { cargo, bytes: Bytes::Copied(bytes), token: None })
                .collect();
            self.departures.push((id, 0));
        }
        if link.state != State::Closed {
            link.state = state;
        }
    }

    /// Puts `payload` in flight in up to `cuts` places. `piece` is given each part, and whether it is the first
    /// and the last.
    fn launch(
        &mut self,
        id: LinkId,
        payload: Span,
        cuts: u32,
        mut piece: impl FnMut(Span, [bool; 2]) -> Piece,
    ) {
        let (link, random) = (&mut self.links[id.0 as usize], self.random.get_mut());
        let (mut is_first, mut rest, mut cuts) = (true, payload, random.u32(..=cuts));
        while is_first || rest.len > 0 {
            // A header may come alone.
            let least = usize::from(!is_first);
            let len = if cuts > 0 { random.usize(least..=rest.len) } else { rest.len };
            let piece = piece(rest.part(0, len), [is_first, len == rest.len]);
            (is_first, rest, cuts) = (false, rest.after(len), cuts.saturating_sub(1));
            link.bytes_in_flight += piece.cargo.wire_bytes(len);
            self.departures.push((id, piece.cargo.wire_bytes(len)));
            link.in_flight.push_back(piece);
        }
    }

    /// Returns the key by which peers reach `memory`, as `address`, through a card.
    pub fn register(&self, card: u8, memory: Span, address: u64) -> u32 {
        self.regions.borrow_mut().push((card, memory, address));
        self.regions.borrow().len() as u32
    }

    /// # Safety
    /// As for `Rail::access`.
    unsafe fn start_errand(
        &mut self,
        id: LinkId,
        &DirectAccess { is_read, local, remote, .. }: &DirectAccess,
        ending: Ending,
        token: Token,
    ) -> Option<Taken> {
        if !self.link(id).admits() {
            return Some(Taken::No);
        }
        self.registering_card(id)?;
        self.link(id).writes.push_back(token);
        let cuts = self.link(id).nature.framing.cuts_max;
        self.launch(id, local, cuts, |part, [_, is_last]| {
            let remote = remote.advanced(part.at.addr() - local.at.addr());
            let ending = if is_last { ending } else { Ending::More };
            let (cargo, bytes) = match is_read {
                true => (Cargo::Read(remote, part, ending), Bytes::Copied(vec![0; part.len])),
                false => {
                    // SAFETY: it is read before its token goes back or the link is closed.
                    (Cargo::Write(remote, ending), unsafe { Bytes::new(part, true, Kind::DATA) })
                }
            };
            Piece { cargo, bytes, token: None }
        });
        Some(Taken::Later)
    }

    /// The card of a link that can register some memory now.
    fn registering_card(&self, id: LinkId) -> Option<u8> {
        let device = self.links[id.0 as usize].nature.device?;
        (self.random.borrow_mut().u8(..100) >= device.unregistered_percent).then_some(device.card)
    }

    /// Reports up to `count` of the news.
    fn report(&mut self, count: usize, sink: &mut impl Sink<PathId>) {
        for _ in 0..count {
            let Some((id, news)) = self.inbox.pop_front() else { return };
            let link = &mut self.links[id.0 as usize];
            let Some(path) = link.path.filter(|_| link.state != State::Closed) else { continue };
            match news {
                News::Arrival(Cargo::Frame(header), bytes) => {
                    link.was_heard = true;
                    self.received.count(&header, link.nature.is_between_hosts);
                    sink.handle_frame(path, &header, Span::of(&bytes));
                }
                News::Arrival(Cargo::More, bytes) => {
                    self.report_bytes(path, Span::of(&bytes), sink)
                }
                News::Arrival(Cargo::Write(_, Ending::Report { receive, bytes }), _) => {
                    link.was_heard = true;
                    sink.handle_written(path, receive, bytes);
                }
                News::Arrival(Cargo::Hangup, _) => sink
                    .handle_failure(path, Error::new(ErrorKind::PeerFailed, "its link has broken")),
                News::Delivered(token) => sink.handle_delivered(token, 0),
                News::Sent(token) => sink.handle_sent(token),
                News::Arrival(Cargo::Write(..) | Cargo::Read(..), _) | News::Room => {}
            }
        }
    }

    fn report_bytes(&mut self, path: PathId, bytes: Span, sink: &mut impl Sink<PathId>) {
        let landing = sink.landing(path);
        if landing.len >= bytes.len && self.random.get_mut().bool() {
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
        if !self.link(id).admits() {
            return Taken::No;
        }
        let Nature { framing, is_between_hosts, device } = self.link(id).nature;
        let token = token.filter(|_| self.random.get_mut().u8(..100) < framing.borrowed_percent);
        // A device copies a frame, and delivers it whole.
        let (borrowed, copied) = if device.is_some() { (None, token) } else { (token, None) };
        self.inbox.extend(copied.map(|token| (id, News::Sent(token))));
        let is_whole = device.is_some() || payload.len <= BODY_BYTES_MAX;
        let cuts = if is_whole { 0 } else { framing.cuts_max };
        self.launch(id, payload, cuts, |part, [is_first, is_last]| Piece {
            cargo: if is_first { Cargo::Frame(*header) } else { Cargo::More },
            // SAFETY: it is read before its token goes back or the link is closed.
            bytes: unsafe { Bytes::new(part, borrowed.is_some(), header.kind) },
            token: borrowed.filter(|_| is_last),
        });
        if let (Some(stripes), Kind::DATA) = (&mut self.stripes, header.kind) {
            stripes.push(payload);
        }
        self.sent.count(header, is_between_hosts);
        token.map_or(Taken::Done, |_| Taken::Later)
    }

    fn expose(&self, id: LinkId, target: Span, exposure: &mut Exposure) -> bool {
        let Some(card) = self.registering_card(id) else { return false };
        exposure.keys[usize::from(card)] = self.register(card, target, exposure.address);
        true
    }

    unsafe fn write(
        &mut self,
        id: LinkId,
        whole: Span,
        source: Span,
        target: RemoteKey,
        receive: u32,
        token: Token,
    ) -> Option<Taken> {
        self.stripes.iter_mut().for_each(|stripes| stripes.push(source));
        let access = DirectAccess { is_read: false, whole, local: source, remote: target };
        // SAFETY: passed on from the caller.
        unsafe {
            self.start_errand(id, &access, Ending::Report { receive, bytes: source.len }, token)
        }
    }

    unsafe fn access(&mut self, id: LinkId, access: &DirectAccess, token: Token) -> Option<Taken> {
        // SAFETY: passed on from the caller.
        unsafe { self.start_errand(id, access, Ending::Acknowledgement, token) }
    }

    fn flush(&mut self, _sink: &mut impl Sink<PathId>) -> bool {
        false
    }

    fn poll(&mut self, sink: &mut impl Sink<PathId>) -> bool {
        let has_news = self.has_news();
        let mut count = usize::MAX;
        if self.polls_unevenly && self.inbox.len() > 1 {
            let salt = self.random.get_mut().u32(..);
            self.inbox.make_contiguous().sort_by_key(|(id, _)| id.0 ^ salt);
            count = self.random.get_mut().usize(1..=self.inbox.len());
        }
        self.report(count, sink);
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

    fn is_cut_off(&self, id: LinkId) -> bool {
        self.links[id.0 as usize].is_cut_off
    }

    fn stop(&mut self, id: LinkId, sink: &mut impl Sink<PathId>) {
        let in_flight = self.link(id).in_flight.len();
        let kept = self.random.get_mut().usize(..=in_flight);
        self.hang_up(id, kept, State::Severed);
        self.report(usize::MAX, sink);
    }

    fn close(&mut self, id: LinkId) {
        let in_flight = self.link(id).in_flight.iter();
        let copied = in_flight.take_while(|piece| matches!(piece.bytes, Bytes::Copied(_))).count();
        self.hang_up(id, copied, State::Closed);
    }
}
