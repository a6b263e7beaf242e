//! Rounds of one-sided writes and reads, of which every byte is checked.

use fishplate::{Group, Notice, Region, RegionKey, RemoteRegion, Result};

use crate::common::data::{GUARD, KIB, assert_untouched, pattern};
use crate::common::regions::{apply_write, scattered};

const TAG: u64 = 2;
const ENTRY_BYTES_MAX: usize = 8 * KIB;

/// A region of ours, and one of our partner's. Both ranks write the same to the other's.
pub struct Accesses<'a> {
    own: Region<Vec<u8>>,
    theirs: RemoteRegion<'a>,
    expected: Vec<u8>,
    source: Vec<u8>,
    target: Vec<u8>,
}

impl<'a> Accesses<'a> {
    pub fn new(group: &'a Group, peer: u32, bytes: usize) -> Result<Self> {
        let [own, expected, source, target] = std::array::from_fn(|_| vec![GUARD; bytes]);
        let (own, mut key) = (group.domain().expose(own)?, [0u8; RegionKey::BYTES]);
        group.send(&own.key().to_bytes(), peer, TAG)?;
        group.recv(&mut key, peer, TAG)?;
        let theirs = group.remote(peer, &RegionKey::from_bytes(&key)?)?;
        Ok(Self { own, theirs, expected, source, target })
    }

    /// The ranks must meet between two rounds. A late write or read from a failed rail would show in the next.
    pub fn exchange(&mut self, group: &Group, peer: u32, round: u64) -> Result<()> {
        let bytes = self.expected.len();
        let entries = scattered(bytes / ENTRY_BYTES_MAX, ENTRY_BYTES_MAX, round);
        self.source.copy_from_slice(&pattern(bytes, round));
        apply_write(&entries, &self.source, &mut self.expected);
        self.theirs.write_batch(&self.source, &entries, Some(Notice { tag: TAG, value: round }))?;
        self.source.fill(GUARD);

        let mut value = [0];
        group.recv(&mut value, peer, TAG)?;
        assert_untouched(&self.target);
        self.own.copy_out(0, &mut self.target)?;
        assert!(value == [round] && self.target == self.expected, "the write of round {round}");
        self.target.fill(GUARD);
        self.theirs.read(&mut self.target, 0)?;
        assert!(self.target == self.expected, "the read of round {round}");
        self.target.fill(GUARD);
        Ok(())
    }
}
