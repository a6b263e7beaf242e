//! One queue pair and what passes through it.

use std::fmt::Display;
use std::io;
use std::sync::Arc;

use rdma_mummy_sys::{
    ibv_access_flags, ibv_qp_cap, ibv_wc, ibv_wc_flags, ibv_wc_opcode, ibv_wc_status,
};

use super::buffers::Buffers;
use super::credits::Credits;
use super::geometry::Geometry;
use super::inbox::Inbox;
use super::outbox::{INLINE_BYTES_MAX, Outbox, Pin};
use super::port::Port;
use super::request_id::RequestId;
use super::sys::{CompletionQueue, QueuePair, describe_status};
use super::{Device, Offer, VerbsCounters};
use crate::error::During;
use crate::os::fork::Descriptor;
use crate::rail::{DirectAccess, Limits, LinkId, PathId, Sink, Taken, Token};
use crate::wire::{HEADER_BYTES, Header, Kind, RemoteKey};
use crate::{Error, ErrorKind, Result, Span};

pub(super) struct Link {
    // Dropped first: the device must have let go before buffers and loans do.
    pair: QueuePair,
    inbox: Inbox,
    outbox: Outbox,
    _buffers: Buffers,
    credits: Credits,
    /// Receives that credit messages took since the last post. They earn the peer nothing.
    spares_taken: u32,
    /// Tokens of frames that were copied, to come back once they are posted.
    copied: Vec<Token>,
    /// What has arrived while the handshake was ending, and waits in its slots.
    early: Option<Vec<ibv_wc>>,
    port: Port,
    /// The two ends, for messages.
    name: String,
    pub path: PathId,
    pub offer: Offer,
    pub limits: Limits,
    /// Whether the peer's device has answered since the last ping.
    pub answered: bool,
    /// Nothing has answered at the other end of `socket`.
    pub is_in_doubt: bool,
    /// Whether the link is in the rail's list of those to flush.
    pub listed: bool,
    /// Ends when the peer's process does, which an idle queue pair would never notice.
    pub socket: Option<Descriptor>,
    /// The first cause. From then on nothing is sent.
    pub failure: Option<Error>,
    /// Whether what still arrives must be dropped.
    muted: bool,
    /// Whether a receive has ended in an error, after which nothing arrives.
    pub is_flushed: bool,
}

impl Link {
    pub fn new(
        device: &Device,
        id: LinkId,
        queue: &Arc<CompletionQueue>,
        geometry: &Geometry,
    ) -> io::Result<Self> {
        let buffers = Buffers::new(&device.context, geometry)?;
        let create = |inline_bytes: usize| {
            let sizes = ibv_qp_cap {
                max_send_wr: geometry.send_requests,
                max_recv_wr: geometry.receives(),
                max_send_sge: 1,
                max_recv_sge: 1,
                max_inline_data: inline_bytes as u32,
            };
            QueuePair::new(queue, sizes)
        };
        // No query tells how much a device takes inline.
        let fallbacks = [96, 48, 0].into_iter();
        let pair = fallbacks
            .fold(create(INLINE_BYTES_MAX), |pair, bytes| pair.or_else(|_| create(bytes)))?;
        let port = device.port();
        let access =
            ibv_access_flags::IBV_ACCESS_REMOTE_WRITE | ibv_access_flags::IBV_ACCESS_REMOTE_READ;
        pair.bind(port.number, access)?;
        Ok(Self {
            inbox: Inbox::new(id, buffers.slots(), geometry),
            outbox: Outbox::new(id, buffers.ring(), geometry, pair.inline_bytes_max),
            offer: Offer::new(&port, geometry, pair.number, device.reads_max),
            pair,
            _buffers: buffers,
            credits: Credits::new(geometry.credits),
            spares_taken: 0,
            copied: Vec::with_capacity(geometry.receives() as usize),
            early: Some(Vec::new()),
            port,
            name: device.name.clone(),
            path: PathId::default(),
            limits: Limits::default(),
            answered: false,
            is_in_doubt: false,
            listed: false,
            socket: None,
            failure: None,
            muted: false,
            is_flushed: false,
        })
    }

    /// Posts all receives. Until then the link causes no completion.
    pub fn listen(&mut self) -> io::Result<()> {
        // SAFETY: the link drops its pair before its buffers.
        unsafe { self.inbox.post(&self.pair) }.map(drop)
    }

    pub fn connect(&mut self, device: &Device, theirs: &Offer) -> Result<()> {
        self.name = format!("{} to {}", device.name, theirs.address());
        let action = format_args!("connect {}", self.name);
        let refuse =
            |why| Error::new(ErrorKind::Unreachable, format_args!("cannot {action}: {why}"));
        self.offer.check(theirs).map_err(refuse)?;
        let route = self.offer.route(theirs, &self.port, &device.choice);
        self.pair.connect(&route).during(action)?;
        tracing::debug!("connected {} with a path MTU of {}", self.name, 128 << route.mtu);
        self.limits = self.offer.limits(theirs);
        self.credits.start(theirs.credits);
        Ok(())
    }

