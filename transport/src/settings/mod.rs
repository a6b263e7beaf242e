//! Settings of a domain, and their defaults from the environment.

mod names;

use std::str::FromStr;
use std::time::{Duration, Instant};

pub use names::UnknownSetting;

use crate::{Error, PciAddress, RailKind, Result, topology};

/// How a [`Domain`](crate::Domain) works. Start from [`Settings::from_env`] and change what you need.
///
/// ```
/// # mod set_up { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doctests.rs")); }
/// # use set_up::*;
/// let mut settings = Settings::from_env()?;
/// settings.rails = RailChoice::parse_list("shm,tcp:lo")?;
/// settings.timeout = std::time::Duration::from_secs(60);
/// let domain = Domain::new(settings)?;
/// assert!(!domain.settings().allows(RailKind::Verbs));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
#[non_exhaustive]
pub struct Settings {
    /// The rails that may carry data. If it is empty, the best for each peer is chosen.
    pub rails: Vec<RailChoice>,
    /// How long a join or an operation may make no progress.
    pub timeout: Duration,
    /// What both sides of a connection must know. Without it, a file in the user's configuration folder
    /// is used. Handles and unique ids carry a secret of their own.
    pub secret: Option<String>,
    /// Keeps jobs that share a secret apart.
    pub job: Option<String>,
    /// The GPU whose nearest network cards to prefer. Without it, they are those nearest the current CUDA context
    /// or else the cores of the thread that makes the domain.
    pub gpu: Option<PciAddress>,
    /// This rank's number among the ranks of its host, by which they spread over equally near cards. Without
    /// it, the cores that the rank is bound to decide.
    pub local_rank: Option<u32>,
}

/// A rail that may carry data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RailChoice {
    /// Shared memory.
    Shm,
    /// TCP.
    Tcp {
        /// The only network interface to listen on.
        interface: Option<String>,
    },
    /// RDMA.
    Verbs(VerbsChoice),
}

/// What to use of an RDMA device. Whatever is `None` is chosen.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VerbsChoice {
    /// The device's name, such as `mlx5_0`.
    pub device: Option<String>,
    /// The device's port, from 1.
    pub port: Option<u8>,
    /// The source GID.
    pub gid_index: Option<u8>,
    /// The traffic class of routed packets.
    pub traffic_class: u8,
    /// The service level, from 0 to 15.
    pub service_level: u8,
    /// The largest path MTU to use, in bytes: one of [`MTUS`](Self::MTUS). A smaller one of either port wins.
    pub mtu: Option<u16>,
}

impl VerbsChoice {
    /// The path MTUs that RDMA knows.
    pub const MTUS: [u16; 5] = [256, 512, 1024, 2048, 4096];
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            rails: Vec::new(),
            timeout: Duration::from_secs(1800),
            secret: None,
            job: None,
            gpu: None,
            local_rank: None,
        }
    }
}

impl Settings {
    /// The defaults, changed by `FISHPLATE_RAILS`, `FISHPLATE_TIMEOUT`, `FISHPLATE_SECRET`,
    /// `FISHPLATE_JOB`, `FISHPLATE_GPU` and the launcher's local rank. If `FISHPLATE_LOG` is set and the
    /// program has no `tracing` subscriber, this also starts one that writes to standard error.
    ///
    /// A variable that is malformed, or whose name is [misspelt](UnknownSetting), is an error.
    pub fn from_env() -> Result<Self> {
        crate::log::start_from_env()?;
        check_names()?;
        let defaults = Self::default();
        let local_rank = topology::local_rank_from_env()?;
        Ok(Self {
            rails: variable("FISHPLATE_RAILS", RailChoice::parse_list)?.unwrap_or_default(),
            timeout: variable("FISHPLATE_TIMEOUT", parse_seconds)?.unwrap_or(defaults.timeout),
            secret: variable("FISHPLATE_SECRET", String::from_str)?,
            job: variable("FISHPLATE_JOB", String::from_str)?,
            gpu: variable("FISHPLATE_GPU", |list| PciAddress::pick(list, local_rank))?,
            local_rank,
        })
    }

    /// Whether `kind` may carry data.
    pub fn allows(&self, kind: RailKind) -> bool {
        self.rails.is_empty() || self.rails.iter().any(|rail| rail.kind() == kind)
    }

    /// When something that starts now has timed out.
    pub fn deadline(&self) -> Instant {
        deadline_after(self.timeout)
    }

    /// The network interfaces that were asked for.
    pub(crate) fn interfaces(&self) -> impl Iterator<Item = &str> {
        self.rails.iter().filter_map(|rail| match rail {
            RailChoice::Tcp { interface } => interface.as_deref(),
            _ => None,
        })
    }
}

/// A name that is far from all of ours may be the program's own, or a later version's.
pub fn check_names() -> Result<()> {
    for unknown in UnknownSetting::all() {
        if unknown.is_misspelt {
            return Err(Error::invalid(unknown));
        }
        tracing::warn!("{unknown}");
    }
    Ok(())
}

