//! Addresses of PCI devices.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

/// A PCI bus id, parsed from `0000:3b:00.0`, `3b:00.0` or, as `nvidia-smi` prints it, `00000000:3B:00.0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PciAddress {
    pub(super) domain: u32,
    pub(super) bus: u8,
    pub(super) device: u8,
    pub(super) function: u8,
}

impl PciAddress {
    /// A launcher gives all ranks one environment, so they take the entries of a list in turn.
    pub(crate) fn pick(list: &str, local_rank: Option<u32>) -> Result<Self> {
        let items = list.split(',').filter(|item| !item.trim().is_empty());
        match (&items.map(str::parse).collect::<Result<Vec<_>>>()?[..], local_rank) {
            ([], _) => Err(Error::invalid("the list names no GPU")),
            ([only], _) => Ok(*only),
            (all, Some(rank)) => Ok(all[rank as usize % all.len()]),
            (_, None) => Err(Error::invalid("set FISHPLATE_LOCAL_RANK to choose from the list")),
        }
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        let (rest, function) = text.rsplit_once('.')?;
        let (rest, device) = rest.rsplit_once(':')?;
        let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
        let byte = |digits, max| u8::from_str_radix(digits, 16).ok().filter(|value| *value <= max);
        Some(Self {
            domain: u32::from_str_radix(domain, 16).ok()?,
            bus: byte(bus, 0xff)?,
            device: byte(device, 0x1f)?,
            function: byte(function, 7)?,
        })
    }
}

impl FromStr for PciAddress {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        Self::parse(text).ok_or_else(|| {
            Error::invalid(format_args!("{text:?} is no PCI bus id, such as 0000:3b:00.0"))
        })
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:04x}:{:02x}:{:02x}.{}", self.domain, self.bus, self.device, self.function)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pick(list: &str, local_rank: Option<u32>) -> String {
        PciAddress::pick(list, local_rank)
            .map_or_else(|error| error.to_string(), |it| it.to_string())
    }

    #[test]
    fn the_forms_of_common_tools_are_read() {
        for text in ["0000:3b:00.1", " 3b:00.1\r", "00000000:3B:00.1"] {
            assert_eq!(pick(text, None), "0000:3b:00.1");
        }
        assert_eq!(pick("10001:ff:1f.7", None), "10001:ff:1f.7");
    }

    #[test]
    fn a_bad_id_is_named() {
        for text in
            ["0", "cuda:0", "3b:00", "3b:20.0", "3b:00.8", "100:00.0", "0:0:3b:00.0", "é:0.0"]
        {
            let error = pick(&format!("3b:00.0,{text}"), Some(0));
            assert!(error.contains(&format!("{text:?} is no PCI bus id")), "{error}");
        }
    }

    #[test]
    fn ranks_take_a_list_in_turn() {
        let picked = [0, 1, 2].map(|rank| pick("1a:00.0, 3b:00.0,", Some(rank)));
        assert_eq!(picked, ["0000:1a:00.0", "0000:3b:00.0", "0000:1a:00.0"]);
        assert!(pick("1a:00.0,3b:00.0", None).contains("FISHPLATE_LOCAL_RANK"));
        assert!(pick(",", Some(0)).contains("no GPU"));
    }
}
