//! A rank that joins one group after another, always at the same address.

use std::net::IpAddr;
use std::sync::Arc;

use fishplate_transport::raw::{Admission, Credential, ListenSocket};
use fishplate_transport::{Domain, Error, ErrorKind, Result};

use super::layout::Layout;
use super::{Card, Contexts, Load, Membership, Process, Seat};
use crate::algorithm::Overrides;

pub(crate) struct Residence {
    pub domain: Domain,
    pub rank: u32,
    pub size: u32,
    pub overrides: Overrides,
    credential: Credential,
    admission: Admission,
    listen_socket: Arc<ListenSocket>,
    /// From the first table on.
    layout: Option<Arc<Layout>>,
}

impl Residence {
    /// Opens the domain to the holders of `credential`, best at `ip`.
    pub fn open(
        domain: &Domain,
        [rank, size]: [u32; 2],
        credential: Credential,
        ip: Option<IpAddr>,
    ) -> Result<Self> {
        Ok(Self {
            domain: domain.clone(),
            rank,
            size,
            overrides: Overrides::from_env()?,
            credential,
            admission: domain.admit(credential),
            listen_socket: Arc::new(domain.open_to_network(ip)?),
            layout: None,
        })
    }

    pub fn card(&self, contexts: &Contexts) -> Card {
        let address = self.listen_socket.address();
        let seat = Seat { address, contexts: contexts.numbers(), process: Process::this() };
        Card::new(self.rank, self.size, self.overrides, 0, seat)
    }

    /// Empty if this rank has yet to be in a group.
    pub fn layout(&self) -> Vec<u32> {
        self.layout.as_deref().map(Layout::to_words).unwrap_or_default()
    }

    /// `layout` is that of any rank that has one.
    pub fn settle(
        &mut self,
        card: &Card,
        load: Load,
        seats: Arc<[Seat]>,
        layout: &[u32],
    ) -> Result<Membership> {
        let known = Layout::from_words(layout, seats.len());
        let is_ours = seats.len() == self.size as usize
            && bytemuck::bytes_of(&seats[self.rank as usize]) == bytemuck::bytes_of(&card.seat);
        if !is_ours || known.is_none() != layout.is_empty() {
            return Err(Error::new(ErrorKind::Mismatch, "what the tracker sent makes no sense"));
        }
        let mut membership = Membership {
            seats,
            credential: self.credential,
            _admission: self.admission.clone(),
            listen_socket: Some(self.listen_socket.clone()),
            cores: load.apply(&self.domain, self.size),
            origin: None,
            layout: None,
        };
        self.layout = Some(Arc::new(known.unwrap_or_else(|| Layout::of(&membership))));
        membership.layout = self.layout.clone();
        Ok(membership)
    }
}
