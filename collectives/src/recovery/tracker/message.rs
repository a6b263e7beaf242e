//! What ranks and their tracker say to each other.

use std::sync::Arc;

use bytemuck::Pod;
use fishplate_transport::{Error, ErrorKind};

use crate::RANKS_MAX;
use crate::join::{Contact, Load, Profile};
use crate::recovery::member::Holdings;

/// The longest text in a message.
pub(crate) const TEXT_BYTES_MAX: usize = 64 << 10;
pub(super) const TO_TRACKER_BYTES_MAX: usize = TEXT_BYTES_MAX + 4 * RANKS_MAX as usize;

/// No answer of an ordinary registry starts with this, and no profile.
const MAGIC: [u8; 4] = *b"\x80fpT";
const KINDS: [ErrorKind; 7] = {
    use ErrorKind::*;
    [PeerFailed, InvalidArgument, Mismatch, TimedOut, Cancelled, System, Reducer]
};

/// From a rank.
pub(crate) enum ToTracker {
    /// For the next epoch. The layout is empty unless the process has been in one.
    Enrol {
        profile: Box<Profile>,
        attempt: u32,
        holdings: Holdings,
        layout: Vec<u32>,
    },
    WhoIsMissing,
    /// Answers a `Probe`.
    Alive,
    Print(String),
    Warn(String),
    /// A checkpoint has had a local model.
    HasLocals,
    /// The last barrier has ended here.
    Leaving,
    GiveUp(Error),
}

/// To a rank.
pub(crate) enum ToRank {
    Table(Table),
    Missing(String),
    Probe,
    /// The epoch has ended, for this reason.
    Recall(String),
    Finished,
    Failed(Error),
}

pub(crate) struct Table {
    pub load: Load,
    /// The tracker is a thread of rank 0.
    pub is_hosted: bool,
    pub layout: Vec<u32>,
    pub contacts: Arc<[Contact]>,
}

impl ToTracker {
    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Enrol { profile, attempt, holdings, layout } => message(
                0,
                &[
                    bytemuck::bytes_of(&**profile),
                    &attempt.to_ne_bytes(),
                    bytemuck::bytes_of(holdings),
                    bytemuck::cast_slice(layout),
                ],
            ),
            Self::WhoIsMissing => message(1, &[]),
            Self::Alive => message(2, &[]),
            Self::Print(text) => with_text(3, text),
            Self::Warn(text) => with_text(4, text),
            Self::HasLocals => message(5, &[]),
            Self::Leaving => message(6, &[]),
            Self::GiveUp(error) => with_error(7, error),
        }
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (kind, mut rest) = bytes.strip_prefix(&MAGIC)?.split_first()?;
        Some(match kind {
            0 => Self::Enrol {
                profile: Box::new(take(&mut rest)?),
                attempt: take(&mut rest)?,
                holdings: take(&mut rest)?,
                layout: list(rest)?,
            },
            1 => Self::WhoIsMissing,
            2 => Self::Alive,
            3 => Self::Print(text(rest)),
            4 => Self::Warn(text(rest)),
            5 => Self::HasLocals,
            6 => Self::Leaving,
            7 => Self::GiveUp(error(rest)?),
            _ => return None,
        })
    }
}

impl ToRank {
    pub fn bytes_max(size: u32) -> usize {
        2 * TEXT_BYTES_MAX + size as usize * (size_of::<Contact>() + 4)
    }

    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Table(Table { load, is_hosted, layout, contacts }) => {
                let head = [u32::from(*is_hosted), layout.len() as u32];
                let (head, layout) = (bytemuck::cast_slice(&head), bytemuck::cast_slice(layout));
                message(
                    0,
                    &[bytemuck::bytes_of(load), head, layout, bytemuck::cast_slice(contacts)],
                )
            }
            Self::Missing(text) => with_text(1, text),
            Self::Probe => message(2, &[]),
            Self::Recall(text) => with_text(3, text),
            Self::Finished => message(4, &[]),
            Self::Failed(error) => with_error(5, error),
        }
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (kind, mut rest) = bytes.strip_prefix(&MAGIC)?.split_first()?;
        Some(match kind {
            0 => {
                let (load, [is_hosted, words]): (_, [u32; 2]) =
                    (take(&mut rest)?, take(&mut rest)?);
                let (layout, contacts) = rest.split_at_checked(4 * words as usize)?;
                Self::Table(Table {
                    load,
                    is_hosted: is_hosted != 0,
                    layout: list(layout)?,
                    contacts: list(contacts)?.into(),
                })
            }
            1 => Self::Missing(text(rest)),
            2 => Self::Probe,
            3 => Self::Recall(text(rest)),
            4 => Self::Finished,
            5 => Self::Failed(error(rest)?),
            _ => return None,
        })
    }
}

fn message(kind: u8, parts: &[&[u8]]) -> Vec<u8> {
    [&[&MAGIC[..], &[kind]], parts].concat().concat()
}

fn cut(text: &str) -> &[u8] {
    &text.as_bytes()[..text.len().min(TEXT_BYTES_MAX)]
}

fn with_text(kind: u8, text: &str) -> Vec<u8> {
    message(kind, &[cut(text)])
}

fn with_error(kind: u8, error: &Error) -> Vec<u8> {
    let place = KINDS.iter().position(|it| *it == error.kind()).unwrap_or(0);
    message(kind, &[&[place as u8], cut(&error.to_string())])
}

fn take<T: Pod>(bytes: &mut &[u8]) -> Option<T> {
    bytes.split_off(..size_of::<T>()).map(bytemuck::pod_read_unaligned)
}

fn list<T: Pod>(bytes: &[u8]) -> Option<Vec<T>> {
    bytes.len().is_multiple_of(size_of::<T>()).then(|| bytemuck::pod_collect_to_vec(bytes))
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

fn error(bytes: &[u8]) -> Option<Error> {
    let (place, rest) = bytes.split_first()?;
    Some(Error::new(*KINDS.get(usize::from(*place))?, text(rest)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn any_bytes_are_a_message_that_keeps_its_kind_or_none(kind in 0..9u8, rest: Vec<u8>) {
            let bytes = message(kind, &[&rest]);
            let again = [ToTracker::decode(&bytes).map(|it| it.encode()), ToRank::decode(&bytes).map(|it| it.encode())];
            prop_assert!(again.iter().flatten().all(|again| again[..5] == bytes[..5]));
        }
    }
}
