//! What an error must say.

use fishplate::{Error, ErrorKind, Group, Op};

fn says(error: &Error, words: &[&str]) -> bool {
    words.iter().all(|word| error.to_string().contains(word))
}

/// Fails unless `error` is of `kind`, and has all the `words`.
#[track_caller]
pub fn assert_names(error: &Error, kind: ErrorKind, words: &[&str]) {
    assert_eq!(error.kind(), kind, "{error}");
    assert!(says(error, words), "{words:?} in: {error}");
}

/// Fails unless the error of some rank of `group` has all the `words`. The others may know less, by hearsay.
#[track_caller]
pub fn assert_some_rank_says(group: &Group, error: &Error, words: &[&str]) {
    let mut has_said = [u8::from(says(error, words))];
    group.allreduce(&mut has_said, Op::Max).unwrap();
    assert_eq!(has_said, [1], "{words:?} in: {error}");
}
