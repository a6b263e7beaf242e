//! The steps after the proof: agreeing on a rail, falling back if it does not work, and handing the link over.

use std::os::fd::OwnedFd;

use super::greeting::Greeting;
use super::half::{Half, Pair};
use super::{GO, Handshake, Next, OFFER, Role};
use crate::Result;
use crate::control::local::Local;
use crate::control::sockets::{self, broken};
use crate::engine::Driver;
use crate::rail::{PeerId, RailKind};

impl Handshake {
    pub fn admit(&mut self, local: &Local, peer: PeerId) -> Result<()> {
        self.peer = Some(peer);
        let rail = match self.purpose.bond {
            0 => self.pair(local).best_rail(self.is_local)?,
            _ => self.named_rail(local)?,
        };
        self.send_half(local, OFFER, rail, None)
    }

    fn pair<'a>(&'a self, local: &'a Local) -> Pair<'a> {
        Pair { own: &local.address, theirs: &self.theirs.address, purpose: self.purpose }
    }

    /// The rail in the peer's last greeting, if we may use it over this socket.
    pub(super) fn named_rail(&self, local: &Local) -> Result<RailKind> {
        let rail = RailKind::from_bit(self.theirs.rail);
        rail.filter(|rail| local.address.has(*rail) && self.is_local == (*rail == RailKind::Shm))
            .ok_or_else(|| broken("it chose a rail that we cannot use"))
    }

    /// Makes our half, joins it to the peer's if that has come with `files`, and sends it.
    pub(super) fn send_half(
        &mut self,
        local: &Local,
        step: u8,
        rail: RailKind,
        files: Option<Vec<OwnedFd>>,
    ) -> Result<()> {
        let mut reply = Greeting::new(step, &local.name);
        local.drive(|driver| {
            let half = Half::open(&mut driver.rails, rail, self.purpose, &mut reply)
                .or_else(|cause| self.pair(local).fall_back(rail, cause))?;
            let half = self.half.insert(half);
            let joined =
                files.map_or(Ok(()), |files| half.join(&mut driver.rails, &self.theirs, files));
            self.keep_or_fall_back(local, driver, joined)?;
            self.send(
                local,
                reply,
                &self.half.as_ref().map(|half| half.files(&driver.rails)).unwrap_or_default(),
            )
        })
    }

    /// At the acceptor, when the dialler's half has come.
    pub(super) fn handle_ready(
        &mut self,
        local: &Local,
        driver: &mut Driver,
        files: Vec<OwnedFd>,
    ) -> Result<Next> {
        if self.follow_their_rail(local, driver)?
            && let Some(half) = &mut self.half
        {
            let joined = half.join(&mut driver.rails, &self.theirs, files);
            self.keep_or_fall_back(local, driver, joined)?;
        }
        self.probe(local, driver, true)
    }

    /// Falls back as the peer has, if it has. Returns whether our half stays.
    pub(super) fn follow_their_rail(&mut self, local: &Local, driver: &mut Driver) -> Result<bool> {
        let is_same = self.half.as_ref().map(Half::rail) == Some(self.named_rail(local)?);
        let outcome = if is_same { Ok(()) } else { Err(broken("the peer could not use it")) };
        self.keep_or_fall_back(local, driver, outcome).map(|()| is_same)
    }

    fn keep_or_fall_back(
        &mut self,
        local: &Local,
        driver: &mut Driver,
        outcome: Result<()>,
    ) -> Result<()> {
        if let Err(cause) = outcome {
            let rail = self.half.as_ref().map_or(RailKind::Tcp, Half::rail);
            self.discard(driver);
            self.half = Some(self.pair(local).fall_back(rail, cause)?);
        }
        Ok(())
    }

    /// At the acceptor, once both halves are joined.
    pub fn probe(
        &mut self,
        local: &Local,
        driver: &mut Driver,
        is_first_call: bool,
    ) -> Result<Next> {
        let Some(outcome) = self.half.as_ref().and_then(|half| half.probe(driver, is_first_call))
        else {
            return Ok(Next::Probing);
        };
        self.keep_or_fall_back(local, driver, outcome)?;
        self.send(local, Greeting::new(GO, &local.name), &[]).map(|()| Next::Agreed)
    }

    pub fn discard(&mut self, driver: &mut Driver) {
        if let Some(half) = self.half.take() {
            half.discard(&mut driver.rails);
        }
    }

    /// Returns whether the engine has taken the link.
    pub fn attach(mut self, local: &Local) -> bool {
        local.drive(|driver| {
            let is_wanted = |peer: &PeerId| match self.purpose.bond {
                0 => !driver.protocol.is_settled(*peer),
                _ => driver.bond_of(*peer).is_some(),
            };
            let Some(peer) = self.peer.filter(is_wanted) else {
                self.discard(driver);
                return false;
            };
            let (half, name) = (self.half.take().expect("a rail was agreed"), self.theirs.text());
            let Self { socket, theirs, purpose, role, .. } = self;
            let pair = Pair { own: &local.address, theirs: &theirs.address, purpose };
            if let Some(bond) = driver.bond_of(peer) {
                let route =
                    if let Role::PathDialler { route, .. } = role { route } else { usize::MAX };
                let attached =
                    half.into_path(&mut driver.rails, (bond, route), socket, pair, &theirs);
                driver.rails.bonds.expect(bond, purpose.path, false);
                return attached
                    .inspect_err(|cause| tracing::debug!("no further path to {name}: {cause}"))
                    .is_ok();
            }
            let link = if half.rail() == RailKind::Shm {
                half.into_shm_link(&mut driver.rails, peer, socket, pair, &theirs)
            } else {
                if let Some(address) = sockets::remote_address(&socket) {
                    driver.protocol.locate(peer, address);
                }
                let link = driver.add_bond(peer, &name, driver.rails.bonds.affordable_sizes());
                let attached =
                    half.into_path(&mut driver.rails, (link.id, 0), socket, pair, &theirs);
                attached.map(|()| link).inspect_err(|_| drop(driver.rails.close(link)))
            };
            let attached = link.map(|link| driver.handle_link(peer, link, name));
            attached.map_err(|cause| driver.protocol.to_fail.push((peer, cause))).is_ok()
        })
    }
}
