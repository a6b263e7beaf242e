//! The rank that measures for its host, as it is ordered to.

use anyhow::{Context, Result};
use fishplate::{Domain, Group, Handle, ListenComm, RailChoice, Settings};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, to_value};

use super::Options;
use super::options::Effort;
use super::probe::Probe;
use super::rails::{Card, own_cards};
use crate::host;

const TAG: u64 = 0;
const MESSAGE_BYTES_MAX: usize = 16 << 10;

/// Each is answered by a [`Reply`].
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Gives an [`Introduction`].
    Introduce,
    /// Gives a handle's bytes.
    Listen {
        card: usize,
    },
    /// These two give a [`Reading`](super::probe::Reading).
    Answer {
        effort: Effort,
    },
    Call {
        card: usize,
        handle: Vec<u8>,
        effort: Effort,
    },
    /// Keeps an end that has no partner from timing out.
    Wait,
    Leave,
}

pub type Reply = Result<Value, String>;

#[derive(Serialize, Deserialize)]
pub struct Introduction {
    pub host: String,
    pub cards: Vec<Card>,
}

pub struct End {
    /// Their rails are all that are to be measured.
    settings: Settings,
    pub is_one_host: bool,
    cards: Vec<RailChoice>,
    listening: Option<(ListenComm, Domain)>,
}

impl End {
    pub fn new(options: &Options, mut settings: Settings, is_one_host: bool) -> Self {
        settings.rails = options.rails.clone().unwrap_or(settings.rails);
        Self { settings, is_one_host, cards: Vec::new(), listening: None }
    }

    pub fn follow_orders(mut self, group: &Group) -> Result<()> {
        loop {
            match hear(group, 0)? {
                Order::Leave => return Ok(()),
                order => tell(group, 0, &self.carry_out(order))?,
            }
        }
    }

    pub fn carry_out(&mut self, order: Order) -> Reply {
        self.attempt(order).map_err(|error| format!("{error:#}"))
    }

    fn attempt(&mut self, order: Order) -> Result<Value> {
        let listening = self.listening.take();
        Ok(match order {
            Order::Introduce => {
                let cards;
                (cards, self.cards) =
                    own_cards(&self.settings.rails, self.is_one_host)?.into_iter().unzip();
                to_value(Introduction { host: host::name(), cards })
            }
            Order::Listen { card } => {
                let domain = self.domain_on(card)?;
                let (listener, _) = self.listening.insert((domain.listen()?, domain));
                to_value(&listener.handle().to_bytes()[..])
            }
            Order::Answer { effort } => {
                to_value(Probe::answer(&listening.context("not listening")?.0, effort)?)
            }
            Order::Call { card, handle, effort } => to_value(Probe::call(
                &self.domain_on(card)?,
                &Handle::from_bytes(&handle)?,
                effort,
            )?),
            Order::Wait | Order::Leave => to_value(()),
        }?)
    }

    /// With one card there is nothing to fail over to, and a new domain has no traffic left over.
    fn domain_on(&self, card: usize) -> Result<Domain> {
        let mut settings = self.settings.clone();
        settings.rails = vec![self.cards.get(card).context("no such card")?.clone()];
        Ok(Domain::new(settings)?)
    }
}

pub fn tell(group: &Group, rank: u32, message: &impl Serialize) -> Result<()> {
    Ok(group.send(&serde_json::to_vec(message)?, rank, TAG)?)
}

pub fn hear<T: DeserializeOwned>(group: &Group, rank: u32) -> Result<T> {
    let mut message = [0u8; MESSAGE_BYTES_MAX];
    let bytes = group.recv(&mut message, rank, TAG)?.bytes;
    serde_json::from_slice(&message[..bytes])
        .with_context(|| format!("rank {rank} runs another command or version"))
}
