//! What a peer needs to reach a region.

use bytemuck::{Pod, Zeroable};

use crate::wire::CARDS_MAX;
use crate::{Error, Result, Span, trust};

const MAGIC: [u8; 4] = *b"fpK1";
const WORDS: usize = RegionKey::BYTES / size_of::<u64>();
/// A device's address for a byte ends as its real one does, so that it can use pages of up to this size.
const PAGE_BYTES_MAX: u64 = 1 << 30;

/// Lets whoever is connected to a region's owner read and write the region, until it is withdrawn. It holds a
/// secret, so pass it by a way that you trust.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct RegionKey(pub(crate) Fields);

#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Fields {
    magic: [u8; 4],
    /// The region in its owner's table.
    pub number: u32,
    /// The owner's domain.
    pub owner: u64,
    secret: u64,
    pub len: u64,
    page_offset: u64,
    /// Where the region's gate lies in the owner's `alloc` memory, or 0.
    pub gate: u64,
    /// For each of the owner's cards, or 0.
    pub keys: [u32; CARDS_MAX],
    reserved: [u64; 5],
    checksum: u64,
}

const _: () = assert!(size_of::<Fields>() == RegionKey::BYTES);

/// One to one, and spreads every bit over the result.
#[inline(always)]
fn scramble(word: u64) -> u64 {
    let product = (word ^ word >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ product >> 29
}

impl Fields {
    /// With a fresh secret, and no way to the memory yet.
    pub fn new(owner: u64, span: Span) -> Result<Self> {
        Ok(Self {
            magic: MAGIC,
            owner,
            secret: trust::random()?,
            len: span.len as u64,
            page_offset: span.at as u64 % PAGE_BYTES_MAX,
            ..Self::zeroed()
        })
    }

    /// What the owner checks. It depends on the length, so a key that claims another is refused before any
    /// entry of a batch has been carried out.
    #[inline(always)]
    pub fn ticket(&self) -> u64 {
        self.secret ^ scramble(self.len)
    }

    /// What the owner's devices call the first byte. They use their own keys again, but not this.
    pub fn device_address(&self) -> u64 {
        (self.ticket() >> 2) / PAGE_BYTES_MAX * PAGE_BYTES_MAX + self.page_offset % PAGE_BYTES_MAX
    }

    /// Changes with any one word. C passes a key as bytes in each call, so this must be quick.
    #[inline]
    fn sum(&self) -> u64 {
        let words: &[u64; WORDS] = bytemuck::cast_ref(self);
        (0..WORDS as u32 - 1).fold(0, |sum: u64, index| {
            sum.wrapping_add(scramble(words[index as usize]).rotate_left(4 * index))
        })
    }

    pub fn seal(self) -> RegionKey {
        RegionKey(Self { checksum: self.sum(), ..self })
    }
}

impl RegionKey {
    /// The length of a key as bytes.
    pub const BYTES: usize = 128;

    /// The key, for another process.
    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        bytemuck::cast(self.0)
    }

    /// The key that [`to_bytes`](Self::to_bytes) made these from.
    #[inline]
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        match bytemuck::try_pod_read_unaligned::<Fields>(bytes) {
            Ok(fields) if fields.magic == MAGIC && fields.checksum == fields.sum() => {
                Ok(Self(fields))
            }
            Ok(fields) if fields.magic == MAGIC => {
                Err(Error::invalid("this region key is damaged: its checksum is wrong"))
            }
            _ => Err(Error::invalid(format_args!(
                "these {} bytes are no region key of this version",
                bytes.len()
            ))),
        }
    }

    /// The length of the region.
    #[inline]
    pub fn region_bytes(&self) -> usize {
        self.0.len as usize
    }

    /// A key that passes its holder's checks and must not pass the owner's, for tests of those.
    #[doc(hidden)]
    pub fn claiming(&self, region_bytes: usize) -> Self {
        Fields { len: region_bytes as u64, ..self.0 }.seal()
    }
}

impl std::fmt::Debug for RegionKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RegionKey").field("region_bytes", &self.0.len).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_with_any_bit_flipped_or_another_length_is_refused() {
        let key = Fields::new(7, Span::of(&[0u8; 100])).unwrap().seal();
        assert_eq!(RegionKey::from_bytes(&key.to_bytes()).unwrap(), key);
        for bit in 0..8 * RegionKey::BYTES {
            let mut bytes = key.to_bytes();
            bytes[bit / 8] ^= 1 << (bit % 8);
            assert!(RegionKey::from_bytes(&bytes).is_err(), "bit {bit}");
        }
        assert!(RegionKey::from_bytes(&key.to_bytes()[1..]).is_err());
        assert!(RegionKey::from_bytes(&[0; RegionKey::BYTES]).is_err());
    }
}
