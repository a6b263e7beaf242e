//! A rank that is open to the others of its job. With recovery it joins one epoch after another, at the same address.

use std::net::IpAddr;
use std::sync::Arc;

use fishplate_transport::raw::{Admission, Credential, ListenSocket};
use fishplate_transport::{Domain, Error, ErrorKind, Result};

use super::layout::Layout;
use super::process::Process;
use super::{Contact, Contexts, Load, Membership, Profile};
use crate::algorithm::Overrides;

pub(crate) struct Applicant {
    pub domain: Domain,
    pub rank: u32,
    pub size: u32,
    pub overrides: Overrides,
    credential: Credential,
    admission: Admission,
    listen_socket: Arc<ListenSocket>,
    /// From the first epoch on.
    layout: Option<Arc<Layout>>,
}

impl Applicant {
    /// Opens the domain to the holders of `credential`, best at `ip`.
    pub fn open(
        domain: &Domain,
        [rank, size]: [u32; 2],
        overrides: Overrides,
        credential: Credential,
        ip: Option<IpAddr>,
    ) -> Result<Self> {
        Ok(Self {
            domain: domain.clone(),
            rank,
            size,
            overrides,
            credential,
            admission: domain.admit(credential),
            listen_socket: Arc::new(domain.open_to_network(ip)?),
            layout: None,
        })
    }

    pub fn profile(&self, contexts: &Contexts) -> Profile {
        let address = self.listen_socket.address();
        let contact = Contact { address, contexts: contexts.numbers(), process: Process::this() };
        Profile::new(self.rank, self.size, self.overrides, contact)
    }

    /// Empty if this rank has yet to be in a group.
    pub fn layout(&self) -> Vec<u32> {
        self.layout.as_deref().map(Layout::to_words).unwrap_or_default()
    }

    pub fn membership(&self, load: Load, contacts: Arc<[Contact]>) -> Membership {
        Membership {
            contacts,
            credential: self.credential,
            _admission: self.admission.clone(),
            listen_socket: Some(self.listen_socket.clone()),
            cores: load.apply(&self.domain, self.size),
            origin: None,
            layout: None,
        }
    }

    /// The same from a tracker's table. `layout` is that of any rank that has one.
    pub fn membership_of_epoch(
        &mut self,
        profile: &Profile,
        load: Load,
        contacts: Arc<[Contact]>,
        layout: &[u32],
    ) -> Result<Membership> {
        let known = Layout::from_words(layout, contacts.len());
        let is_ours = profile.is_in(&contacts);
        if !is_ours || known.is_none() != layout.is_empty() {
            return Err(Error::new(ErrorKind::Mismatch, "what the tracker sent makes no sense"));
        }
        let mut membership = self.membership(load, contacts);
        self.layout = Some(Arc::new(known.unwrap_or_else(|| Layout::of(&membership))));
        membership.layout = self.layout.clone();
        Ok(membership)
    }
}
