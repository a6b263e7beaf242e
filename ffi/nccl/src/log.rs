//! Passes the plugin's errors and the library's events to NCCL's logger.

use std::ffi::{CString, c_int, c_ulong};
use std::io;
use std::sync::Mutex;

use tracing::{Level, Metadata};
use tracing_subscriber::fmt::MakeWriter;

use crate::abi::Logger;
use crate::lock;

const LEVEL_WARN: c_int = 2;
const LEVEL_INFO: c_int = 3;
/// NCCL shows the first of these two subsystems by default.
const INIT_AND_NET: c_ulong = 0x1 | 0x10;

static LOGGER: Mutex<Option<Logger>> = Mutex::new(None);

pub fn use_logger(logger: Option<Logger>) {
    *lock(&LOGGER) = logger;
}

/// Does nothing where `FISHPLATE_LOG` has claimed the events, or after the first call. The subscriber is this
/// shared library's alone.
pub fn forward_events() {
    let format = tracing_subscriber::fmt().without_time().with_level(false).with_target(false);
    let _ = tracing::subscriber::set_global_default(format.with_writer(Lines).finish());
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

struct Lines;

/// It is handed a whole event at a time.
struct Line(c_int);

impl MakeWriter<'_> for Lines {
    type Writer = Line;

    fn make_writer(&self) -> Line {
        Line(LEVEL_INFO)
    }

    fn make_writer_for(&self, event: &Metadata<'_>) -> Line {
        Line(if *event.level() <= Level::WARN { LEVEL_WARN } else { LEVEL_INFO })
    }
}

impl io::Write for Line {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        emit(self.0, &String::from_utf8_lossy(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
