//! What one NCCL communicator has in the plugin: its domains, and its connects that are under way.
//!
//! Communicators share no domain, so their progress threads share no lock and one's abort costs the others
//! nothing. Before version 11 they cannot be told apart, and all have one session.

use std::ffi::c_int;
use std::sync::{Arc, Mutex, Weak};

use fishplate_transport::raw::lock;
use fishplate_transport::{Connecting, Domain, Error, Handle, ListenComm, Result};

use crate::abi::Config;
use crate::comm::{Comm, OpenDevice};
use crate::devices;

pub type HandleBytes = [u8; Handle::BYTES];

pub struct Session {
    traffic_class: Option<u8>,
    /// A domain ends with its last comm, since no call tells the older versions that NCCL is done.
    domains: Mutex<Vec<(DomainKey, Weak<Domain>)>>,
    /// NCCL repeats a connect with the same handle until it has ended.
    connects: Mutex<Vec<Connect>>,
}

#[derive(Clone, Copy, PartialEq)]
struct DomainKey {
    device: c_int,
    traffic_class: Option<u8>,
}

struct Connect {
    key: (DomainKey, HandleBytes),
    connecting: Connecting,
    opened: OpenDevice,
}

pub struct Listener {
    comm: ListenComm,
    opened: OpenDevice,
}

pub fn traffic_class(config: Option<&Config>) -> Result<Option<u8>> {
    let class = config.map(|config| config.traffic_class).filter(|class| *class != -1);
    let narrow = |class| {
        u8::try_from(class).map_err(|_| {
            Error::invalid(format_args!("the traffic class is {class}, and not 0 to 255"))
        })
    };
    class.map(narrow).transpose()
}

impl Session {
    pub const fn new(traffic_class: Option<u8>) -> Self {
        Self { traffic_class, domains: Mutex::new(Vec::new()), connects: Mutex::new(Vec::new()) }
    }

    pub fn listen(&self, device: c_int) -> Result<Listener> {
        let opened = self.open(DomainKey { device, traffic_class: self.traffic_class })?;
        Ok(Listener { comm: opened.domain.listen()?, opened })
    }

    /// Starts a connect, or goes on with it. Version 10 gives the `traffic_class` only here.
    pub fn connect(
        &self,
        device: c_int,
        traffic_class: Option<u8>,
        handle: &HandleBytes,
    ) -> Result<Option<Comm>> {
        let key =
            (DomainKey { device, traffic_class: traffic_class.or(self.traffic_class) }, *handle);
        let mut connect = match self.take_connect(&key) {
            Some(connect) => connect,
            None => {
                let (handle, opened) = (Handle::from_bytes(handle)?, self.open(key.0)?);
                Connect { key, connecting: opened.domain.connect(&handle), opened }
            }
        };
        if connect.connecting.test() {
            return Ok(Some(Comm::sending(connect.connecting.wait()?, connect.opened)));
        }
        lock(&self.connects).push(connect);
        Ok(None)
    }

    fn take_connect(&self, key: &(DomainKey, HandleBytes)) -> Option<Connect> {
        let mut connects = lock(&self.connects);
        let index = connects.iter().position(|connect| connect.key == *key)?;
        Some(connects.swap_remove(index))
    }

    fn open(&self, key: DomainKey) -> Result<OpenDevice> {
        let (device, mut domains) = (devices::get(key.device)?, lock(&self.domains));
        let mut same = domains.iter().filter(|(other, _)| *other == key);
        if let Some(domain) = same.find_map(|(_, domain)| domain.upgrade()) {
            return Ok(OpenDevice { device, domain });
        }
        let domain = Arc::new(device.cards.open(key.traffic_class)?);
        domains.retain(|(_, domain)| domain.strong_count() > 0);
        domains.push((key, Arc::downgrade(&domain)));
        Ok(OpenDevice { device, domain })
    }
}

impl Listener {
    pub fn handle(&self) -> HandleBytes {
        self.comm.handle().to_bytes()
    }

    pub fn accept(&self) -> Result<Option<Comm>> {
        Ok(self.comm.try_accept()?.map(|comm| Comm::receiving(comm, self.opened.clone())))
    }
}
