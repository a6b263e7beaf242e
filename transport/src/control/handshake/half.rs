//! Our half of a link on each kind of rail, from its making to its use.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use super::Purpose;
use super::greeting::Greeting;
use crate::bond::PathSpec;
use crate::control::sockets::{self, broken};
use crate::engine::Driver;
use crate::links::{Link, Rails};
use crate::os::fork::Descriptor;
use crate::rail::{LinkId, NetworkLink, PeerId, RailKind, shm, tcp};
use crate::{Address, Error, ErrorKind, Result};

/// Our half of a link that is being made.
pub(super) enum Half {
    /// The ring that we will read, and the files that the peer has passed.
    Shm {
        ring: OwnedFd,
        theirs: Vec<OwnedFd>,
    },
    Tcp,
    #[cfg(feature = "verbs")]
    Verbs(NetworkLink),
}

/// The two domains of a handshake.
#[derive(Clone, Copy)]
pub(super) struct Pair<'a> {
    pub own: &'a Address,
    pub theirs: &'a Address,
    pub purpose: Purpose,
}

impl Pair<'_> {
    fn both_have(self, rail: RailKind) -> bool {
        self.own.has(rail) && self.theirs.has(rail)
    }

    /// The best rail that a socket of this kind can lead to.
    pub fn best_rail(self, is_local: bool) -> Result<RailKind> {
        let candidates: &[_] =
            if is_local { &[RailKind::Shm] } else { &[RailKind::Verbs, RailKind::Tcp] };
        candidates.iter().copied().find(|rail| self.both_have(*rail)).ok_or_else(|| {
            let (own, theirs) = (self.own.rails(), self.theirs.rails());
            Error::new(
                ErrorKind::Refused,
                format_args!("no rail joins {own} to {theirs}; see FISHPLATE_RAILS"),
            )
        })
    }

    /// What to use now that `rail` has failed with `cause`.
    pub fn fall_back(self, rail: RailKind, cause: Error) -> Result<Half> {
        if rail != RailKind::Verbs || !self.both_have(RailKind::Tcp) || self.purpose.bond != 0 {
            return Err(cause);
        }
        tracing::warn!("using TCP instead of verbs for {}: {cause}", self.theirs);
        Ok(Half::Tcp)
    }
}

impl Half {
    /// Makes our half, and writes what the peer must know of it into `reply`.
    #[cfg_attr(not(feature = "verbs"), expect(unused_variables))]
    pub fn open(
        rails: &mut Rails,
        rail: RailKind,
        purpose: Purpose,
        reply: &mut Greeting,
    ) -> Result<Self> {
        match (rail, rails) {
            (RailKind::Shm, _) => Ok(Self::Shm { ring: shm::create_ring()?, theirs: Vec::new() }),
            (RailKind::Tcp, _) => Ok(Self::Tcp),
            #[cfg(feature = "verbs")]
            (RailKind::Verbs, rails) if usize::from(purpose.card) < rails.network.verbs.len() => {
                let is_extra = purpose.bond != 0 && purpose.ordinal > 0;
                let (id, offer) = rails.network.verbs[usize::from(purpose.card)].open(is_extra)?;
                reply.offer[..size_of_val(&offer)].copy_from_slice(bytemuck::bytes_of(&offer));
                rails.uses_network = true;
                Ok(Self::Verbs(NetworkLink { rail, card: purpose.card, id }))
            }
            _ => Err(broken("it chose a rail that we do not have")),
        }
    }

    pub fn rail(&self) -> RailKind {
        match self {
            Self::Shm { .. } => RailKind::Shm,
            Self::Tcp => RailKind::Tcp,
            #[cfg(feature = "verbs")]
            Self::Verbs(_) => RailKind::Verbs,
        }
    }

    /// What goes to the peer beside the greeting.
    pub fn files<'a>(&'a self, rails: &'a Rails) -> Vec<BorrowedFd<'a>> {
        match self {
            Self::Shm { ring, .. } => vec![ring.as_fd(), rails.shm.heap().file().as_fd()],
            _ => Vec::new(),
        }
    }

