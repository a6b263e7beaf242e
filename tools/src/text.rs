//! Numbers, lists and other people's words, as reports show them.

use std::fmt::Display;

const UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];

/// In the largest unit that it fills, to one decimal.
pub fn in_words(bytes: u64) -> String {
    let power = (bytes.max(1).ilog(1024) as usize).min(UNITS.len() - 1);
    let number = bytes as f64 / 1024f64.powi(power as i32);
    format!("{} {}", (number * 10.0).round() / 10.0, UNITS[power])
}

/// With at least `digits` that are not leading zeros, and no exponent.
pub fn significant(number: f64, digits: i32) -> String {
    let magnitude = if number > 0.0 { number.log10().floor() as i32 } else { digits };
    format!("{number:.*}", (digits - 1 - magnitude).clamp(0, 12) as usize)
}

pub fn joined(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(separator)
}

/// For words that another process has chosen, which must not get to control a terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
