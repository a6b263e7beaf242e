//! Where the library's events go in a program that has no `tracing` subscriber of its own.

mod warning;

use std::io;
use std::str::FromStr;
use std::sync::{LazyLock, PoisonError, RwLock, RwLockReadGuard};

pub use tracing::Level as LogLevel;
use tracing::Metadata;
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::fmt::writer::MakeWriterExt;
use tracing_subscriber::fmt::{MakeWriter, layer};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

pub use self::warning::{STALL_WARNING_TIME, warn_of_stall};
use crate::settings::variable;
use crate::{Error, Result};

/// Takes the text of each event, on any thread and perhaps under the engine's lock. It must not call the library.
pub type LogSink = Box<dyn Fn(LogLevel, &str) + Send + Sync>;

struct Route {
    filter: Targets,
    /// Without one, events go to standard error.
    sink: Option<LogSink>,
}

static ROUTE: RwLock<Option<Route>> = RwLock::new(None);

/// A process has one subscriber for good, so ours looks the route up as it goes.
static IS_SUBSCRIBED: LazyLock<bool> = LazyLock::new(|| {
    let has_no_sink = |_: &Metadata<'_>| route().as_ref().is_some_and(|it| it.sink.is_none());
    let is_wanted = |event: &Metadata<'_>| {
        route().as_ref().is_some_and(|it| it.filter.would_enable(event.target(), event.level()))
    };
    tracing_subscriber::registry()
        .with(layer().with_writer(io::stderr.with_filter(has_no_sink)))
        .with(layer().with_writer(Lines).without_time().with_level(false).with_target(false))
        .with(filter_fn(is_wanted))
        .try_init()
        .is_ok()
});

fn route() -> RwLockReadGuard<'static, Option<Route>> {
    ROUTE.read().unwrap_or_else(PoisonError::into_inner)
}

/// A word that is no level names a target, so a slip such as `warning` would turn the whole log off.
fn parse_filter(text: &str) -> Result<Targets, String> {
    let filter = Targets::from_str(text).map_err(|cause| cause.to_string())?;
    let names_us = filter.iter().any(|(target, _)| target.starts_with("fishplate"));
    if filter.default_level().is_none() && !names_us && !text.contains('=') {
        return Err("expected off, error, warn, info, debug, trace or TARGET=LEVEL".to_owned());
    }
    Ok(filter)
}

fn filter_from_env() -> Result<Option<Targets>> {
    variable("FISHPLATE_LOG", parse_filter)
}

/// Obeys `FISHPLATE_LOG`, unless the program has chosen otherwise.
pub(crate) fn start_from_env() -> Result<()> {
    if let Some(filter) = filter_from_env()?
        && route().is_none()
    {
        let mut route = ROUTE.write().unwrap_or_else(PoisonError::into_inner);
        route.get_or_insert(Route { filter, sink: None });
        drop(route);
        LazyLock::force(&IS_SUBSCRIBED);
    }
    Ok(())
}

/// From now on, gives the events that pass `filter` to `sink`, or without one to standard error. The default filter is
/// `FISHPLATE_LOG`, or else `warn`. Once this returns, the previous sink has been dropped.
pub fn route_log(filter: Option<&str>, sink: Option<LogSink>) -> Result<()> {
    let filter = match filter.map(str::trim).filter(|text| !text.is_empty()) {
        Some(text) => parse_filter(text)
            .map_err(|cause| Error::invalid(format_args!("the log's filter {text:?}: {cause}")))?,
        None => filter_from_env()?.unwrap_or_else(|| Targets::new().with_default(LogLevel::WARN)),
    };
    if !*IS_SUBSCRIBED {
        return Err(Error::invalid("the program's own `tracing` subscriber takes the log"));
    }
    let route = Route { filter, sink };
    let previous = ROUTE.write().unwrap_or_else(PoisonError::into_inner).replace(route);
    tracing::callsite::rebuild_interest_cache();
    drop(previous);
    Ok(())
}

struct Lines;

/// It is handed a whole event at a time.
struct Line(LogLevel);

impl MakeWriter<'_> for Lines {
    type Writer = Line;

    fn make_writer(&self) -> Line {
        Line(LogLevel::INFO)
    }

    fn make_writer_for(&self, event: &Metadata<'_>) -> Line {
        Line(*event.level())
    }
}

impl io::Write for Line {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(Route { sink: Some(sink), .. }) = &*route() {
            sink(self.0, String::from_utf8_lossy(bytes).trim());
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::parse_filter;

    #[test]
    fn a_filter_that_would_log_nothing_by_a_slip_is_refused() {
        for text in ["off", "WARN", "3", "fishplate", "info,my_program", "my_program=debug"] {
            assert!(parse_filter(text).is_ok(), "{text}");
        }
        for text in ["warning", "verbose", "true"] {
            assert!(parse_filter(text).unwrap_err().contains("warn, info"), "{text}");
        }
    }
}
