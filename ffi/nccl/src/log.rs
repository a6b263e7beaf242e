//! Passes the plugin's errors and the library's events to NCCL's logger.

use std::ffi::{CString, c_int, c_ulong};
use std::sync::Mutex;

use fishplate_transport::raw::{LogLevel, lock, route_log};

use crate::abi::Logger;

const LEVEL_WARN: c_int = 2;
const LEVEL_INFO: c_int = 3;
/// NCCL shows the first of these two subsystems by default.
const INIT_AND_NET: c_ulong = 0x1 | 0x10;

static LOGGER: Mutex<Option<Logger>> = Mutex::new(None);

pub fn use_logger(logger: Option<Logger>) {
    *lock(&LOGGER) = logger;
}

/// Does nothing where `FISHPLATE_LOG` has claimed the events. The log is this shared library's alone.
pub fn forward_events() {
    if std::env::var("FISHPLATE_LOG").unwrap_or_default().trim().is_empty() {
        let sink =
            |level, text: &str| if level <= LogLevel::WARN { warn(text) } else { info(text) };
        let _ = route_log(Some("info"), Some(Box::new(sink)));
    }
}

pub fn warn(text: &str) {
    emit(LEVEL_WARN, text);
}

pub fn info(text: &str) {
    emit(LEVEL_INFO, text);
}

fn emit(level: c_int, text: &str) {
    let Some(logger) = *lock(&LOGGER) else { return };
    let text = CString::new(text.trim().replace('\0', "")).unwrap_or_default();
    let (source, format) = (c"fishplate".as_ptr(), c"NET/fishplate : %s".as_ptr());
    // SAFETY: NCCL's logger takes a format as printf does, from any thread.
    unsafe { logger(level, INIT_AND_NET, source, 0, format, text.as_ptr()) };
}
