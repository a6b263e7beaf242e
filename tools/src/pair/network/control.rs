//! How the two ends meet, and what they say over TCP beside the link under test.
//!
//! That way each hears why the other has failed, even if the link has never worked.

use std::fmt;
use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use fishplate::{Domain, ErrorKind, ListenComm, RailChoice, RecvComm, SendComm, Settings};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::diagnosis::Source;
use super::link::decode;
use super::ports::CounterChange;
use crate::bench::is_follower;
use crate::host;
use crate::pair::cli::options::Options;
use crate::report::say;

const DEFAULT_PORT: u16 = 18515;
/// Lets in any client, as perftest does. The server offers nothing but scratch buffers.
const PUBLIC_SECRET: &str = "fishplate benchmark, open to all";
/// Scripts start the server in the background and the client straight after.
const SERVER_START_TIME: Duration = Duration::from_secs(3);
const RETRY_INTERVAL: Duration = Duration::from_millis(10);
/// For a connect, or for an answer that takes no work.
pub const PATIENCE: Duration = Duration::from_secs(60);
const WORD_BYTES_MAX: usize = 64 << 10;
/// What scripts wait for in the output of perftest's server.
const BANNER: &str = "\n************************************\n\
                      * Waiting for client to connect... *\n\
                      ************************************";

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Client,
    Server,
}

impl Role {
    pub fn other(self) -> Self {
        if self == Self::Client { Self::Server } else { Self::Client }
    }

    /// Ours and theirs, as the client's and the server's.
    pub fn sort<T>(self, own: T, other: T) -> [T; 2] {
        if self == Self::Client { [own, other] } else { [other, own] }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Client { "client" } else { "server" })
    }
}

/// What an end says last, however the test has gone. Without an error it is shorter than any MTU.
#[derive(Clone, Serialize, Deserialize)]
pub struct LastWord {
    pub error: Option<String>,
    /// `None` if its rails have no counters.
    pub port_errors: Option<Vec<CounterChange>>,
    /// The addresses that it could have used, if it has tried RDMA in vain.
    pub rdma_sources: Vec<Source>,
}

#[derive(Serialize, Deserialize)]
enum Word<T> {
    Said(T),
    Last(LastWord),
}

/// The other end has failed, for this reason.
#[derive(Clone, Debug)]
pub struct Reported(String);

impl fmt::Display for Reported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Reported {}

pub struct Control {
    pub role: Role,
    /// Where the server listens. The links under test come in there too, so a firewall needs only that port.
    pub place: String,
    /// With the secret that both ends have.
    pub settings: Settings,
    outbound: SendComm,
    inbound: RecvComm,
    last_word: OnceLock<LastWord>,
}

impl Control {
    pub fn open(options: &Options, has_banner: bool) -> Result<Self> {
        let mut settings = options.common.settings()?;
        settings.secret.get_or_insert_with(|| PUBLIC_SECRET.to_owned());
        settings.rails = vec![RailChoice::Tcp { interface: None }];
        let domain = Domain::new(settings.clone())?;
        let port = options.port.unwrap_or(DEFAULT_PORT);

        let (role, (outbound, place)) = if options.local {
            // The launcher holds this port for us.
            let root = host::variable("FISHPLATE_ROOT").context("FISHPLATE_ROOT is not set")?;
            let chosen = options.port.filter(|&port| port != 0);
            let place = chosen.map_or(root, |port| format!("127.0.0.1:{port}"));
            match is_follower() {
                true => (Role::Server, accept(domain.listen_at(&place)?)?),
                false => (Role::Client, connect(&domain, place, PATIENCE)?),
            }
        } else if let Some(host) = &options.host {
            ensure!(port != 0, "a client needs the server's port, which is never 0");
            (Role::Client, connect(&domain, host_and_port(host, port)?, SERVER_START_TIME)?)
        } else {
            let listener = listen(&domain, options.listen, port)?;
            let port = listener.local_address().map_or(port, |address| address.port());
            say(&format!("waiting for a client on port {port}"));
            if has_banner {
                let _ = writeln!(std::io::stdout(), "{BANNER}");
            }
            (Role::Server, accept(listener)?)
        };
        let inbound = outbound.replies();
        Ok(Self { role, place, settings, outbound, inbound, last_word: OnceLock::new() })
    }