/// Reads an environment variable. Space around it is dropped, and an empty one counts as unset.
pub fn variable<T, E: std::fmt::Display>(
    name: &str,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<Option<T>> {
    match std::env::var(name) {
        Err(std::env::VarError::NotPresent) => Ok(None),
        Err(cause) => Err(Error::invalid(format_args!("{name}: {cause}"))),
        Ok(text) if text.trim().is_empty() => Ok(None),
        Ok(text) => parse(text.trim())
            .map(Some)
            .map_err(|cause| Error::invalid(format_args!("{name}={text:?}: {cause}"))),
    }
}

pub(crate) fn deadline_after(timeout: Duration) -> Instant {
    // A timeout of more than a century could overflow the clock.
    Instant::now() + timeout.min(Duration::from_secs(u32::MAX.into()))
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    text.parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .filter(|timeout| !timeout.is_zero())
        .ok_or("expected a positive number of seconds, such as 600 or 0.5")
}

impl RailChoice {
    /// Parses a list such as `shm,tcp:eth0,verbs:mlx5_0`.
    pub fn parse_list(text: &str) -> Result<Vec<Self>> {
        let items = text.split(',').filter(|item| !item.trim().is_empty());
        let rails = items.map(str::parse).collect::<Result<Vec<_>>>()?;
        if rails.is_empty() { Err(Error::invalid("the list names no rail")) } else { Ok(rails) }
    }

    /// The kind of rail.
    pub fn kind(&self) -> RailKind {
        match self {
            Self::Shm => RailKind::Shm,
            Self::Tcp { .. } => RailKind::Tcp,
            Self::Verbs(_) => RailKind::Verbs,
        }
    }
}

impl FromStr for RailChoice {
    type Err = Error;

    /// Parses `shm`, `tcp[:INTERFACE]` or `verbs[:DEVICE][:OPTION=N]…`.
    fn from_str(text: &str) -> Result<Self> {
        let (kind, rest) = text.split_once(':').unwrap_or((text, ""));
        let rest = rest.trim();
        match kind.trim().to_lowercase().as_str() {
            "shm" if rest.is_empty() => Ok(Self::Shm),
            "tcp" => Ok(Self::Tcp { interface: (!rest.is_empty()).then(|| rest.to_owned()) }),
            "verbs" => parse_verbs(rest).map(Self::Verbs),
            _ => Err(Error::invalid(format_args!(
                "{:?} is no rail; use shm, tcp, tcp:INTERFACE, verbs or verbs:DEVICE",
                text.trim()
            ))),
        }
    }
}

fn parse_verbs(text: &str) -> Result<VerbsChoice> {
    let mut choice = VerbsChoice::default();
    for part in text.split(':').map(str::trim).filter(|part| !part.is_empty()) {
        let (name, value) = part.split_once('=').unwrap_or((part, ""));
        let mtu = value.trim().parse().ok().filter(|mtu| VerbsChoice::MTUS.contains(mtu));
        match (name.trim().to_lowercase().as_str(), value.trim().parse::<u8>()) {
            _ if name == part && choice.device.is_none() => choice.device = Some(part.to_owned()),
            ("port", Ok(port @ 1..)) => choice.port = Some(port),
            ("gid", Ok(index)) => choice.gid_index = Some(index),
            ("tc", Ok(class)) => choice.traffic_class = class,
            ("sl", Ok(level @ ..16)) => choice.service_level = level,
            ("mtu", _) if mtu.is_some() => choice.mtu = mtu,
            _ => {
                return Err(Error::invalid(format_args!(
                    "{part:?} is no verbs option; use port=1..255, gid=0..255, tc=0..255, sl=0..15 \
                     or mtu=256, 512, 1024, 2048 or 4096"
                )));
            }
        }
    }
    Ok(choice)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rail_list_may_have_any_case_and_spacing() {
        let verbs = VerbsChoice {
            device: Some("mlx5_0".into()),
            gid_index: Some(3),
            traffic_class: 106,
            mtu: Some(1024),
            ..VerbsChoice::default()
        };
        let tcp = RailChoice::Tcp { interface: Some("eth0".into()) };
        assert_eq!(
            RailChoice::parse_list(" SHM, Tcp : eth0 ,verbs:mlx5_0:GID=3: tc = 106:mtu=1024,\r")
                .unwrap(),
            [RailChoice::Shm, tcp, RailChoice::Verbs(verbs)]
        );
    }

    #[test]
    fn a_bad_rail_is_named() {
        for (text, culprit) in [
            ("shm,udp", "udp"),
            ("verbs:sl=16", "sl=16"),
            ("verbs:mtu=1500", "mtu=1500"),
            ("verbs:a:b", "\"b\""),
        ] {
            let error = RailChoice::parse_list(text).unwrap_err().to_string();
            assert!(error.contains(culprit), "{error}");
        }
    }
}
