//! The rails that leave the host, and calls by link.

use std::sync::Arc;
use std::time::Instant;

#[cfg(feature = "simulation")]
use super::simulated::Simulated;
use super::tcp::Tcp;
#[cfg(feature = "verbs")]
use super::verbs::Verbs;
use super::{Backlog, DirectAccess, Exposure, LinkId, PathId, Rail, RailKind, Sink, Taken, Token};
use crate::Span;
use crate::os::poller::{Poller, rail_of_key};
use crate::wire::{Header, RemoteKey};

/// A connection on one of them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NetworkLink {
    pub rail: RailKind,
    /// Which RDMA device, or 0.
    pub card: u8,
    pub id: LinkId,
}

pub(crate) struct Network {
    pub tcp: Tcp,
    /// One for each device.
    #[cfg(feature = "verbs")]
    pub verbs: Vec<Verbs>,
    #[cfg(feature = "simulation")]
    pub simulated: Option<Box<Simulated>>,
}

/// Evaluates `$call` with `$rail` bound to the rail of `$link`. The rails' methods are generic, and inlined.
macro_rules! on_rail {
    ($network:expr, $link:expr, |$rail:ident| $call:expr) => {
        match ($link.rail, $network) {
            (RailKind::Tcp, Network { tcp: $rail, .. }) => $call,
            #[cfg(feature = "verbs")]
            (RailKind::Verbs, Network { verbs, .. }) => {
                match verbs.into_iter().nth($link.card.into()) {
                    Some($rail) => $call,
                    None => unreachable!("a link without its device"),
                }
            }
            #[cfg(feature = "simulation")]
            (RailKind::Simulated, Network { simulated: Some($rail), .. }) => $call,
            _ => unreachable!("a link without its rail"),
        }
    };
}

/// Whether `$call` holds on any rail. It runs on all of them.
macro_rules! on_all_rails {
    ($network:expr, |$rail:ident| $call:expr) => {{
        let mut any = false;
        #[cfg(feature = "verbs")]
        for $rail in $network.verbs.iter_mut().filter(|verbs| verbs.has_links()) {
            any |= $call;
        }
        #[cfg(feature = "simulation")]
        if let Some($rail) = &mut $network.simulated {
            any |= $call;
        }
        let $rail = &mut $network.tcp;
        any |= $call;
        any
    }};
}

impl Network {
    pub fn without_devices(poller: Arc<Poller>) -> Self {
        Self {
            tcp: Tcp::new(poller),
            #[cfg(feature = "verbs")]
            verbs: Vec::new(),
            #[cfg(feature = "simulation")]
            simulated: None,
        }
    }

    pub fn now(&self) -> Instant {
        #[cfg(feature = "simulation")]
        if let Some(simulated) = &self.simulated {
            return simulated.now;
        }
        Instant::now()
    }

    /// Whether an RDMA device has or had links. They are polled before they are attached.
    pub fn has_queue_pairs(&self) -> bool {
        #[cfg(feature = "verbs")]
        return self.verbs.iter().any(Verbs::has_links);
        #[cfg(not(feature = "verbs"))]
        false
    }

    /// # Safety
    /// See [`Rail::send`].
    #[inline]
    pub unsafe fn send(
        &mut self,
        link: NetworkLink,
        header: &Header,
        payload: Span,
        token: Option<Token>,
    ) -> Taken {
        // SAFETY: passed on from the caller.
        unsafe { on_rail!(self, link, |rail| rail.send(link.id, header, payload, token)) }
    }

    /// Offers a frame without a payload. Returns whether the link took it.
    pub fn send_bare(&mut self, link: NetworkLink, header: &Header) -> bool {
        // SAFETY: there is no payload.
        unsafe { self.send(link, header, Span::EMPTY, None) != Taken::No }
    }

    /// As [`Rail::write`], for a `source` that is part of `whole`.
    ///
    /// # Safety
    /// As there.
    pub unsafe fn write(
        &mut self,
        link: NetworkLink,
        whole: Span,
        source: Span,
        target: RemoteKey,
        receive: u32,
        token: Token,
    ) -> Option<Taken> {
        // SAFETY: passed on from the caller.
        unsafe {
            on_rail!(self, link, |rail| rail.write(link.id, whole, source, target, receive, token))
        }
    }

