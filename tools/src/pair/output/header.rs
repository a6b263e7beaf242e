//! What is printed before the rows. Where perftest has a line for a fact, this has the same.

use std::fmt::{self, Display, Write};

use serde::{Deserialize, Serialize};

use super::table::{RULE, Style};
use crate::pair::network::control::Role;
use crate::pair::network::ports::Port;
use crate::pair::plan::Plan;
use crate::text::printable;

#[derive(Serialize, Deserialize)]
pub struct End {
    pub host: String,
    /// Where its buffers are, unless on the host.
    pub gpu: Option<u32>,
    /// The first is that of the first connection.
    pub ports: Vec<Port>,
}

#[derive(Serialize)]
pub struct Header<'a> {
    #[serde(skip)]
    pub is_shown: bool,
    #[serde(skip)]
    pub columns: &'a str,
    pub title: String,
    pub role: Role,
    /// What short messages take, in the library's words.
    pub rail: String,
    pub path_mtu_bytes: Option<u32>,
    pub gpu: Option<u32>,
    #[serde(flatten)]
    pub plan: &'a Plan,
    #[serde(flatten)]
    pub style: Style,
    pub client: &'a End,
    pub server: &'a End,
}

/// Lines of a label and a value.
#[derive(Default)]
pub struct Facts(String);

impl Facts {
    pub fn add(&mut self, label: &str, value: impl Display) {
        let colon = if label.is_empty() { ' ' } else { ':' };
        let _ = write!(self.0, "\n {label:<16}{colon} {}", printable(&value.to_string()));
    }

    pub fn add_all(&mut self, label: &str, values: impl IntoIterator<Item = impl Display>) {
        for (index, value) in values.into_iter().enumerate() {
            self.add(if index == 0 { label } else { "" }, value);
        }
    }
}

impl Display for Facts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Display for Header<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.is_shown {
            return Ok(());
        }
        let (plan, mut facts, mut ends) = (self.plan, Facts::default(), Facts::default());
        let own = if self.role == Role::Client { self.client } else { self.server };
        let port = own.ports.first().cloned().unwrap_or_default();
        facts.add("Rail", if port.gid.is_some() { "verbs" } else { &self.rail });
        facts.add_all("Device", port.device);
        facts.add("Number of qps", plan.connections);
        facts.add_all("Connection type", port.gid.as_ref().map(|_| "RC"));
        facts.add("TX depth", plan.depth);
        facts.add_all("RX depth", plan.receive_depth);
        facts.add_all("Mtu", self.path_mtu_bytes.map(|bytes| format!("{bytes}[B]")));
        facts.add_all("Link type", port.link_layer.map(|it| it.replace("InfiniBand", "IB")));
        facts.add_all("GID index", port.gid.map(|gid| gid.index));
        facts.add_all("Traffic class", plan.tuning.traffic_class);
        facts.add_all("Service level", plan.tuning.service_level);
        facts.add_all("Direction", plan.reversed.then_some("reversed"));
        for (label, end) in [("Client", self.client), ("Server", self.server)] {
            let buffers = end
                .gpu
                .map_or(format!("{} buffers", plan.buffers), |gpu| format!("buffers on GPU {gpu}"));
            ends.add(label, format_args!("{}, {buffers}", end.host));
            ends.add_all("", end.ports.iter().filter(|port| port.device.is_some()));
        }
        write!(f, "{RULE}\n{:20}{}{facts}\n{RULE}{ends}\n{RULE}\n{}", "", self.title, self.columns)
    }
}
