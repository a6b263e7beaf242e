//! A job's name, and the ports and the file that follow from it.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use fishplate_transport::raw::Credential;
use fishplate_transport::{Domain, Error, Result};

use super::Root;
use crate::call::mix;

/// Below the ports that the kernel hands out, and those of Kubernetes' services.
const GUESSED_PORTS: std::ops::Range<u16> = 20_000..30_000;
const GUESSES: u64 = 4;
/// How long rank 0 waits to hear whose a taken port is.
const TWIN_ANSWER_TIME: Duration = Duration::from_secs(1);

/// The job whose ranks are to meet.
pub(crate) struct Job {
    pub name: String,
    pub credential: Credential,
}

impl Job {
    /// The one that the domain's settings and the launcher name between them, and that meets at `root`.
    pub fn new(domain: &Domain, root: &Root, launchers_name: &str) -> Result<Self> {
        let name = [domain.settings().job.as_deref().unwrap_or_default(), launchers_name].concat();
        if let (Root::Posted { folder, .. }, "") = (root, &*name) {
            return Err(Error::invalid(format_args!(
                "to meet through the folder {}, a job needs a name of its own: set FISHPLATE_JOB",
                folder.display()
            )));
        }
        Ok(Self { credential: domain.credential_for(&name)?, name })
    }

    pub(super) fn answers_at(&self, domain: &Domain, sockets: Vec<SocketAddr>) -> bool {
        let mut connecting = domain.look_for(sockets, self.credential, true);
        connecting.test_until(Instant::now() + TWIN_ANSWER_TIME) && connecting.wait().is_ok()
    }

    fn hash(&self, seed: u64) -> u64 {
        self.name.bytes().fold(mix(1, seed), |hash, byte| mix(hash, byte.into()))
    }

    pub(super) fn file_name(&self) -> String {
        format!("fishplate-root-{:016x}", self.hash(0))
    }

    pub(super) fn ports(&self) -> impl Iterator<Item = u16> {
        let port = |guess| (self.hash(guess) >> 32) as usize % GUESSED_PORTS.len();
        (0..GUESSES).map(move |guess| GUESSED_PORTS.start + port(guess) as u16)
    }
}

/// Continues a name such as "rank 0".
pub(super) fn of_job(job: &Job) -> String {
    if job.name.is_empty() { String::new() } else { format!(" of job {:?}", job.name) }
}
