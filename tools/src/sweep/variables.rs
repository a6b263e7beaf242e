//! The environment variables of nccl-tests.

use crate::host;
use anyhow::{Context, Result};

pub struct Variables {
    pub split: Option<Split>,
    /// A mean bus bandwidth under nine tenths of this is a failure.
    pub expected_gb_per_sec: Option<f64>,
    /// The GPU of a process's first rank.
    pub first_gpu: Option<u32>,
}

/// Gives each process a colour. Those of one colour are a group, and all groups run at once.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Split {
    And(u32),
    Or(u32),
    Modulo(u32),
    Divide(u32),
}

impl Variables {
    pub fn from_env() -> Result<Self> {
        let mask = |text: &str| {
            u32::from_str_radix(text.strip_prefix("0x").unwrap_or(text), 16).ok().map(Split::And)
        };
        let positive =
            |text: &str| text.parse().ok().filter(|it: &f64| it.is_finite() && *it >= 0.0);
        Ok(Self {
            split: read("NCCL_TESTS_SPLIT_MASK", mask, "a hexadecimal number")?.or(read(
                "NCCL_TESTS_SPLIT",
                Split::parse,
                "AND, OR, MOD or DIV and a number, such as \"MOD 8\"",
            )?),
            expected_gb_per_sec: read("NCCL_TESTS_MIN_BW", positive, "a number of GB/s")?,
            first_gpu: read("NCCL_TESTS_DEVICE", |text| text.parse().ok(), "a GPU's number")?,
        })
    }
}

fn read<T>(name: &str, parse: impl Fn(&str) -> Option<T>, expected: &str) -> Result<Option<T>> {
    let parsed = |text: String| {
        parse(&text.to_lowercase()).with_context(|| format!("{name}={text:?}: expected {expected}"))
    };
    host::variable(name).map(parsed).transpose()
}

impl Split {
    fn parse(text: &str) -> Option<Self> {
        let (operation, number) = text.split_at(text.find(|c: char| c.is_ascii_digit())?);
        let number = match number.split_at_checked(2) {
            Some(("0x", digits)) => u32::from_str_radix(digits, 16),
            Some(("0b", digits)) => u32::from_str_radix(digits, 2),
            _ => number.parse(),
        };
        match (operation.trim(), number.ok()?) {
            ("and" | "&", mask) => Some(Self::And(mask)),
            ("or" | "|", mask) => Some(Self::Or(mask)),
            ("mod" | "%", divisor @ 1..) => Some(Self::Modulo(divisor)),
            ("div" | "/", divisor @ 1..) => Some(Self::Divide(divisor)),
            _ => None,
        }
    }

    pub fn colour(self, process: u32) -> u32 {
        match self {
            Self::And(mask) => process & mask,
            Self::Or(mask) => process | mask,
            Self::Modulo(divisor) => process % divisor,
            Self::Divide(divisor) => process / divisor,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Split;

    #[test]
    fn a_split_is_read_as_nccl_tests_reads_it() {
        for (text, colour) in [("and 0x7", 5), ("|0b10", 15), ("% 4", 1), ("div 4", 3)] {
            assert_eq!(Split::parse(text).unwrap().colour(13), colour, "{text}");
        }
        assert_eq!(["mod 0", "xor 1", "and", "div -1"].map(Split::parse), [None; 4]);
    }
}
