//! Sends checked messages between two domains of this process, over each rail. Nothing leaves the host.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fishplate::{Domain, RailChoice, RailKind, Settings, Survey, VerbsChoice};

use crate::bench::scramble;

/// One goes in a single frame, and one in place.
const WORDS: [u64; 2] = [1, 128 << 10];
const TIME_MAX: Duration = Duration::from_secs(15);

pub struct Trial {
    /// As in `FISHPLATE_RAILS`.
    pub rail: String,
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
    let trial = |(rail, choice)| Trial {
        rail,
        outcome: try_rail(choice).map_err(|error| format!("{error:#}")),
    };
    plain.map(|(kind, choice)| (kind.to_string(), choice)).chain(ports).map(trial).collect()
}

fn try_rail(rail: RailChoice) -> Result<String> {
    let mut settings = Settings::default();
    // Only the handle is used. This spares the user's secret file, and lets nobody else in.
    let secret =
        format!("{:x}", std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0));
    (settings.rails, settings.timeout, settings.secret) = (vec![rail], TIME_MAX, Some(secret));
    let (server, client) = (Domain::new(settings.clone())?, Domain::new(settings)?);
    let listener = server.listen_at("127.0.0.1:0")?;
    let sender = client.connect(&listener.handle()).wait()?;
    for words in WORDS {
        let data = Vec::from_iter((0..words).map(scramble));
        let deadline = Instant::now() + TIME_MAX;
        let send = sender.start_send(data.clone(), 0).with_deadline(deadline);
        let (received, arrived) =
            listener.start_recv(vec![0; data.len()], 0).with_deadline(deadline).wait();
        received.and(send.wait().0)?;
        ensure!(arrived == data, "a message of {} bytes arrived changed", words * 8);
    }
    Ok(sender.rail().unwrap_or_default())
}
