//! Two domains of this process, joined by verbs.

use fishplate::{Domain, RailChoice, RecvComm, SendComm, Settings, VerbsCounters};

pub fn settings(rails: &str) -> Settings {
    let mut settings = Settings::default();
    settings.rails = RailChoice::parse_list(rails).unwrap();
    settings.timeout = std::time::Duration::from_secs(60);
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
    pub fn new() -> Self {
        Self::between("verbs", "verbs")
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

    /// What `work` adds to the counters of the sender and of the receiver.
    pub fn cost(&self, work: impl FnOnce()) -> (VerbsCounters, VerbsCounters) {
        let read = || [&self.sending, &self.receiving].map(|end| end.verbs_counters().unwrap());
        let before = read();
        work();
        let after = read();
        (difference(after[0], before[0]), difference(after[1], before[1]))
    }
}

fn difference(mut after: VerbsCounters, before: VerbsCounters) -> VerbsCounters {
    after.work_requests -= before.work_requests;
    after.inline -= before.inline;
    after.signalled -= before.signalled;
    after.posts -= before.posts;
    after.writes -= before.writes;
    after.reads -= before.reads;
    after.copied_bytes -= before.copied_bytes;
    after.registrations -= before.registrations;
    after.cache_hits -= before.cache_hits;
    after
}
