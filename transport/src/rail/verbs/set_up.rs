//! Makes a link, tries it, and puts it into service, as the steps of a handshake ask.

use std::sync::Arc;

use rustix::io::Errno;

use super::geometry::Geometry;
use super::sys::Channel;
use super::{CHANNEL_KEY, EVENTS_KEY, Offer, Verbs, buffers, memlock};
use crate::error::During;
use crate::os::fork::Descriptor;
use crate::os::poller::rail_key;
use crate::rail::{Limits, LinkId, PathId, RailKind};
use crate::topology::prefer_node;
use crate::{Error, ErrorKind, Result};

impl Verbs {
    /// Makes a queue pair with its receives posted, as large as the limit on locked memory allows. An
    /// `extra` one is meant for stripes, which need few frames.
    pub fn open(&mut self, is_extra: bool) -> Result<(LinkId, Offer)> {
        let channel = self.channel()?;
        self.read_events();
        if self.port_changed {
            self.device.refresh_port()?;
            self.port_changed = false;
        }
        let mut opened = Err(Errno::NOMEM.into());
        for geometry in Geometry::candidates(buffers::lockable_bytes())
            .filter(|it| !is_extra || it.suits_an_extra_link())
        {
            let insert = || self.table.insert(&self.device, &channel, &geometry);
            opened = prefer_node(self.device.node, || self.device.with_room(insert));
            if opened.is_ok() {
                tracing::debug!(
                    "a link on {} pins {} bytes",
                    self.device.name,
                    geometry.pinned_bytes()
                );
                break;
            }
        }
        self.listed.reserve(self.table.seat_count());
        let action = format_args!("make a queue pair on {}", self.device.name);
        opened.map_err(|cause| memlock::error(action, cause))
    }

    /// Makes the link ready to receive and send. Nothing may be sent until the peer has done the
    /// same.
    pub fn connect(&mut self, link: LinkId, theirs: &Offer) -> Result<()> {
        self.table.get_mut(link).ok_or_else(closed)?.connect(&self.device, theirs)
    }

    /// Starts to find out whether packets pass between the two queue pairs.
    pub fn probe(&mut self, link: LinkId) {
        if let Some(link) = self.table.get_mut(link) {
            link.ping(&mut self.counters);
        }
    }

    /// The outcome of `probe`, once `poll` has seen it.
    pub fn probed(&self, link: LinkId) -> Option<Result<()>> {
        let Some(link) = self.table.get(link) else { return Some(Err(closed())) };
        link.failure.clone().map(Err).or(link.answered.then_some(Ok(())))
    }

    /// Puts the link into service. Only from now on are its arrivals reported, earlier ones first,
    /// and so are its failure and the end of `socket`.
    pub fn attach(&mut self, id: LinkId, path: PathId, socket: Descriptor) -> Result<Limits> {
        let link = self.table.get_mut(id).ok_or_else(closed)?;
        if let Some(failure) = &link.failure {
            return Err(failure.clone());
        }
        self.poller.add(&socket, rail_key(RailKind::Verbs, self.card, id.0))?;
        (link.path, link.socket) = (path, Some(socket));
        self.attached.push(id);
        Ok(link.limits)
    }

    fn channel(&mut self) -> Result<Arc<Channel>> {
        if let Some(channel) = &self.channel {
            return Ok(Arc::clone(channel));
        }
        let channel = Channel::new(&self.device.context).during("make a completion channel")?;
        self.poller.add(&channel, rail_key(RailKind::Verbs, self.card, CHANNEL_KEY))?;
        let watched = self
            .poller
            .add(&*self.device.context, rail_key(RailKind::Verbs, self.card, EVENTS_KEY));
        watched.inspect_err(|_| self.poller.remove(&channel))?;
        Ok(Arc::clone(self.channel.insert(Arc::new(channel))))
    }
}

#[cold]
fn closed() -> Error {
    Error::new(ErrorKind::Cancelled, "the RDMA link was closed")
}
