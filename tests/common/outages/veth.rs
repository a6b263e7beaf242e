//! Two network namespaces joined by veth pairs.

use std::time::Duration;

use super::{ROOT, Site, address};
use crate::common::job::Ranks;
use crate::common::namespaces::Namespaces;
use crate::common::noticeboard::Noticeboard;
use crate::common::{Job, Rail, Rank};

/// A job on two hosts. Each host also has an interface `dead-end`, which is listed first and leads nowhere.
pub struct TwoHosts {
    pub ranks: u32,
    /// The speed of each link. Slow links keep data in flight for a fault to hit, and spare the processor.
    pub megabits: Vec<u32>,
    /// The value of `FISHPLATE_RAILS`.
    pub rails: String,
    pub rail: Rail,
    pub time_limit: Duration,
    /// Shell commands that change the network before the ranks start.
    pub changes: String,
    pub has_gpu: bool,
}

pub struct Running {
    ranks: Option<Ranks>,
    _namespaces: Namespaces,
}

impl TwoHosts {
    /// Two ranks, with a TCP rail on each of `links` equal links.
    pub fn with_links(links: usize) -> Self {
        let rails: Vec<_> = (0..links).map(|link| format!("tcp:rail{link}")).collect();
        Self {
            ranks: 2,
            megabits: vec![400 / links as u32; links],
            rails: rails.join(","),
            rail: Rail::Tcp,
            time_limit: Duration::from_secs(60),
            changes: String::new(),
            has_gpu: false,
        }
    }

    pub fn run(self, part: impl FnOnce(&Site)) {
        self.start(part).wait();
    }

    pub fn start(self, part: impl FnOnce(&Site)) -> Running {
        self.start_with_rank(|site, _| part(site))
    }

    /// For parts that need the noticeboard, or that die.
    pub fn start_with_rank(self, part: impl FnOnce(&Site, &Rank)) -> Running {
        let namespaces = Namespaces::new(&self.set_up());
        let entrance = namespaces.entrance();
        let enter_host = r#"exec nsenter --net=/run/netns/host$((FISHPLATE_RANK % 2)) "$@""#;
        let words = entrance.iter().map(String::as_str).chain(["sh", "-ec", enter_host, "sh"]);
        let job = Job::new(self.rail, self.ranks)
            .wrapped_in(&Vec::from_iter(words))
            .time_limit(self.time_limit)
            .env("FISHPLATE_ROOT", ROOT)
            .env("FISHPLATE_RAILS", &self.rails)
            .env("FISHPLATE_LOG", "info");
        let job = if self.has_gpu { job.with_gpu() } else { job };
        let ranks = job.start(|rank| {
            let (size, rail) = (rank.size, rank.rail);
            part(
                &Site {
                    rank: rank.number,
                    size,
                    rail,
                    is_emulated: false,
                    is_one_sided: false,
                    barrier: &|| rank.meet(),
                },
                rank,
            )
        });
        Running { ranks, _namespaces: namespaces }
    }

    fn set_up(&self) -> String {
        let mut script =
            "mount -t tmpfs tmpfs /run; ip netns add host0; ip netns add host1".to_owned();
        for host in 0..2 {
            script += &format!(
                "
                ip link add name nowhere{host} up type veth peer name dead-end netns host{host}
                ip -netns host{host} address add 198.19.{host}.1/24 dev dead-end
                ip -netns host{host} link set dead-end up
                ip -netns host{host} link set lo up"
            );
        }
        for (link, megabits) in self.megabits.iter().enumerate() {
            let name = format!("rail{link}");
            script +=
                &format!("\nip link add {name} netns host0 type veth peer {name} netns host1");
            for host in 0..2 {
                let (at, address) = (format!("-netns host{host}"), address(link, host));
                script += &format!(
                    "
                    ip {at} address add {address}/24 dev {name}
                    ip {at} link set {name} mtu 9000 up
                    tc {at} qdisc add dev {name} root tbf rate {megabits}mbit burst 128k latency 100ms"
                );
            }
        }
        format!("{script}\n{}", self.changes).trim_end().to_owned()
    }
}

impl Running {
    pub fn board(&self) -> &'static Noticeboard {
        self.ranks.as_ref().expect("this is the process that runs the test").board
    }

    pub fn wait(self) {
        if let Some(ranks) = self.ranks {
            ranks.wait();
        }
    }
}
