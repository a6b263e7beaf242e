//! All the rails of one engine, and calls by link.

use std::sync::Arc;

use super::shm::Shm;
#[cfg(feature = "simulation")]
use super::simulated::Simulated;
use super::tcp::Tcp;
#[cfg(feature = "verbs")]
use super::verbs::Verbs;
use super::{Backlog, Exposure, Limits, LinkId, Rail, RailKind, Sink, Taken, Token};
use crate::Span;
use crate::poller::Poller;
use crate::wire::{Header, RemoteKey};

/// A connection on one rail.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Link {
    pub rail: RailKind,
    pub id: LinkId,
    pub limits: Limits,
}

pub(crate) struct Rails {
    pub shm: Shm,
    pub tcp: Tcp,
    #[cfg(feature = "verbs")]
    pub verbs: Option<Verbs>,
    #[cfg(feature = "simulation")]
    pub simulated: Option<Box<Simulated>>,
    pub poller: Arc<Poller>,
}

/// Evaluates `$call` with `$rail` bound to the rail of `$kind`. The rails' methods are generic, and inlined.
macro_rules! on_rail {
    ($rails:expr, $kind:expr, |$rail:ident| $call:expr) => {
        match ($kind, &mut *$rails) {
            (RailKind::Shm, Rails { shm: $rail, .. }) => $call,
            (RailKind::Tcp, Rails { tcp: $rail, .. }) => $call,
            #[cfg(feature = "verbs")]
            (RailKind::Verbs, Rails { verbs: Some($rail), .. }) => $call,
            #[cfg(feature = "simulation")]
            (RailKind::Simulated, Rails { simulated: Some($rail), .. }) => $call,
            _ => unreachable!("a link without its rail"),
        }
    };
}

/// Whether `$call` holds on any rail in use. It runs on all of them.
macro_rules! on_all_rails {
    ($rails:expr, |$rail:ident| $call:expr) => {{
        let mut any = on_rail!($rails, RailKind::Shm, |$rail| $call);
        if $rails.tcp.has_links() {
            any |= on_rail!($rails, RailKind::Tcp, |$rail| $call);
        }
        #[cfg(feature = "verbs")]
        if let Some($rail) = &mut $rails.verbs {
            any |= $call;
        }
        #[cfg(feature = "simulation")]
        if let Some($rail) = &mut $rails.simulated {
            any |= $call;
        }
        any
    }};
}

impl Rails {
    /// # Safety
    /// See [`Rail::send`].
    #[inline(always)]
    pub unsafe fn send(
        &mut self,
        link: &Link,
        header: &Header,
        payload: Span,
        token: Option<Token>,
    ) -> Taken {
        // SAFETY: passed on from the caller.
        unsafe { on_rail!(self, link.rail, |rail| rail.send(link.id, header, payload, token)) }
    }

    /// Registers all of a buffer that is about to move in parts. One at a time, each part would share a page
    /// with the last, and be registered again together with all before it.
    #[cfg_attr(not(feature = "verbs"), expect(unused_variables))]
    pub fn prepare(&self, buffer: Span, is_written: bool) {
        #[cfg(feature = "verbs")]
        if let Some(verbs) = self.verbs.as_ref().filter(|verbs| verbs.has_links()) {
            verbs.device().try_register(buffer, is_written);
        }
    }

    pub fn expose(&mut self, link: &Link, target: Span) -> Option<Exposure> {
        on_rail!(self, link.rail, |rail| rail.expose(link.id, target))
    }

    /// # Safety
    /// See [`Rail::write`].
    pub unsafe fn write(
        &mut self,
        link: &Link,
        source: Span,
        target: RemoteKey,
        receive: u32,
        token: Token,
    ) -> Option<Taken> {
        // SAFETY: passed on from the caller.
        unsafe {
            on_rail!(self, link.rail, |rail| rail.write(link.id, source, target, receive, token))
        }
    }

    /// The rail, and how it works here.
    pub fn describe(&self, rail: RailKind) -> String {
        match (rail, self) {
            (RailKind::Tcp, Self { tcp, .. }) => format!("tcp ({})", tcp.mechanism()),
            #[cfg(feature = "verbs")]
            (RailKind::Verbs, Self { verbs: Some(verbs), .. }) => {
                format!("verbs ({})", verbs.device().describe())
            }
            _ => rail.to_string(),
        }
    }

    pub fn close(&mut self, link: &Link) {
        on_rail!(self, link.rail, |rail| rail.close(link.id));
    }

    /// Whether a rail is in use that holds frames back until `flush`.
    #[inline(always)]
    pub fn may_gather(&self) -> bool {
        #[cfg(feature = "verbs")]
        if self.verbs.as_ref().is_some_and(Verbs::has_links) {
            return true;
        }
        self.tcp.has_links()
    }

    #[inline(always)]
    pub fn flush(&mut self, sink: &mut impl Sink) -> bool {
        on_all_rails!(self, |rail| rail.flush(sink))
    }

    #[inline(always)]
    pub fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let signalled = self.tcp.relies_on_poller() && self.read_poller(sink);
        signalled | on_all_rails!(self, |rail| rail.poll(sink))
    }

    /// Hands the poller's events to their rails. Returns whether there were any.
    pub fn read_poller(&mut self, sink: &mut impl Sink) -> bool {
        let mut any = false;
        for key in self.poller.ready(Some(std::time::Duration::ZERO)) {
            if let Some(kind) = RailKind::ALL.into_iter().find(|kind| *kind as u64 == key >> 32) {
                on_rail!(self, kind, |rail| rail.handle_ready(key as u32, sink));
                any = true;
            }
        }
        any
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
