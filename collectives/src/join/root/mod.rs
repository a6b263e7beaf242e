//! Where rank 0 listens while the group forms, and how the others find it.

mod file;
mod job;

use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::{Duration, Instant};

use fishplate_transport::raw::{config_folder, on_all_interfaces, resolve};
use fishplate_transport::{Domain, Error, ErrorKind, ListenComm, Result, SendComm};

use self::file::RootFile;
pub(crate) use self::job::Job;
use self::job::of_job;
use super::timer::JoinTimer;
use super::waiter::Waiter;

/// How long to look for rank 0 in a folder that other hosts most likely do not see.
const UNSHARED_FOLDER_TIME: Duration = Duration::from_secs(10);
/// The pause between two tries is this part of the time since the first, within these bounds.
const PAUSE_SHARE: u32 = 8;
const PAUSE_MIN: Duration = Duration::from_millis(1);
const PAUSE_MAX: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(crate) enum Root {
    /// Without a port, rank 0 takes the first free one of a few that follow from the job's name.
    At { host: String, port: Option<u16>, is_loopback: bool },
    /// Rank 0 listens anywhere, and says where in a file.
    Posted { folder: PathBuf, may_be_unshared: bool },
}

impl FromStr for Root {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        if text.starts_with('/') {
            return Ok(Self::Posted { folder: text.into(), may_be_unshared: false });
        }
        let parts = text.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
        match parts.map(|(host, port)| (without_brackets(host), port)) {
            Some((host, port @ 1..)) if !host.is_empty() && !host.contains(char::is_whitespace) => {
                let is_loopback = Self::means_this_host(host);
                Ok(Self::At { host: host.to_owned(), port: Some(port), is_loopback })
            }
            _ => Err(Error::invalid(format_args!(
                "cannot use {text:?} as host:port or [IPv6]:port, with a port from 1 to 65535, or as /folder"
            ))),
        }
    }
}

fn without_brackets(host: &str) -> &str {
    host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host)
}

impl Root {
    pub const ADVICE: &str = "give every rank FISHPLATE_ROOT=HOST:PORT, with the host of rank 0 and any \
         free port (mpirun -x FISHPLATE_ROOT=..., mpiexec -genv FISHPLATE_ROOT ...)";

    /// A host's own name may resolve to loopback too, but that says nothing of where the other ranks are.
    pub fn means_this_host(host: &str) -> bool {
        host.eq_ignore_ascii_case("localhost")
            || host.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
    }

    pub fn guessed_here() -> Self {
        Self::At { host: Ipv4Addr::LOCALHOST.to_string(), port: None, is_loopback: true }
    }

    pub fn guessed_on(host: &str) -> Self {
        Self::At { host: without_brackets(host).to_owned(), port: None, is_loopback: false }
    }

    /// Beside the secret, which has to reach all hosts anyway. `is_here` says that rank 0 is on this one.
    pub fn posted_at_home(is_here: bool) -> Option<Self> {
        let folder = config_folder()?;
        Some(Self::Posted { may_be_unshared: !is_here && file::is_on_own_disk(&folder), folder })
    }

    /// What to try if ranks stay away. It continues a sentence.
    pub fn advice(&self) -> String {
        match self {
            Self::At { port: Some(_), .. } | Self::At { is_loopback: true, .. } => String::new(),
            Self::At { host, .. } => {
                format!("; if some host cannot reach {host}, {}", Self::ADVICE)
            }
            Self::Posted { folder, .. } => {
                format!("; unless all hosts share {}, {}", folder.display(), Self::ADVICE)
            }
        }
    }

    fn sockets(&self, job: &Job) -> Result<Vec<SocketAddr>> {
        let (host, port) = match self {
            Self::At { host, port, .. } => (host, port),
            Self::Posted { folder, .. } => return file::read(folder, &job.file_name()),
        };
        let ports = port.map_or_else(|| job.ports().collect(), |port| vec![port]);
        let ips = resolve(&match host.contains(':') {
            true => format!("[{host}]:{}", ports[0]),
            false => format!("{host}:{}", ports[0]),
        })?;
        let at = |port: u16| {
            ips.iter().copied().map(move |mut socket| {
                socket.set_port(port);
                socket
            })
        };
        Ok(ports.into_iter().flat_map(at).collect())
    }

    /// Our address towards the root, which the other ranks should try first. For a job on one host, that is no
    /// outside address.
    pub fn own_ip(&self, job: &Job) -> Option<IpAddr> {
        let Self::At { is_loopback, .. } = self else { return None };
        let sockets = self.sockets(job).ok()?;
        let mut ips =
            sockets.into_iter().filter(|it| !it.ip().is_unspecified()).filter_map(ip_towards);
        ips.find(|ip| ip.is_loopback() == *is_loopback)
    }

