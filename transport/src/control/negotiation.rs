//! Setting up the rail that a handshake has chosen.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::net::sockopt;

use super::greeting::{Greeting, broken};
use crate::engine::Driver;
use crate::rail::{Link, PeerId, RailKind, Rails, shm, tcp};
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
    Verbs(crate::rail::LinkId),
}

/// The two domains of a handshake.
#[derive(Clone, Copy)]
pub(super) struct Pair<'a> {
    pub own: &'a Address,
    pub theirs: &'a Address,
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
        if rail != RailKind::Verbs || !self.both_have(RailKind::Tcp) {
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
        peer: PeerId,
        reply: &mut Greeting,
    ) -> Result<Self> {
        match (rail, rails) {
            (RailKind::Shm, _) => Ok(Self::Shm { ring: shm::create_ring()?, theirs: Vec::new() }),
            (RailKind::Tcp, _) => Ok(Self::Tcp),
            #[cfg(feature = "verbs")]
            (RailKind::Verbs, Rails { verbs: Some(verbs), .. }) => {
                let (link, offer) = verbs.open(peer)?;
                reply.offer[..size_of_val(&offer)].copy_from_slice(bytemuck::bytes_of(&offer));
                Ok(Self::Verbs(link))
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
            (Self::Verbs(link), Rails { verbs: Some(verbs), .. }) => {
                let offer = &greeting.offer[..size_of::<crate::rail::verbs::Offer>()];
                verbs.connect(*link, &bytemuck::pod_read_unaligned(offer))?;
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
                driver.rails.verbs.as_mut()?.probe(*link);
            }
            driver.poll();
            return driver.rails.verbs.as_ref()?.probed(*link);
        }
        Some(Ok(()))
    }

    /// Hands the socket over to the rail. `greeting` is the peer's last.
    pub fn attach(
        self,
        rails: &mut Rails,
        peer: PeerId,
        socket: OwnedFd,
        pair: Pair<'_>,
        greeting: &Greeting,
    ) -> Result<Link> {
        let rail = self.rail();
        if rail != RailKind::Shm {
            let _ = keep_alive(&socket);
        }
        let (id, limits) = match self {
            Self::Shm { ring: ours, theirs } => {
                let [ring, heap] =
                    theirs.try_into().map_err(|_| broken("it passed no shared memory"))?;
                let other = shm::Counterpart {
                    socket,
                    ring,
                    heap,
                    has_membarrier: greeting.has_membarrier != 0,
                    is_second: pair.own.id < pair.theirs.id,
                };
                (rails.shm.attach(peer, &ours, Some(other))?, shm::LIMITS)
            }
            Self::Tcp => (
                rails.tcp.attach(peer, socket, pair.own.shares_network_with(pair.theirs))?,
                tcp::LIMITS,
            ),
            #[cfg(feature = "verbs")]
            Self::Verbs(link) => {
                let verbs = rails.verbs.as_mut().expect("the half was made on this rail");
                (link, verbs.attach(link, socket).inspect_err(|_| self.discard(rails))?)
            }
        };
        Ok(Link { rail, id, limits })
    }

    #[cfg_attr(not(feature = "verbs"), expect(unused_variables))]
    pub fn discard(self, rails: &mut Rails) {
        #[cfg(feature = "verbs")]
        if let (Self::Verbs(link), Some(verbs)) = (self, &mut rails.verbs) {
            crate::rail::Rail::close(verbs, link);
        }
    }
}

/// Has the kernel notice within half a minute that the host at the end of an idle connection has gone.
fn keep_alive(socket: &OwnedFd) -> rustix::io::Result<()> {
    sockopt::set_tcp_keepidle(socket, Duration::from_secs(10))?;
    sockopt::set_tcp_keepintvl(socket, Duration::from_secs(3))?;
    sockopt::set_tcp_keepcnt(socket, 6)?;
    sockopt::set_socket_keepalive(socket, true)
}