    /// Takes in the peer's half.
    #[cfg_attr(not(feature = "verbs"), expect(unused_variables))]
    pub fn join(
        &mut self,
        rails: &mut Rails,
        greeting: &Greeting,
        files: Vec<OwnedFd>,
    ) -> Result<()> {
        match (self, rails) {
            (Self::Shm { theirs, .. }, _) => *theirs = files,
            #[cfg(feature = "verbs")]
            (Self::Verbs(link), rails) => {
                let offer = &greeting.offer[..size_of::<crate::rail::verbs::Offer>()];
                rails.network.verbs[usize::from(link.card)]
                    .connect(link.id, &bytemuck::pod_read_unaligned(offer))?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Whether data really passes, once that is known. Two RDMA devices may be on different fabrics.
    #[cfg_attr(not(feature = "verbs"), expect(unused_variables))]
    pub fn probe(&self, driver: &mut Driver, is_first_call: bool) -> Option<Result<()>> {
        #[cfg(feature = "verbs")]
        if let Self::Verbs(link) = self {
            if is_first_call {
                driver.rails.network.verbs[usize::from(link.card)].probe(link.id);
            }
            driver.poll();
            return driver.rails.network.verbs[usize::from(link.card)].probed(link.id);
        }
        Some(Ok(()))
    }

    /// Hands the socket over to the shared-memory rail. `greeting` is the peer's last.
    pub fn into_shm_link(
        self,
        rails: &mut Rails,
        peer: PeerId,
        socket: Descriptor,
        pair: Pair<'_>,
        greeting: &Greeting,
    ) -> Result<Link> {
        let Self::Shm { ring: ours, theirs } = self else {
            unreachable!("the caller has looked at the rail")
        };
        let [ring, heap] = theirs.try_into().map_err(|_| broken("it passed no shared memory"))?;
        let (has_membarrier, is_second) =
            (greeting.has_membarrier != 0, pair.own.id < pair.theirs.id);
        let other = shm::Counterpart { socket, ring, heap, has_membarrier, is_second };
        Ok(Link { is_shm: true, id: rails.shm.attach(peer, &ours, Some(other))? })
    }

    /// Hands the socket over to a network rail, and makes its link a path of `bond`.
    pub fn into_path(
        self,
        rails: &mut Rails,
        (bond, route): (LinkId, usize),
        socket: Descriptor,
        pair: Pair<'_>,
        greeting: &Greeting,
    ) -> Result<()> {
        let number = pair.purpose.path;
        let Some(path) = rails.bonds.vacancy(bond, number) else {
            self.discard(rails);
            return Err(broken("the path has been given up"));
        };
        let (rail, link, limits) = match self {
            #[cfg(feature = "verbs")]
            Self::Verbs(link) => {
                let verbs = &mut rails.network.verbs[usize::from(link.card)];
                let name = verbs.device().rail_name();
                (
                    name,
                    link,
                    verbs.attach(link.id, path, socket).inspect_err(|_| self.discard(rails))?,
                )
            }
            _ => {
                let is_end_to_end = sockets::ports(&socket)
                    .is_some_and(|[ours, theirs]| greeting.ports == [theirs, ours]);
                let local = sockets::local_ip(&socket)?;
                let interface =
                    sockets::hold_to_interface(&socket, local, sockets::remote_ip(&socket))
                        .unwrap_or(local.to_string());
                let id = rails.network.tcp.attach(
                    path,
                    socket,
                    pair.own.shares_network_with(pair.theirs),
                    is_end_to_end,
                )?;
                (
                    format!("tcp:{interface}"),
                    NetworkLink { rail: RailKind::Tcp, card: 0, id },
                    tcp::LIMITS,
                )
            }
        };
        rails.bonds.attach(
            bond,
            PathSpec { number, route, rail, link, limits, their_card: greeting.card },
        );
        Ok(())
    }

    #[cfg_attr(not(feature = "verbs"), expect(unused_variables))]
    pub fn discard(self, rails: &mut Rails) {
        #[cfg(feature = "verbs")]
        if let Self::Verbs(link) = self {
            rails.network.close(link);
        }
    }
}
