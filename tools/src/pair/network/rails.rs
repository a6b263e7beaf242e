//! Turns perftest's flags for a device and its packets into rails.

use anyhow::{Context, Result, anyhow, ensure};
use fishplate::{RailChoice, RailKind, Settings, Survey, VerbsChoice};
use serde::{Deserialize, Serialize};

use crate::pair::cli::options::Options;

/// What RDMA packets are to be like.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Tuning {
    pub mtu_bytes: Option<u16>,
    pub traffic_class: Option<u8>,
    pub service_level: Option<u8>,
}

/// The rails of this end.
pub struct Rails {
    pub settings: Settings,
    pub survey: Survey,
    /// One RDMA port carries all, so that a failover or a copy on the way is a failure.
    pub is_one_device: bool,
}

impl Rails {
    /// With `needs_rdma`, rails that nobody has chosen are perftest's: the first device.
    pub fn choose(options: &Options, needs_rdma: bool) -> Result<Self> {
        let mut settings = options.common.settings()?;
        let flag = first_given([
            (options.device_port.is_some(), "-i"),
            (options.gid_index.is_some(), "-x"),
        ]);
        let is_one_device = options.device.is_some()
            || (settings.rails.is_empty() && (needs_rdma || flag.is_some()));
        if is_one_device {
            let (device, port) = (options.device.clone(), Some(1));
            settings.rails =
                vec![RailChoice::Verbs(VerbsChoice { device, port, ..Default::default() })];
        }
        adjust(&mut settings, flag, |choice| {
            choice.port = options.device_port.or(choice.port);
            choice.gid_index = options.gid_index.or(choice.gid_index);
        })?;
        let mut rails = Self { survey: survey(&settings)?, settings, is_one_device };
        if is_one_device {
            let first = rails.survey.rdma_ports.iter().find(|port| port.usage.is_some());
            let device = options.device.clone().or(first.map(|port| port.device.clone()));
            rails.change(Some("-d"), |choice| choice.device.clone_from(&device))?;
        }
        rails.tune(options.tuning()).map(|()| rails)
    }

    pub fn uses_rdma(&self) -> bool {
        self.survey.rails.contains(&RailKind::Verbs)
    }

    pub fn named_interfaces(&self) -> impl Iterator<Item = &str> {
        self.settings.rails.iter().filter_map(|rail| match rail {
            RailChoice::Tcp { interface } => interface.as_deref(),
            _ => None,
        })
    }

    pub fn tune(&mut self, tuning: Tuning) -> Result<()> {
        let Tuning { mtu_bytes, traffic_class, service_level } = tuning;
        let flag = first_given([
            (mtu_bytes.is_some(), "-m"),
            (traffic_class.is_some(), "--tclass"),
            (service_level.is_some(), "-S"),
        ]);
        self.change(flag, |choice| {
            choice.mtu = mtu_bytes.or(choice.mtu);
            choice.traffic_class = traffic_class.unwrap_or(choice.traffic_class);
            choice.service_level = service_level.unwrap_or(choice.service_level);
        })
    }

    fn change(&mut self, flag: Option<&str>, change: impl Fn(&mut VerbsChoice)) -> Result<()> {
        let before = self.settings.rails.clone();
        adjust(&mut self.settings, flag, change)?;
        if let Some(flag) = flag.filter(|_| self.settings.rails != before) {
            self.survey = survey(&self.settings).with_context(|| format!("{flag} needs RDMA"))?;
        }
        Ok(())
    }
}

fn first_given<const N: usize>(flags: [(bool, &'static str); N]) -> Option<&'static str> {
    flags.into_iter().find_map(|(is_given, flag)| is_given.then_some(flag))
}

/// Changes the RDMA rails on behalf of `flag`, if there is one. No other rail could honour it.
fn adjust(
    settings: &mut Settings,
    flag: Option<&str>,
    change: impl Fn(&mut VerbsChoice),
) -> Result<()> {
    let Some(flag) = flag else { return Ok(()) };
    if settings.rails.is_empty() {
        settings.rails.push(RailChoice::Verbs(VerbsChoice::default()));
    }
    let mut is_honoured = false;
    for rail in &mut settings.rails {
        if let RailChoice::Verbs(choice) = rail {
            change(choice);
            is_honoured = true;
        }
    }
    ensure!(is_honoured, "{flag} is for RDMA, and --rails or FISHPLATE_RAILS allows no verbs rail");
    Ok(())
}

fn survey(settings: &Settings) -> Result<Survey> {
    let instead =
        if settings.allows(RailKind::Tcp) { "" } else { ", and `--rails tcp` needs no RDMA" };
    Survey::of_network(settings)
        .map_err(|cause| anyhow!("{cause}. `fishplate doctor` shows what this host has{instead}"))
}