    pub fn tell(&self, message: &impl Serialize) -> Result<()> {
        self.send(&Word::Said(message))
    }

    pub fn hear<T: DeserializeOwned>(&self) -> Result<T> {
        match self.receive(Some(PATIENCE))? {
            Some(message) => Ok(message),
            None => {
                self.failure()?;
                bail!("the {} does not answer", self.role.other())
            }
        }
    }

    /// Fails if the other end has. It does not wait.
    pub fn check(&self) -> Result<()> {
        if self.last_word.get().is_none() {
            self.receive::<()>(None)?;
        }
        self.failure()
    }

    /// Says our last word, and returns theirs if it comes.
    pub fn part(&self, word: &LastWord) -> Option<&LastWord> {
        let _ = self.send(&Word::<()>::Last(word.clone()));
        while self.last_word.get().is_none() {
            let _: serde::de::IgnoredAny = match self.receive(Some(PATIENCE)) {
                Ok(Some(stale)) => stale,
                _ => break,
            };
        }
        self.last_word.get()
    }

    /// The error in their last word, if that has come.
    pub fn failure(&self) -> Result<()> {
        match self.last_word.get().and_then(|word| word.error.as_ref()) {
            Some(error) => {
                Err(Reported(format!("the {} reports: {error}", self.role.other())).into())
            }
            None => Ok(()),
        }
    }

    fn send(&self, word: &Word<impl Serialize>) -> Result<()> {
        let sent = self.outbound.send(&serde_json::to_vec(word)?, 0);
        sent.with_context(|| format!("the {} has gone", self.role.other()))
    }

    /// `None` if nothing comes within `patience`, or if it is the last word.
    fn receive<T: DeserializeOwned>(&self, patience: Option<Duration>) -> Result<Option<T>> {
        let mut request = self.inbound.start_recv(vec![0u8; WORD_BYTES_MAX], 0);
        if !patience.is_some_and(|patience| request.test_until(Instant::now() + patience))
            && !request.test()
        {
            request.cancel();
        }
        let (received, bytes) = request.wait();
        let received = match received {
            Err(error) if error.kind() == ErrorKind::Cancelled => return Ok(None),
            other => other.with_context(|| format!("the {} has gone", self.role.other()))?,
        };
        match decode(&bytes[..received.bytes])? {
            Word::Said(message) => return Ok(Some(message)),
            Word::Last(word) => self.last_word.get_or_init(|| word),
        };
        Ok(None)
    }
}

/// Dropping the listener turns later clients away.
fn accept(listener: ListenComm) -> Result<(SendComm, String)> {
    let place = listener.local_address().context("the server has no TCP port")?;
    Ok((listener.accept()?.replies(), place.to_string()))
}

fn connect(domain: &Domain, place: String, patience: Duration) -> Result<(SendComm, String)> {
    let start = Instant::now();
    let deadline = domain.settings().deadline().min(start + PATIENCE / 2);
    loop {
        match domain.connect_to(&place)?.with_deadline(deadline).wait() {
            Ok(outbound) => return Ok((outbound, place)),
            Err(error) if error.kind() != ErrorKind::Unreachable => {
                let advice = "both ends must be fishplate, and not perftest";
                bail!("cannot use the server at {place} ({advice}): {error}");
            }
            Err(_) if start.elapsed() < patience => std::thread::sleep(RETRY_INTERVAL),
            Err(error) => {
                bail!("no server at {place} (start the same command there, without HOST): {error}");
            }
        }
    }
}

fn listen(domain: &Domain, address: Option<IpAddr>, port: u16) -> Result<ListenComm> {
    let at = |ip: IpAddr| domain.listen_at(&SocketAddr::new(ip, port).to_string());
    let listener = match address {
        Some(ip) => at(ip),
        None => at(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| at(Ipv4Addr::UNSPECIFIED.into())),
    };
    listener
        .or_else(|cause| bail!("{cause}. Choose another port with -p, or address with --listen"))
}

fn host_and_port(host: &str, port: u16) -> Result<String> {
    let host = host.trim();
    if let Ok(ip) = host.trim_matches(['[', ']']).parse() {
        return Ok(SocketAddr::new(ip, port).to_string());
    }
    ensure!(
        !host.is_empty() && !host.contains(':'),
        "{host:?} is no host's name or address; a port goes after -p"
    );
    Ok(format!("{host}:{port}"))
}
