//! Quantiles of all ranks' values, from a sketch of bounded size:
//! `fishplate run -n 4 -- target/release/examples/quantiles`.

use std::collections::BTreeMap;

use fishplate::{Error, Group, Mergeable, Result};

const FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;
const PRECISION_MAX: u32 = 7;
/// As many as there are signs and exponents, so any values fit at a precision of 0.
const BUCKETS_MAX: usize = 4096;

/// Counts values in buckets. A bucket is a sign, an exponent and the first `precision` bits of the fraction.
///
/// A quantile is the middle of the bucket that the exact one lies in, so it is within a relative error of
/// 2^-(`precision` + 1). That is 1/256 while the values span up to 32 powers of two. Beyond that, buckets are
/// paired up, which doubles the bound. Values closer to zero than `f64::MIN_POSITIVE` count as zero.
///
/// Merging loses nothing: it gives the sketch of all the values, in whatever order it is done.
#[derive(Debug, PartialEq)]
pub struct Sketch {
    precision: u32,
    /// Keys are in the order of their values.
    counts: BTreeMap<i64, u64>,
}

impl Default for Sketch {
    fn default() -> Self {
        Self { precision: PRECISION_MAX, counts: BTreeMap::new() }
    }
}

impl Sketch {
    /// The most that a sketch saves to.
    pub const BYTES_MAX: usize = 1 + 16 * BUCKETS_MAX;

    /// Counts `value`, unless it is infinite or NaN.
    pub fn add(&mut self, value: f64) {
        if value.is_finite() {
            let key = ordered(value.to_bits() as i64) >> (FRACTION_BITS - self.precision);
            *self.counts.entry(key).or_default() += 1;
            self.shrink_to_fit();
        }
    }

    /// Estimates the value at index `share * (count - 1)`, rounded down, of all values in order.
    pub fn quantile(&self, share: f64) -> Option<f64> {
        let last = self.counts.values().sum::<u64>().checked_sub(1)?;
        let (index, mut seen) = ((share * last as f64) as u64, 0);
        let (key, _) = self.counts.iter().find(|(_, count)| {
            seen += **count;
            seen > index
        })?;
        let middle = (2 * key + 1) << (FRACTION_BITS - self.precision - 1);
        Some(Some(f64::from_bits(ordered(middle) as u64)).filter(|x| x.is_normal()).unwrap_or(0.0))
    }

    /// No quantile is further from the exact one than this share of it.
    pub fn relative_error(&self) -> f64 {
        0.5f64.powi(self.precision as i32 + 1)
    }

    fn shrink_to_fit(&mut self) {
        while self.counts.len() > BUCKETS_MAX && self.precision > 0 {
            self.coarsen(self.precision - 1);
        }
    }

    fn coarsen(&mut self, precision: u32) {
        let finer = std::mem::replace(self, Self { precision, counts: BTreeMap::new() });
        self.absorb(finer);
    }

    fn absorb(&mut self, finer: Self) {
        for (key, count) in finer.counts {
            *self.counts.entry(key >> (finer.precision - self.precision)).or_default() += count;
        }
    }
}

/// Turns a float's bits into an integer that sorts as the float does, and back.
fn ordered(bits: i64) -> i64 {
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

impl Mergeable for Sketch {
    fn save(&self, bytes: &mut Vec<u8>) {
        bytes.push(self.precision as u8);
        for (key, count) in &self.counts {
            bytes.extend(key.to_le_bytes());
            bytes.extend(count.to_le_bytes());
        }
    }

    fn load(bytes: &[u8]) -> Result<Self> {
        match bytes.split_first() {
            Some((&precision, buckets))
                if u32::from(precision) <= PRECISION_MAX && buckets.len() % 16 == 0 =>
            {
                let (pairs, _) = buckets.as_chunks::<8>().0.as_chunks::<2>();
                let bucket =
                    |&[key, count]: &[_; 2]| (i64::from_le_bytes(key), u64::from_le_bytes(count));
                Ok(Self { precision: precision.into(), counts: pairs.iter().map(bucket).collect() })
            }
            _ => Err(Error::invalid("these bytes are no sketch")),
        }
    }

    fn merge(&mut self, other: Self) {
        if other.precision < self.precision {
            self.coarsen(other.precision);
        }
        self.absorb(other);
        self.shrink_to_fit();
    }
}

/// Each rank sketches its own share of a million made-up latencies.
pub fn main() -> Result<()> {
    let group = Group::join()?;

    let mut sketch = Sketch::default();
    for index in (group.rank()..1_000_000).step_by(group.size() as usize) {
        sketch.add(1e6 / f64::from(index + 1));
    }
    group.allreduce_object(&mut sketch, Sketch::BYTES_MAX)?;

    if group.rank() == 0 {
        let error = 100.0 * sketch.relative_error();
        for share in [0.5, 0.9, 0.99, 0.999] {
            let value = sketch.quantile(share).unwrap_or(f64::NAN);
            println!("quantile {share}: {value:.2}, to within {error:.1}%");
        }
    }
    Ok(())
}
