//! What the tests of one-sided operations share. Rank 0 owns the regions, and rank 1 reads and writes them.

use fishplate::{BatchEntry, Domain, RecvComm, RegionKey, SendComm};

use super::data::Random;
use super::scenarios::comms::connect_pair;
use super::stopping::with_stopped;
use super::{Job, Rail, Rank};

const KEY_TAG: u64 = 0x6b_6579;
/// The noticeboard's notes, from this one on, have the ranks' process ids.
const FIRST_ID_NOTE: usize = 1;

/// One rank's end of a connection between two.
pub struct End<'a> {
    pub rank: &'a Rank,
    pub sender: SendComm,
    pub receiver: RecvComm,
    pub domain: Domain,
}

/// Runs the owner's part and the initiator's, joined by comms.
pub fn run_pair(rail: Rail, owner: impl FnOnce(&End), initiator: impl FnOnce(&End)) {
    Job::new(rail, 2).run(|rank| {
        rank.board.post(FIRST_ID_NOTE + rank.number as usize, &std::process::id().to_le_bytes());
        let domain = rank.domain();
        let (sender, receiver) = connect_pair(rank, &domain, 0);
        let end = End { rank, sender, receiver, domain };
        if rank.number == 0 { owner(&end) } else { initiator(&end) }
    });
}

impl End<'_> {
    pub fn give(&self, key: RegionKey) {
        self.sender.send(&key.to_bytes(), KEY_TAG).unwrap();
    }

    pub fn take(&self) -> RegionKey {
        let mut bytes = [0u8; RegionKey::BYTES];
        self.receiver.recv(&mut bytes, KEY_TAG).unwrap();
        RegionKey::from_bytes(&bytes).unwrap()
    }

    /// Runs `action` while the other rank is under SIGSTOP.
    pub fn with_other_stopped<R>(&self, action: impl FnOnce() -> R) -> R {
        let note = self.rank.board.read(FIRST_ID_NOTE + self.rank.next() as usize);
        with_stopped(bytemuck::pod_read_unaligned(&note), action)
    }

    pub fn failovers(&self) -> u64 {
        self.sender.counters().iter().map(|counters| counters.failovers).sum()
    }
}

/// `count` entries of up to `stride` bytes. Each lies in a slot of that size, and the two sides' are shuffled.
pub fn scattered(count: usize, stride: usize, seed: u64) -> Vec<BatchEntry> {
    let mut random = Random(seed);
    let slots = random.shuffled(0..count).into_iter().zip(random.shuffled(0..count));
    let entry = |(local, remote): (usize, usize)| {
        let len = if random.one_in(2) { stride } else { random.below(stride) };
        BatchEntry {
            local_offset: local * stride + random.below(stride - len + 1),
            remote_offset: remote * stride + random.below(stride - len + 1),
            len,
        }
    };
    slots.map(entry).collect()
}

/// What a write of `entries` does.
pub fn apply_write(entries: &[BatchEntry], local: &[u8], remote: &mut [u8]) {
    for &BatchEntry { local_offset, remote_offset, len } in entries {
        remote[remote_offset..][..len].copy_from_slice(&local[local_offset..][..len]);
    }
}

/// What a read of `entries` does.
pub fn apply_read(entries: &[BatchEntry], local: &mut [u8], remote: &[u8]) {
    for &BatchEntry { local_offset, remote_offset, len } in entries {
        local[local_offset..][..len].copy_from_slice(&remote[remote_offset..][..len]);
    }
}
