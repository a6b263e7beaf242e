//! What a dial that fails tells of its peer.

use super::Protocol;
use crate::rail::PeerId;
use crate::{Error, ErrorKind};

/// Why a peer could not be dialled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absence {
    /// Its host answers that it is not there.
    Ended,
    /// Its host does not answer. It may be alive behind a broken network.
    OutOfReach,
    /// It turned us away, or we lacked the means to connect.
    Unexplained,
}

impl Protocol {
    pub fn handle_absence(&mut self, peer: PeerId, cause: Error) {
        let (absence, cause) = match cause.kind() {
            ErrorKind::PeerFailed => (Absence::Ended, cause),
            ErrorKind::Unreachable => {
                (Absence::OutOfReach, Error::new(ErrorKind::PeerFailed, cause))
            }
            _ => (Absence::Unexplained, cause),
        };
        self.peer(peer).absence = Some(absence);
        self.to_fail.push((peer, cause));
    }

    pub fn absence(&self, peer: PeerId) -> Option<Absence> {
        self.peers.get(peer.0 as usize)?.absence
    }
}
