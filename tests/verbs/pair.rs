//! Two domains of this process, joined by verbs.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use fishplate::{Domain, RailChoice, RecvComm, SendComm, Settings, VerbsCounters};

/// A link that is waited for in vain is asked this often.
const PROBE_INTERVAL_MS: u64 = 60;

pub fn settings(rails: &str) -> Settings {
    let mut settings = Settings::default();
    settings.rails = RailChoice::parse_list(rails).unwrap();
    settings.timeout = Duration::from_secs(60);
    settings
}

pub fn domain(rails: &str) -> Domain {
    Domain::new(settings(rails)).unwrap()
}

pub struct Pair {
    pub sender: SendComm,
    pub receiver: RecvComm,
    pub sending: Domain,
    pub receiving: Domain,
}

impl Pair {
    /// On one device, so that nothing is striped.
    pub fn new() -> Self {
        static FIRST_RAIL: LazyLock<String> =
            LazyLock::new(|| Pair::on("verbs").sender.counters().swap_remove(0).rail);
        Self::on(&FIRST_RAIL)
    }

    /// Gives further rails time to come up.
    pub fn settled_on(rails: &str) -> Self {
        let pair = Self::on(rails);
        std::thread::sleep(Duration::from_secs(1));
        pair
    }

    fn on(rails: &str) -> Self {
        Self::between(rails, rails)
    }

    pub fn between(sending_rails: &str, receiving_rails: &str) -> Self {
        Self::try_between(sending_rails, receiving_rails).unwrap()
    }

    pub fn try_between(sending_rails: &str, receiving_rails: &str) -> fishplate::Result<Self> {
        let sending = Domain::new(settings(sending_rails))?;
        let receiving = Domain::new(settings(receiving_rails))?;
        let listener = receiving.listen()?;
        let sender = sending.connect(&listener.handle()).wait()?;
        Ok(Self { sender, receiver: listener.accept()?, sending, receiving })
    }

    /// The same connection, the other way.
    pub fn reversed(self) -> Self {
        let (sender, receiver) = (self.receiver.replies(), self.sender.replies());
        Self { sender, receiver, sending: self.receiving, receiving: self.sending }
    }

    /// Sends `source` into `target`, and checks that it has arrived.
    pub fn transfer(&self, source: &[u8], target: &mut [u8]) {
        let received = std::thread::scope(|scope| {
            scope.spawn(|| self.sender.send(source, 0).unwrap());
            self.receiver.recv(target, 0).unwrap()
        });
        assert_eq!(received.bytes, source.len());
        assert!(source == target, "the {} bytes differ", source.len());
    }

    /// What `work` adds to the counters of the sender and of the receiver. Probes come with time and not
    /// with messages, so they are left out of `work_requests` and `inline`, and bounded here.
    pub fn cost(&self, work: impl FnOnce()) -> (VerbsCounters, VerbsCounters) {
        let read = || [&self.sending, &self.receiving].map(|end| end.verbs_counters().unwrap());
        let (start, before) = (Instant::now(), read());
        work();
        let after = read();
        let costs = [0, 1].map(|end| difference(after[end], before[end]));
        let ticks = 2 + start.elapsed().as_millis() as u64 / PROBE_INTERVAL_MS;
        assert!(costs.iter().all(|cost| cost.probes <= 3 * self.devices() * ticks), "{costs:?}");
        costs.into()
    }

    pub fn devices(&self) -> u64 {
        let rails = self.sender.counters().into_iter();
        rails.filter(|counters| counters.rail.starts_with("verbs")).count() as u64
    }
}

fn difference(mut after: VerbsCounters, before: VerbsCounters) -> VerbsCounters {
    after.probes -= before.probes;
    after.work_requests -= before.work_requests + after.probes;
    after.inline -= before.inline + after.probes;
    after.signalled -= before.signalled;
    after.posts -= before.posts;
    after.writes -= before.writes;
    after.reads -= before.reads;
    after.copied_bytes -= before.copied_bytes;
    after.registrations -= before.registrations;
    after.cache_hits -= before.cache_hits;
    after
}
