//! How the two ends meet, and what they say to each other outside the timing.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fishplate::{Domain, ErrorKind, ListenComm, RecvComm, SendComm};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Options;
use crate::bench::{is_follower, launcher_variable};
use crate::launch::say;

const DEFAULT_PORT: u16 = 18515;
/// Lets in any client, as perftest does. The server offers nothing but scratch buffers.
const PUBLIC_SECRET: &str = "fishplate benchmark, open to all";
/// Scripts start the server in the background and the client straight after.
const SERVER_START_TIME: Duration = Duration::from_secs(3);
const RETRY_INTERVAL: Duration = Duration::from_millis(10);
const CONNECT_TIME_MAX: Duration = Duration::from_secs(30);

const CONTROL_TAG: u64 = 0;
const CONTROL_BYTES_MAX: usize = 4096;
pub const DATA_TAG: u64 = 1;

pub enum Role {
    Client,
    Server,
}

pub struct Link {
    pub outbound: SendComm,
    pub inbound: RecvComm,
    pub domain: Domain,
}

impl Link {
    pub fn open(options: &Options) -> Result<(Self, Role)> {
        let mut settings = options.common.settings()?;
        settings.secret.get_or_insert_with(|| PUBLIC_SECRET.to_owned());
        let domain = Domain::new(settings)?;
        let port = options.port.unwrap_or(DEFAULT_PORT);

        if options.local {
            // The launcher holds this port for us.
            let root = launcher_variable("FISHPLATE_ROOT").context("FISHPLATE_ROOT is not set")?;
            let chosen = options.port.filter(|&port| port != 0);
            let place = chosen.map_or(root, |port| format!("127.0.0.1:{port}"));
            match is_follower() {
                true => Self::accept(domain.listen_at(&place)?, domain),
                false => Self::connect(domain, &place, CONNECT_TIME_MAX),
            }
        } else if let Some(host) = &options.host {
            ensure!(port != 0, "a client needs the server's port, which is never 0");
            Self::connect(domain, &host_and_port(host, port)?, SERVER_START_TIME)
        } else {
            let listener = listen(&domain, options.listen, port)?;
            let port = listener.local_address().map_or(port, |address| address.port());
            say(&format!("waiting for a client on port {port}"));
            Self::accept(listener, domain)
        }
    }

    /// Dropping the listener turns later clients away.
    fn accept(listener: ListenComm, domain: Domain) -> Result<(Self, Role)> {
        let inbound = listener.accept()?;
        Ok((Self { outbound: inbound.replies(), inbound, domain }, Role::Server))
    }

    fn connect(domain: Domain, place: &str, patience: Duration) -> Result<(Self, Role)> {
        let start = Instant::now();
        let deadline = domain.settings().deadline().min(start + CONNECT_TIME_MAX);
        let outbound = loop {
            match domain.connect_to(place)?.with_deadline(deadline).wait() {
                Ok(outbound) => break outbound,
                Err(error) if error.kind() != ErrorKind::Unreachable => {
                    return Err(error).context(format!("cannot use the server at {place}"));
                }
                Err(_) if start.elapsed() < patience => std::thread::sleep(RETRY_INTERVAL),
                Err(error) => {
                    let advice = "start the same command there, without HOST";
                    return Err(error).context(format!("no server at {place} ({advice})"));
                }
            }
        };
        Ok((Self { inbound: outbound.replies(), outbound, domain }, Role::Client))
    }

    pub fn rail(&self) -> String {
        self.outbound.rail().unwrap_or_else(|| "none".to_owned())
    }

    pub fn tell(&self, message: &impl Serialize) -> Result<()> {
        Ok(self.outbound.send(&serde_json::to_vec(message)?, CONTROL_TAG)?)
    }

    pub fn hear<T: DeserializeOwned>(&self) -> Result<T> {
        let mut message = [0u8; CONTROL_BYTES_MAX];
        let received = self.inbound.recv(&mut message, CONTROL_TAG)?;
        serde_json::from_slice(&message[..received.bytes])
            .context("cannot understand the other end, which may be of another version")
    }
}

fn listen(domain: &Domain, address: Option<IpAddr>, port: u16) -> Result<ListenComm> {
    let at = |ip: IpAddr| domain.listen_at(&SocketAddr::new(ip, port).to_string());
    Ok(match address {
        Some(ip) => at(ip),
        None => at(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| at(Ipv4Addr::UNSPECIFIED.into())),
    }?)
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
