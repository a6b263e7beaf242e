//! Sizes and counts on the command line.

use crate::text::in_words;

/// Parses from 1 to `MAX` bytes. As in nccl-tests, every unit is binary.
pub fn size<const MAX: u64>(text: &str) -> Result<usize, String> {
    let text = text.trim();
    if text.starts_with('-') {
        return Err("a size cannot be negative".into());
    }
    let unit_at = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, unit) = text.split_at(unit_at);
    let unit = unit.trim();
    let number = number.parse::<f64>().ok().filter(|_| unit.chars().all(char::is_alphabetic));
    let number = number.ok_or("expected a size such as 4096, 64K or 1.5MiB, with no comma")?;
    let power = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => 0,
        "k" | "kb" | "kib" => 1,
        "m" | "mb" | "mib" => 2,
        "g" | "gb" | "gib" => 3,
        "t" | "tb" | "tib" => 4,
        _ => return Err(format!("{unit:?} is no unit; use K, M or G, with or without B or iB")),
    };
    // Exact, as the factor is a power of two and `MAX` is far below 2^53.
    match number * 1024f64.powi(power) {
        0.0 => Err("a size is at least 1 byte".into()),
        bytes if bytes > MAX as f64 => Err(format!("the largest size is {}", in_words(MAX))),
        bytes if bytes.fract() != 0.0 => Err(format!("{bytes} is no whole number of bytes")),
        bytes => Ok(bytes as usize),
    }
}

/// Parses a whole number from `MIN` to `MAX`.
pub fn count<const MIN: usize, const MAX: usize>(text: &str) -> Result<usize, String> {
    let count = text.trim().parse().ok().filter(|count| (MIN..=MAX).contains(count));
    count.ok_or_else(|| format!("expected a whole number from {MIN} to {MAX}"))
}

#[cfg(test)]
mod tests {
    use super::size;

    #[test]
    fn a_size_may_be_written_in_many_ways() {
        for text in ["1048576", "1M", "1m", "1MiB", " 1 MB ", "1024kb", "1.0M\r", "1048576 B"] {
            assert_eq!(size::<{ 1 << 30 }>(text), Ok(1 << 20), "{text:?}");
        }
        assert_eq!(size::<{ 1 << 30 }>(".5K"), Ok(512));
    }

    #[test]
    fn a_bad_size_is_explained() {
        for (text, cause) in [
            ("", "such as"),
            ("M", "such as"),
            ("1.2.3", "such as"),
            ("1,024", "no comma"),
            ("1e6", "such as"),
            ("0K", "at least 1"),
            ("-1M", "negative"),
            ("1Mbit", "\"Mbit\" is no unit"),
            ("0.1K", "whole number"),
            ("99999999999999999999999G", "1 GiB"),
        ] {
            let error = size::<{ 1 << 30 }>(text).unwrap_err();
            assert!(error.contains(cause), "{text:?}: {error}");
        }
    }
}
