//! The acceptor's check of a dialler's proof.

use super::{Greeting, Handshake, Purpose};
use crate::control::local::Local;
use crate::control::sockets::gone;
use crate::{Error, ErrorKind, Result};

impl Handshake {
    pub(super) fn check_proof(&mut self, local: &Local) -> Result<()> {
        let Greeting { bond, path, ordinal, card_ip, .. } = self.theirs;
        if bond != 0 {
            let routes = local
                .bonds
                .get(&bond)
                .filter(|it| it.their_id == self.theirs.address.id)
                .filter(|it| self.theirs.is_signed_by(&it.credential, &self.nonces));
            self.credential =
                Some(routes.ok_or_else(|| gone("it has given the connection up"))?.credential);
            self.purpose.rail = self.named_rail(local).ok();
        } else {
            self.find_credential(local)?;
        }
        let card = if self.is_local { 0 } else { local.cards.device_for(card_ip.into(), ordinal) };
        self.purpose =
            Purpose { bond, path: if bond == 0 { 0 } else { path }, card, ordinal, ..self.purpose };
        Ok(())
    }

    fn find_credential(&mut self, local: &Local) -> Result<()> {
        let mut same_job =
            local.keyring.iter().filter(|credential| credential.job == self.theirs.job).peekable();
        let reason = if same_job.peek().is_none() {
            "it belongs to another job; give each job its own port, and all ranks of one the same FISHPLATE_JOB"
        } else {
            "it has another secret; give both sides the same FISHPLATE_SECRET, or the same file ~/.config/fishplate/secret"
        };
        self.credential =
            same_job.find(|credential| self.theirs.is_signed_by(credential, &self.nonces)).copied();
        self.credential.map(drop).ok_or_else(|| Error::new(ErrorKind::Refused, reason))
    }
}
