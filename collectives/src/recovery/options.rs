//! How a rank recovers, and the defaults that the environment gives.

use std::str::FromStr;

use fishplate_transport::Result;
use fishplate_transport::raw::variable;

/// For [`Rendezvous::with_recovery`](crate::Rendezvous::with_recovery).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RecoveryOptions {
    /// How often this rank has been started again. A process takes the place of one with a lower number at once.
    pub attempt: u32,
    /// How many other ranks keep a copy of each local model. All ranks must have the same number.
    pub replicas: u32,
    /// How much the log of collectives may hold. Beyond that the job runs on, but cannot recover until its next
    /// checkpoint.
    pub log_bytes_max: usize,
}

impl Default for RecoveryOptions {
    fn default() -> Self {
        Self { attempt: 0, replicas: 2, log_bytes_max: 1 << 30 }
    }
}

impl RecoveryOptions {
    /// The defaults, changed by `FISHPLATE_ATTEMPT`, `FISHPLATE_REPLICAS` and `FISHPLATE_REPLAY_MEMORY`.
    pub fn from_env() -> Result<Self> {
        let defaults = Self::default();
        Ok(Self {
            attempt: variable("FISHPLATE_ATTEMPT", u32::from_str)?.unwrap_or(defaults.attempt),
            replicas: variable("FISHPLATE_REPLICAS", u32::from_str)?.unwrap_or(defaults.replicas),
            log_bytes_max: variable("FISHPLATE_REPLAY_MEMORY", parse_bytes)?
                .unwrap_or(defaults.log_bytes_max),
        })
    }

    /// `None` unless `FISHPLATE_RECOVER` turns recovery on.
    pub(crate) fn if_wanted() -> Result<Option<Self>> {
        let parse = |text: &str| match text.to_lowercase().as_str() {
            "1" | "true" | "on" | "yes" => Ok(true),
            "0" | "false" | "off" | "no" => Ok(false),
            _ => Err("expected 1 or 0"),
        };
        variable("FISHPLATE_RECOVER", parse)?.unwrap_or(false).then(Self::from_env).transpose()
    }
}

fn parse_bytes(text: &str) -> Result<usize, &'static str> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.to_uppercase();
    let power = ["", "K", "M", "G", "T"]
        .iter()
        .position(|it| unit.strip_prefix(it).is_some_and(|rest| matches!(rest, "" | "B" | "IB")));
    let bytes = number.trim().parse::<usize>().ok().zip(power);
    bytes
        .and_then(|(number, power)| number.checked_mul(1 << (10 * power)))
        .ok_or("expected a number of bytes, such as 1048576, 512M or 4G")
}

#[cfg(test)]
mod tests {
    use super::parse_bytes;

    #[test]
    fn an_amount_of_memory_may_have_a_unit() {
        for (text, bytes) in [("0", 0), ("100B", 100), ("2k", 2048), ("3 MiB", 3 << 20)] {
            assert_eq!(parse_bytes(text), Ok(bytes));
        }
        for text in ["", "-1", "1.5G", "G", "1X", "99999999999T"] {
            assert!(parse_bytes(text).is_err(), "{text}");
        }
    }
}
