//! Handing the library's log to the host.

use std::ffi::{c_char, c_void};

use fishplate::raw::{LogLevel, LogSink, route_log};

use crate::argument::{c_text, text};
use crate::callback::Context;
use crate::status::{boundary, fishplate_status};

/// How much an event matters.
#[repr(C)]
pub enum fishplate_log_level {
    /// Something is broken.
    FISHPLATE_LOG_ERROR = 1,
    /// A rail has failed, a job seems to be stuck, or the like.
    FISHPLATE_LOG_WARN,
    /// What was chosen and why, such as each peer's rail.
    FISHPLATE_LOG_INFO,
    /// Details, such as each change of algorithm.
    FISHPLATE_LOG_DEBUG,
}

/// Takes one event. `text` has no newline at its end, and is lent for this call. It runs on any thread, the library's
/// own too, and on several at once. It must not call fishplate or throw, and holds communication up while it runs.
pub type fishplate_log_callback = Option<
    unsafe extern "C" fn(context: *mut c_void, level: fishplate_log_level, text: *const c_char),
>;

fn translate(level: LogLevel) -> fishplate_log_level {
    match level {
        LogLevel::ERROR => fishplate_log_level::FISHPLATE_LOG_ERROR,
        LogLevel::WARN => fishplate_log_level::FISHPLATE_LOG_WARN,
        LogLevel::INFO => fishplate_log_level::FISHPLATE_LOG_INFO,
        _ => fishplate_log_level::FISHPLATE_LOG_DEBUG,
    }
}

/// From now on, gives this process's log to `callback`, warnings of a stall included, or to standard error if that is
/// null. `filter` is copied, and is as `FISHPLATE_LOG`, such as `"info"` or `"off"`. Null stands for that variable, or
/// else for `"warn"`. `context` stays the caller's, and may be null. Once this returns, the previous callback and its
/// context are no longer used. Any thread may call it, at any time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_set_log(
    filter: *const c_char,
    callback: fishplate_log_callback,
    context: *mut c_void,
) -> fishplate_status {
    let context = Context::new(context);
    let sink = callback.map(|callback| -> LogSink {
        Box::new(move |level, text| {
            // SAFETY: the caller keeps both usable, from any thread, until it replaces them.
            unsafe { callback(context.get(), translate(level), c_text(text).as_ptr()) };
        })
    });
    // SAFETY: the caller's text ends in a zero.
    boundary(|| route_log(unsafe { text(filter, "filter") }?, sink))
}