    /// # Safety
    /// See [`Rail::access`].
    pub unsafe fn access(
        &mut self,
        link: NetworkLink,
        access: &DirectAccess,
        token: Token,
    ) -> Option<Taken> {
        // SAFETY: passed on from the caller.
        unsafe { on_rail!(self, link, |rail| rail.access(link.id, access, token)) }
    }

    /// Adds a link's card to `exposure`, if that can be written in place. Returns whether a cache had the memory.
    pub fn expose(&self, link: NetworkLink, target: Span, exposure: &mut Exposure) -> bool {
        let (card, registered) = (usize::from(link.card), self.registrations(link));
        let is_added = exposure.keys[card] == 0
            && on_rail!(self, link, |rail| rail.expose(link.id, target, exposure));
        is_added && registered == self.registrations(link)
    }

    /// How often a link's device has had to register callers' memory.
    pub fn registrations(&self, link: NetworkLink) -> u64 {
        on_rail!(self, link, |rail| rail.registrations())
    }

    /// Registers all of a buffer that is about to move in parts. One at a time, each part would share a page
    /// with the last, and be registered again together with all before it.
    #[cfg_attr(not(feature = "verbs"), expect(unused_variables))]
    pub fn prepare(&self, buffer: Span, is_written: bool) {
        #[cfg(feature = "verbs")]
        for verbs in self.verbs.iter().filter(|verbs| verbs.has_links()) {
            verbs.device().try_register(buffer, is_written);
        }
    }

    /// Lets each card keep its registrations within `span`, until the result is dropped.
    ///
    /// # Safety
    /// `span` must keep its pages until then.
    #[cfg(feature = "cuda")]
    #[cfg_attr(not(feature = "verbs"), expect(unused_variables))]
    pub unsafe fn vouch(&self, span: Span) -> Vec<Box<dyn Send + Sync>> {
        // SAFETY: passed on from the caller.
        #[cfg(feature = "verbs")]
        return self
            .verbs
            .iter()
            .map(|it| Box::new(unsafe { it.device().vouch(span) }) as _)
            .collect();
        #[cfg(not(feature = "verbs"))]
        Vec::new()
    }

    /// The rail, and how it works here.
    pub fn describe(&self, link: NetworkLink) -> String {
        match link.rail {
            RailKind::Tcp => format!("tcp ({})", self.tcp.mechanism()),
            #[cfg(feature = "verbs")]
            RailKind::Verbs => {
                format!("verbs ({})", self.verbs[usize::from(link.card)].device().describe())
            }
            rail => rail.to_string(),
        }
    }

    pub fn is_cut_off(&self, link: NetworkLink) -> bool {
        on_rail!(self, link, |rail| rail.is_cut_off(link.id))
    }

    pub fn stop(&mut self, link: NetworkLink, sink: &mut impl Sink<PathId>) {
        on_rail!(self, link, |rail| rail.stop(link.id, sink));
    }

    pub fn close(&mut self, link: NetworkLink) {
        on_rail!(self, link, |rail| rail.close(link.id));
    }

    #[inline]
    pub fn flush(&mut self, sink: &mut impl Sink<PathId>) -> bool {
        on_all_rails!(self, |rail| rail.flush(sink))
    }

    #[inline]
    pub fn poll(&mut self, sink: &mut impl Sink<PathId>) -> bool {
        on_all_rails!(self, |rail| rail.poll(sink))
    }

    pub fn handle_ready(&mut self, key: u64, sink: &mut impl Sink<PathId>) {
        if let Some((rail, card)) = rail_of_key(key) {
            let link = NetworkLink { rail, card, id: LinkId(key as u32) };
            on_rail!(self, link, |rail| rail.handle_ready(link.id.0, sink));
        }
    }

    pub fn arm(&mut self) {
        on_all_rails!(self, |rail| {
            rail.arm();
            true
        });
    }

    /// The worst of the rails' backlogs.
    pub fn backlog(&mut self) -> Backlog {
        let mut worst = Backlog::None;
        on_all_rails!(self, |rail| {
            worst = worst.max(rail.backlog());
            true
        });
        worst
    }
}
