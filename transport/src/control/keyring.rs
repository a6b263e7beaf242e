//! The credentials that a domain lets in.

use std::sync::{Arc, Weak};

use crate::Credential;

/// So many are still let in after their admissions have ended, so that a late rank hears that the group was left.
const LAPSED_MAX: usize = 64;

/// Keeps the holders of a credential let in, for as long as a clone of it lives.
#[derive(Clone, Default)]
#[must_use = "dropping it lets the credential lapse"]
pub struct Admission(Arc<()>);

impl Admission {
    pub(crate) fn downgrade(&self) -> Weak<()> {
        Arc::downgrade(&self.0)
    }
}

/// Oldest first, each with its admissions.
#[derive(Default)]
pub(super) struct Keyring(Vec<(Credential, Vec<Weak<()>>)>);

impl Keyring {
    pub fn add(&mut self, credential: Credential, admission: Weak<()>) {
        let known = self.0.iter().position(|(other, _)| *other == credential);
        let mut admissions = known.map_or_else(Vec::new, |index| self.0.remove(index).1);
        admissions.retain(|other| !other.ptr_eq(&admission));
        admissions.push(admission);
        self.0.push((credential, admissions));
        let mut lapsed = 0;
        for index in (0..self.0.len()).rev() {
            let admissions = &mut self.0[index].1;
            admissions.retain(|admission| admission.strong_count() > 0);
            lapsed += usize::from(admissions.is_empty());
            if admissions.is_empty() && lapsed > LAPSED_MAX {
                self.0.remove(index);
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Credential> {
        self.0.iter().map(|(credential, _)| credential)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_what_is_in_use_and_the_latest_of_the_rest() {
        let (mut keyring, lasting) = (Keyring::default(), Admission::default());
        let credentials = Vec::from_iter((0..1000).map(|_| Credential::random().unwrap()));
        keyring.add(credentials[0], lasting.downgrade());
        credentials.iter().for_each(|credential| keyring.add(*credential, Weak::new()));
        let latest = &credentials[credentials.len() - LAPSED_MAX..];
        assert!(keyring.iter().eq(credentials[..1].iter().chain(latest)));
    }
}
