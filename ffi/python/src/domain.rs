//! Domains, and joining groups on them.

use std::time::{Duration, Instant};

use fishplate::{
    Error, ErrorKind, Joining, RailChoice, RecoveryOptions, Rendezvous, Settings, UniqueId,
};
use pyo3::prelude::*;

use crate::error::{Result, invalid};
use crate::group::Group;
use crate::waiting::{duration, in_slices};

/// A process's rails and connections, which its groups share.
#[pyclass(frozen, weakref, module = "fishplate._native")]
pub struct Domain(pub fishplate::Domain);

fn timeout_of(seconds: f64) -> Result<Duration> {
    Some(duration(seconds)?)
        .filter(|timeout| !timeout.is_zero())
        .ok_or_else(|| invalid("the timeout must be more than 0"))
}

fn with_recovery(rendezvous: Rendezvous, recover: Option<bool>) -> Result<Rendezvous> {
    let Some(recover) = recover else { return Ok(rendezvous) };
    Ok(rendezvous.with_recovery(recover.then(RecoveryOptions::from_env).transpose()?))
}

#[pymethods]
impl Domain {
    /// What is `None` comes from the environment.
    #[new]
    #[pyo3(signature = (rails=None, timeout=None, secret=None, job=None))]
    fn new(
        py: Python<'_>,
        rails: Option<&str>,
        timeout: Option<f64>,
        secret: Option<String>,
        job: Option<String>,
    ) -> Result<Self> {
        let mut settings = Settings::from_env()?;
        settings.rails = rails.map_or(Ok(settings.rails), RailChoice::parse_list)?;
        settings.timeout = timeout.map_or(Ok(settings.timeout), timeout_of)?;
        (settings.secret, settings.job) = (secret.or(settings.secret), job.or(settings.job));
        Ok(Self(py.detach(|| fishplate::Domain::new(settings))?))
    }

    #[getter]
    fn timeout(&self) -> f64 {
        self.0.settings().timeout.as_secs_f64()
    }

    /// Equal for domains in one network namespace of one machine.
    #[getter]
    fn host(&self) -> String {
        let (machine, network) = self.0.host();
        format!("{machine:x}-{network:x}")
    }

    #[getter]
    fn is_inherited(&self) -> bool {
        self.0.engine().is_inherited()
    }

    /// An id that is served for `timeout` seconds, on the domain's rails.
    fn unique_id(&self, py: Python<'_>, timeout: f64, is_for_this_host: bool) -> Result<Vec<u8>> {
        let mut settings = self.0.settings().clone();
        settings.timeout = timeout_of(timeout)?;
        let make = if is_for_this_host { UniqueId::for_this_host } else { UniqueId::with_settings };
        Ok(py.detach(|| make(settings))?.to_bytes().into())
    }

    /// Without `recover`, the environment decides that too.
    fn join_from_env(&self, py: Python<'_>, recover: Option<bool>) -> Result<Group> {
        self.join(py, with_recovery(Rendezvous::from_env()?, recover)?, None)
    }

    fn join_at_root(
        &self,
        py: Python<'_>,
        root: &str,
        rank: u32,
        size: u32,
        recover: Option<bool>,
    ) -> Result<Group> {
        self.join(py, with_recovery(Rendezvous::at_root(root, rank, size), recover)?, None)
    }

    /// It gives up after `limit` seconds, or the domain's timeout if that is sooner.
    #[pyo3(signature = (id, rank, size, limit=None))]
    fn join_by_id(
        &self,
        py: Python<'_>,
        id: &[u8],
        rank: u32,
        size: u32,
        limit: Option<f64>,
    ) -> Result<Group> {
        let rendezvous = Rendezvous::by_id(UniqueId::from_bytes(id)?, rank, size);
        self.join(py, rendezvous, limit.map(duration).transpose()?)
    }
}

impl Domain {
    fn join(
        &self,
        py: Python<'_>,
        rendezvous: Rendezvous,
        limit: Option<Duration>,
    ) -> Result<Group> {
        py.detach(|| {
            let (joining, began) =
                (fishplate::Group::start_join(&self.0, rendezvous)?, Instant::now());
            if !in_slices(limit, |until| has_joined(&joining, began, until))? {
                let message = format!("no group formed within {:.1?}", began.elapsed());
                return Err(Error::new(ErrorKind::TimedOut, message).into());
            }
            Ok(Group::new(joining.wait()?))
        })
    }
}

/// Looks the less often the longer the join has taken, which adds a tenth to its time at most.
fn has_joined(joining: &Joining, began: Instant, until: Instant) -> bool {
    while !joining.test() {
        let Some(left) = until.checked_duration_since(Instant::now()) else { return false };
        std::thread::sleep((began.elapsed() / 10).min(left));
    }
    true
}