    /// Puts the queue pair in the error state, where it takes and sends nothing more.
    pub fn halt(&mut self) {
        self.fail("it was stopped");
        self.is_flushed |= self.pair.halt().is_err();
    }

    pub fn queue_pair_number(&self) -> u32 {
        self.pair.number
    }

    /// # Safety
    /// `payload` must be readable.
    #[inline]
    pub unsafe fn send(
        &mut self,
        header: &Header,
        payload: Span,
        token: Option<Token>,
        counters: &mut VerbsCounters,
    ) -> Taken {
        let fits = self.outbox.has_room_for_frame(payload.len)
            && self.copied.len() < self.copied.capacity();
        if !fits || !self.may_send() {
            return Taken::No;
        }
        debug_assert!(
            payload.len == header.len as usize && payload.len <= self.limits.data_bytes_max
        );
        self.credits.spend();
        let header = Header { rail: self.credits.repay(), ..*header };
        // SAFETY: there is room, and the caller vouches for the payload.
        unsafe { self.outbox.push_frame(&header, payload, counters) };
        if header.kind == Kind::EAGER {
            counters.copied_bytes += payload.len as u64;
        } else if matches!(header.kind, Kind::DATA | Kind::PLACE) {
            counters.copied_bytes += payload.len as u64;
            counters.staged_bytes += payload.len as u64;
        } else if matches!(header.kind, Kind::PROBE | Kind::REPORT) {
            counters.probes += 1;
        }
        self.copied.extend(token);
        if token.is_some() { Taken::Later } else { Taken::Done }
    }

    /// # Safety
    /// `source` must stay readable until `token` comes back or the link is dropped.
    pub unsafe fn write(
        &mut self,
        device: &Device,
        [whole, source]: [Span; 2],
        (target, receive): (RemoteKey, u32),
        token: Token,
        counters: &mut VerbsCounters,
    ) -> Option<Taken> {
        if !self.outbox.has_room() || !self.may_send() {
            return Some(Taken::No);
        }
        debug_assert!(source.len <= self.limits.direct_bytes_max);
        let pin = self.pin(device, whole, false)?;
        self.credits.spend();
        self.outbox.push_write((source, pin), target, receive, token, counters);
        Some(Taken::Later)
    }

    /// # Safety
    /// The local memory must stay valid until `token` comes back or the link is dropped.
    pub unsafe fn access(
        &mut self,
        device: &Device,
        access: &DirectAccess,
        token: Token,
        counters: &mut VerbsCounters,
    ) -> Option<Taken> {
        if !self.outbox.has_room() || self.failure.is_some() {
            return Some(Taken::No);
        }
        let pin = match !access.is_read
            && self.outbox.fits_inline(access.local.len)
            && !access.local.is_on_device()
        {
            true => None,
            false => Some(self.pin(device, access.whole, access.is_read)?),
        };
        // SAFETY: passed on from the caller.
        unsafe { self.outbox.push_errand(access, pin, token, counters) };
        Some(Taken::Later)
    }

    /// Piece by piece, each would share a page with the last, and be registered again with all before it.
    fn pin(&self, device: &Device, whole: Span, is_writable: bool) -> Option<Pin> {
        self.outbox.pin_of(whole, is_writable).or_else(|| {
            Some(Pin { whole, is_writable, region: device.try_register(whole, is_writable)? })
        })
    }

    #[inline]
    fn may_send(&self) -> bool {
        self.credits.can_spend() && self.failure.is_none()
    }

    /// Asks the peer's device for an answer. A full queue has asked already.
    pub fn ping(&mut self, counters: &mut VerbsCounters) {
        self.answered = false;
        self.post(counters);
        if self.outbox.has_room() && self.failure.is_none() {
            self.outbox.push_ping(counters);
            self.post(counters);
        }
    }

    /// Whether the peer's device has acknowledged everything, or never will. If not, it is asked
    /// to.
    pub fn drain(&mut self, counters: &mut VerbsCounters) -> bool {
        self.post(counters);
        if !self.outbox.will_be_idle() {
            self.ping(counters);
        }
        self.outbox.is_idle() || self.failure.is_some()
    }

    /// Posts what was gathered and hands back the tokens of frames. Says whether there was
    /// anything.
    #[inline]
    pub fn flush(&mut self, sink: &mut impl Sink<PathId>, counters: &mut VerbsCounters) -> bool {
        let moved = self.post(counters) | !self.copied.is_empty();
        if self.failure.is_none() {
            self.copied.iter().for_each(|&token| sink.handle_sent(token));
        }
        self.copied.clear();
        moved
    }

    /// Whether the peer is owed so much credit that it cannot wait for a frame to carry it.
    #[inline]
    pub fn owes_credit(&self) -> bool {
        self.credits.is_due()
    }

