//! Where, when and how a report was made, so that its run can be repeated.

use std::collections::BTreeMap;
use std::ffi::OsString;

use serde::Serialize;

use crate::bench::LOCAL_RANK_FLAG;
use crate::{host, invocation};

#[derive(Serialize)]
pub struct Origin {
    arguments: Vec<String>,
    host: String,
    kernel: String,
    started_unix_sec: u64,
    environment: BTreeMap<String, String>,
}

impl Origin {
    pub fn now() -> Self {
        let text = |word: OsString| word.to_string_lossy().into_owned();
        let arguments = invocation::arguments().into_iter().map(text);
        let variables = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
        Self {
            arguments: arguments
                .filter(|it| it.strip_prefix("--") != Some(LOCAL_RANK_FLAG))
                .collect(),
            host: host::name(),
            kernel: host::kernel(),
            started_unix_sec: host::unix_seconds(),
            // Reports get passed around.
            environment: variables
                .filter(|(name, _)| name.starts_with("FISHPLATE_") && !name.contains("SECRET"))
                .collect(),
        }
    }
}