    /// For the `keeper`: rank 0 or a tracker. Ranks find the listener for as long as the root file lives, if there is one.
    pub fn listen(
        &self,
        domain: &Domain,
        job: &Job,
        keeper: &str,
    ) -> Result<(ListenComm, Option<RootFile>)> {
        let everywhere = |port: u16| {
            on_all_interfaces(|ip| domain.listen_for((ip, port).into(), job.credential))
        };
        let listener = match self {
            Self::Posted { folder, .. } => {
                let listener = everywhere(0)?;
                let port = listener.local_address().map_or(0, |bound| bound.port());
                let address = listener.handle().address();
                let sockets = address.sockets().chain([(Ipv4Addr::LOCALHOST, port).into()]);
                return Ok((listener, Some(RootFile::post(folder, &job.file_name(), sockets)?)));
            }
            // A name may stand for other addresses on other hosts, and need not resolve on this one.
            Self::At { host, port, is_loopback: false }
                if port.is_none() || host.parse::<IpAddr>().is_err() =>
            {
                port.map_or_else(|| first_success(job.ports().map(everywhere)), everywhere)
            }
            Self::At { port, .. } => {
                let tries = if port.is_some() { 1 } else { usize::MAX };
                let sockets = self.sockets(job)?.into_iter().take(tries);
                first_success(sockets.map(|at| domain.listen_for(at, job.credential)))
            }
        };
        let listener = listener.and_then(|it| self.refuse_twin(domain, job, &it).map(|()| it));
        listener.map(|listener| (listener, None)).map_err(|error| {
            Error::new(
                error.kind(),
                format_args!(
                    "{keeper}{} {error}; FISHPLATE_ROOT must name {keeper}'s host, and a port that no other \
                     job or program has",
                    of_job(job)
                ),
            )
        })
    }

    /// Whether some process of the job listens here now.
    pub fn answers(&self, domain: &Domain, job: &Job) -> bool {
        self.sockets(job).is_ok_and(|sockets| job.answers_at(domain, sockets))
    }

    /// If a guess that we passed over is held by a job of the same name, our ranks would join that one.
    fn refuse_twin(&self, domain: &Domain, job: &Job, listener: &ListenComm) -> Result<()> {
        let (Self::At { port: None, .. }, Some(own)) = (self, listener.local_address()) else {
            return Ok(());
        };
        let ip = if own.ip().is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { own.ip() };
        let passed = job.ports().take_while(|port| *port != own.port());
        let sockets = Vec::from_iter(passed.map(|port| SocketAddr::new(ip, port)));
        if !sockets.is_empty() && job.answers_at(domain, sockets) {
            return Err(Error::invalid(
                "is already running on this host: give each job a FISHPLATE_JOB or a FISHPLATE_ROOT of its own",
            ));
        }
        Ok(())
    }

    /// For the other ranks. They try until the `keeper` listens.
    pub fn reach(
        &self,
        domain: &Domain,
        job: &Job,
        timer: &mut JoinTimer,
        waiter: &Waiter,
        keeper: &str,
    ) -> Result<SendComm> {
        let (start, is_guess) = (Instant::now(), !matches!(self, Self::At { port: Some(_), .. }));
        let facts = |cause: &dyn std::fmt::Display| {
            format!("{keeper} cannot be reached {self}: {cause}{}", self.advice())
        };
        loop {
            let cause = match self.sockets(job) {
                // Kubernetes has no name for a pod until that runs.
                Err(cause) => cause,
                Ok(sockets) => {
                    let connecting = domain.look_for(sockets.clone(), job.credential, is_guess);
                    let silence = || facts(&format_args!("no answer from {sockets:?}"));
                    match timer.connect(connecting, waiter, silence)? {
                        Ok(comm) => return Ok(comm),
                        Err(cause)
                            if matches!(
                                cause.kind(),
                                ErrorKind::Unreachable | ErrorKind::Closed
                            ) =>
                        {
                            cause
                        }
                        Err(cause) => {
                            let message =
                                format!("cannot join {keeper}{} {self}: {cause}", of_job(job));
                            return Err(Error::new(cause.kind(), message));
                        }
                    }
                }
            };
            if matches!(self, Self::Posted { may_be_unshared: true, .. })
                && start.elapsed() > UNSHARED_FOLDER_TIME
            {
                return Err(Error::invalid(facts(&cause)));
            }
            let pause = (start.elapsed() / PAUSE_SHARE).clamp(PAUSE_MIN, PAUSE_MAX);
            waiter.sleep_until(timer.next_check().min(Instant::now() + pause))?;
            timer.check(|| facts(&cause))?;
        }
    }
}

/// The address that the kernel would send from. Connecting a UDP socket sends nothing.
fn ip_towards(remote: SocketAddr) -> Option<IpAddr> {
    let socket = UdpSocket::bind(if remote.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
    socket.connect(remote).ok()?;
    Some(socket.local_addr().ok()?.ip().to_canonical())
}

/// Or the last error. There is at least one try.
fn first_success<T>(mut tries: impl Iterator<Item = Result<T>>) -> Result<T> {
    let mut outcome = tries.next().expect("there is a first try");
    while outcome.is_err()
        && let Some(next) = tries.next()
    {
        outcome = next;
    }
    outcome
}

impl std::fmt::Display for Root {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::At { host, port: None, .. } => write!(f, "on {host}"),
            Self::At { host, port: Some(port), .. } if host.contains(':') => {
                write!(f, "at [{host}]:{port}")
            }
            Self::At { host, port: Some(port), .. } => write!(f, "at {host}:{port}"),
            Self::Posted { folder, .. } => write!(f, "through {}", folder.display()),
        }
    }
}