    #[inline]
    fn post(&mut self, counters: &mut VerbsCounters) -> bool {
        let mut moved = false;
        while self.failure.is_none() {
            if self.credits.is_due() && self.outbox.has_room() {
                self.outbox.push_credit(self.credits.repay(), counters);
            }
            // SAFETY: the link drops its pair first, and `write`'s caller vouched for the sources.
            match unsafe { self.outbox.post(&self.pair, counters) } {
                Ok(posted) => moved |= posted,
                Err(cause) => self.fail(format_args!("cannot post a send: {cause}")),
            }
            // A full list may have left no room for the credit.
            if !(self.credits.is_due() && self.outbox.has_room()) {
                break;
            }
        }
        moved
    }

    #[inline]
    pub fn handle_completion(&mut self, completion: &ibv_wc, sink: &mut impl Sink<PathId>) {
        let id = RequestId(completion.wr_id);
        if completion.status != ibv_wc_status::IBV_WC_SUCCESS {
            self.is_flushed |= id.is_receive();
            if completion.status == ibv_wc_status::IBV_WC_REM_ACCESS_ERR && !id.is_receive() {
                self.report_refusal(id.sequence(), sink);
            }
            return self.fail_with_status(completion.status);
        }
        if self.muted {
            return;
        }
        if !id.is_receive() {
            self.answered = true;
            self.return_tokens(id.sequence(), sink);
        } else if let Some(early) = &mut self.early {
            early.push(*completion);
        } else if let Err(offence) = self.handle_arrival(completion, sink) {
            self.muted = true;
            self.fail(offence);
        }
    }

    /// The request `sequence` and all before it have succeeded.
    #[inline]
    fn return_tokens(&mut self, sequence: u32, sink: &mut impl Sink<PathId>) {
        self.outbox.handle_completion(sequence);
        while let Some(token) = self.outbox.next_returned() {
            sink.handle_sent(token);
        }
    }

    #[cold]
    fn report_refusal(&mut self, sequence: u32, sink: &mut impl Sink<PathId>) {
        if let Some(token) = self.outbox.token_of(sequence).filter(|_| !self.muted) {
            self.return_tokens(sequence.wrapping_sub(1), sink);
            sink.handle_refusal(token);
        }
    }

    /// From now on arrivals are reported. Returns those that have waited for this.
    pub fn take_early(&mut self) -> Vec<ibv_wc> {
        self.early.take().unwrap_or_default()
    }

    #[inline]
    fn handle_arrival(
        &mut self,
        completion: &ibv_wc,
        sink: &mut impl Sink<PathId>,
    ) -> Result<(), &'static str> {
        const EXCESS_CREDIT: &str = "the peer returned credit that was never spent";
        let bytes = completion.byte_len as usize;
        let frame = self.inbox.take().part(0, bytes);
        // SAFETY: both members of the union are the same plain number.
        let immediate =
            u32::from_be(unsafe { completion.imm_data_invalidated_rkey_union.imm_data });
        if completion.wc_flags & ibv_wc_flags::IBV_WC_WITH_IMM.0 == 0 {
            let payload = frame.after(HEADER_BYTES);
            // SAFETY: every slot is aligned and has room for a header, and the device is done with
            // this one.
            let header = unsafe { frame.at.cast::<Header>().read() };
            if bytes != HEADER_BYTES + header.len as usize || bytes != frame.len {
                return Err("the peer sent a frame whose header gives another length");
            }
            self.credits.regain(header.rail.into()).then_some(()).ok_or(EXCESS_CREDIT)?;
            sink.handle_frame(self.path, &header, payload);
        } else if completion.opcode == ibv_wc_opcode::IBV_WC_RECV_RDMA_WITH_IMM {
            sink.handle_written(self.path, immediate, bytes);
        } else {
            self.credits.regain(immediate).then_some(()).ok_or(EXCESS_CREDIT)?;
            self.spares_taken += 1;
        }
        // A spare receive must be back before its credit is spent, which could provoke the next
        // such message.
        if self.inbox.wants_post() || self.spares_taken != 0 {
            self.post_receives();
        }
        Ok(())
    }

    fn post_receives(&mut self) {
        // SAFETY: the link drops its pair before its buffers.
        match unsafe { self.inbox.post(&self.pair) } {
            Ok(count) => self.credits.owe(count - std::mem::take(&mut self.spares_taken)),
            Err(cause) => self.fail(format_args!("cannot post a receive: {cause}")),
        }
    }

    #[cold]
    fn fail_with_status(&mut self, status: ibv_wc_status::Type) {
        match status {
            _ if self.failure.is_some() => {}
            ibv_wc_status::IBV_WC_RETRY_EXC_ERR => {
                self.fail("the peer does not answer (retries exceeded)")
            }
            ibv_wc_status::IBV_WC_WR_FLUSH_ERR => {
                self.fail("its queue pair went into the error state")
            }
            _ => self.fail(describe_status(status)),
        }
    }

    #[cold]
    pub fn fail(&mut self, cause: impl Display) {
        let message = format_args!("the RDMA link from {} broke: {cause}", self.name);
        self.failure.get_or_insert_with(|| Error::new(ErrorKind::PeerFailed, message));
    }
}
