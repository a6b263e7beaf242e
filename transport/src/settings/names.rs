//! Finds variables that look like settings of ours and are none.

use std::fmt;

const PREFIX: &str = "FISHPLATE_";
/// Every variable that the library or its commands read.
const NAMES: &[&str] = &[
    "ALGORITHMS",
    "ATTEMPT",
    "GPU",
    "JOB",
    "LOCAL_RANK",
    "LOG",
    "RAILS",
    "RANK",
    "RECOVER",
    "REPLAY_MEMORY",
    "REPLICAS",
    "ROOT",
    "SECRET",
    "SIZE",
    "TIMEOUT",
];

/// A variable in the environment that starts with `FISHPLATE_`, and that nothing reads.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct UnknownSetting {
    /// The variable.
    pub name: String,
    /// The setting whose name is most like it.
    pub nearest: String,
    /// It is so like that one that [`Settings::from_env`](super::Settings::from_env) fails.
    pub is_misspelt: bool,
}

impl UnknownSetting {
    /// Those that are set, and not empty.
    pub fn all() -> Vec<Self> {
        let set = std::env::vars_os().filter(|(_, value)| !value.is_empty());
        set.filter_map(|(name, _)| Self::named(name.to_str()?)).collect()
    }

    fn named(name: &str) -> Option<Self> {
        let rest = name.get(PREFIX.len()..)?;
        let is_known = name.starts_with(PREFIX) && NAMES.contains(&rest);
        if is_known || !name[..PREFIX.len()].eq_ignore_ascii_case(PREFIX) || is_foreign(rest) {
            return None;
        }
        let rest = rest.to_ascii_uppercase();
        // As in TIMEOUT_SECONDS. That is no error, since LOG_DIR may well be the program's own.
        let is_within = |real: &str| format!("_{rest}_").contains(&format!("_{real}_"));
        let is_slip = |real: &str| edits(&rest, real) <= if real.len() > 4 { 2 } else { 1 };
        let nearest = NAMES
            .iter()
            .min_by_key(|real| (!is_slip(real), !is_within(real), edits(&rest, real)))?;
        Some(Self {
            name: name.to_owned(),
            nearest: format!("{PREFIX}{nearest}"),
            is_misspelt: is_slip(nearest),
        })
    }
}

impl fmt::Display for UnknownSetting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is no setting; the nearest is {}", self.name, self.nearest)
    }
}

/// Our tests' own, and those that Kubernetes sets for each service whose name starts with ours.
fn is_foreign(rest: &str) -> bool {
    rest.starts_with("TEST_") || rest.split('_').any(|word| matches!(word, "SERVICE" | "PORT"))
}

/// How many letters must be added, dropped, changed or swapped with a neighbour.
fn edits(one: &str, other: &str) -> usize {
    let (one, other) = (one.as_bytes(), other.as_bytes());
    let mut table = vec![Vec::from_iter(0..=other.len())];
    for (i, letter) in one.iter().enumerate() {
        let mut row = vec![i + 1];
        for (j, theirs) in other.iter().enumerate() {
            let changed = table[i][j] + usize::from(letter != theirs);
            let is_swap = i > 0 && j > 0 && (*letter, one[i - 1]) == (other[j - 1], *theirs);
            let swapped = if is_swap { table[i - 1][j - 1] + 1 } else { changed };
            row.push(changed.min(swapped).min(row[j] + 1).min(table[i][j + 1] + 1));
        }
        table.push(row);
    }
    table[one.len()][other.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slip_is_traced_to_its_setting() {
        for (name, meant) in [
            ("FISHPLATE_RAIL", "RAILS"),
            ("FISHPLATE_TIMOUT", "TIMEOUT"),
            ("FISHPLATE_RNAK", "RANK"),
            ("FISHPLATE_LOCALRANK", "LOCAL_RANK"),
            ("fishplate_log", "LOG"),
        ] {
            let unknown = UnknownSetting::named(name).unwrap();
            assert_eq!((&unknown.nearest[PREFIX.len()..], unknown.is_misspelt), (meant, true));
        }
    }

    #[test]
    fn other_names_are_no_error() {
        for name in ["FISHPLATE_RANK", "FISHPLATE_ROOT_SERVICE_HOST", "FISHPLATE", "FISHPLATEé_"] {
            assert!(UnknownSetting::named(name).is_none(), "{name}");
        }
        for (name, nearest) in [("FISHPLATE_WORLD_SIZE", "SIZE"), ("FISHPLATE_LOG_DIR", "LOG")] {
            let unknown = UnknownSetting::named(name).unwrap();
            assert_eq!((&unknown.nearest[PREFIX.len()..], unknown.is_misspelt), (nearest, false));
        }
    }
}
