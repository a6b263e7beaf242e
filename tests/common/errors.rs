//! What an error must say.

use fishplate::{Error, ErrorKind, Group};

use super::ranks_where;

fn says(error: &Error, words: &[&str]) -> bool {
    words.iter().all(|word| error.to_string().contains(word))
}

/// Fails unless `error` is of `kind`, and has all the `words`.
#[track_caller]
pub fn assert_names(error: &Error, kind: ErrorKind, words: &[&str]) {
    assert_eq!(error.kind(), kind, "{error}");
    assert!(says(error, words), "{words:?} in: {error}");
}

/// The same, and unless it names each of `ranks` with its process, and no other rank.
#[track_caller]
pub fn assert_names_only(error: &Error, kind: ErrorKind, ranks: &[u32], words: &[&str]) {
    assert_names(error, kind, words);
    let text = error.to_string();
    let number = |rest: &str| rest.split(|it: char| !it.is_ascii_digit()).next()?.parse().ok();
    let named =
        std::collections::BTreeSet::<u32>::from_iter(text.split("rank ").filter_map(number));
    assert_eq!(Vec::from_iter(named), ranks, "{error}");
    ranks.iter().for_each(|rank| assert_names(error, kind, &[&format!("rank {rank} (process ")]));
}

/// Fails unless the error of some rank of `group` has all the `words`. The others may know less, by hearsay.
#[track_caller]
pub fn assert_some_rank_says(group: &Group, error: &Error, words: &[&str]) {
    assert!(ranks_where(group, says(error, words)) > 0, "{words:?} in: {error}");
}
