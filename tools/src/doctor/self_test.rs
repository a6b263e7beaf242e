//! Sends checked messages between two domains of this process, over each rail. Nothing leaves the host.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fishplate::{
    Domain, ListenComm, RailChoice, RailKind, Received, Request, SendComm, Settings, Survey,
    VerbsChoice,
};

use crate::bench::pattern::TIMED;

/// One goes in a single frame, and one in place.
const SIZES: [usize; 2] = [8, 1 << 20];
const TIME_MAX: Duration = Duration::from_secs(15);

pub struct Trial {
    /// As in `FISHPLATE_RAILS`.
    pub rail: String,
    /// Where the buffers were, unless on the host.
    pub gpu: Option<u32>,
    /// What carried the data, or why nothing did.
    pub outcome: Result<String, String>,
}

pub fn run(settings: &Settings, survey: &Survey) -> Vec<Trial> {
    let plain =
        [(RailKind::Shm, RailChoice::Shm), (RailKind::Tcp, RailChoice::Tcp { interface: None })];
    let plain = plain.into_iter().filter(|(kind, _)| survey.rails.contains(kind));
    let ports = survey.rdma_ports.iter().filter(|port| port.usage.is_some()).map(|port| {
        let given = settings.rails.iter().find_map(|rail| match rail {
            RailChoice::Verbs(it) if it.device.as_ref().is_none_or(|name| *name == port.device) => {
                Some(it.clone())
            }
            _ => None,
        });
        let choice = VerbsChoice {
            device: Some(port.device.clone()),
            port: Some(port.number),
            ..given.unwrap_or_default()
        };
        (format!("verbs:{}:port={}", port.device, port.number), RailChoice::Verbs(choice))
    });
    let rails = Vec::from_iter(plain.map(|(kind, choice)| (kind.to_string(), choice)).chain(ports));
    let mut trials = Vec::new();
    for (gpu, carry) in memories() {
        for (rail, choice) in &rails {
            let outcome = try_rail(choice.clone(), carry).map_err(|error| format!("{error:#}"));
            trials.push(Trial { rail: rail.clone(), gpu, outcome });
        }
    }
    trials
}

/// Sends the bytes, and returns what has arrived.
type Carry = fn(&SendComm, &ListenComm, &[u8]) -> Result<Vec<u8>>;

/// The host's, and the first GPU's. Opening all would take seconds, and memory from running jobs.
fn memories() -> Vec<(Option<u32>, Carry)> {
    #[cfg(feature = "cuda")]
    if fishplate::cuda::device_count().is_ok_and(|count| count > 0) {
        return vec![(None, carry_on_host), (Some(0), carry_on_gpu)];
    }
    vec![(None, carry_on_host)]
}

fn carry_on_host(sender: &SendComm, listener: &ListenComm, data: &[u8]) -> Result<Vec<u8>> {
    finish(sender.start_send(data.to_vec(), 0), listener.start_recv(vec![0; data.len()], 0))
}

#[cfg(feature = "cuda")]
fn carry_on_gpu(sender: &SendComm, listener: &ListenComm, data: &[u8]) -> Result<Vec<u8>> {
    let gpu = crate::bench::Gpu::open(crate::bench::GpuChoice::Numbered(0), None)?;
    let (mut from, to) = (gpu.zeroed(data.len())?, gpu.zeroed(data.len())?);
    gpu.upload(data, &mut from)?;
    let send = sender.start_send_device(from, 0, &gpu.stream);
    let to = finish(send, listener.start_recv_device(to, 0, &gpu.stream))?;
    let mut arrived = vec![0; data.len()];
    gpu.download(&to, &mut arrived).map(|()| arrived)
}

/// The two have an engine each, and a GPU's copies advance only while theirs is driven.
fn finish<B>(send: Request<B>, receive: Request<B, Received>) -> Result<B> {
    let deadline = Instant::now() + TIME_MAX;
    let (mut send, mut receive) = (send.with_deadline(deadline), receive.with_deadline(deadline));
    while !(send.test() & receive.test()) {
        std::thread::yield_now();
    }
    send.wait().0?;
    let (received, buffer) = receive.wait();
    Ok(received.map(|_| buffer)?)
}

fn try_rail(rail: RailChoice, carry: Carry) -> Result<String> {
    let mut settings = Settings::default();
    // Only the handle is used. This spares the user's secret file, and lets nobody else in.
    let secret =
        format!("{:x}", std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0));
    (settings.rails, settings.timeout, settings.secret) = (vec![rail], TIME_MAX, Some(secret));
    let (server, client) = (Domain::new(settings.clone())?, Domain::new(settings)?);
    let listener = server.listen_at("127.0.0.1:0")?;
    let sender = client.connect(&listener.handle()).wait()?;
    for bytes in SIZES {
        let arrived = carry(&sender, &listener, &TIMED.message(bytes))?;
        TIMED.check(&arrived).with_context(|| format!("in a message of {bytes} bytes"))?;
    }
    Ok(sender.rail().unwrap_or_default())
}
