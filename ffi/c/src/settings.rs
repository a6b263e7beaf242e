//! Settings given in code.

use std::ffi::c_char;

use fishplate::{RailChoice, Result, Settings};

use crate::argument::{duration, text};

/// How a domain works. Zero it and set what you need: a null or 0 field comes from the environment.
#[repr(C)]
pub struct fishplate_settings {
    /// As `FISHPLATE_RAILS`, such as `"shm,tcp:eth0"`. With `""`, the best rail for each peer is chosen.
    pub rails: *const c_char,
    /// As `FISHPLATE_TIMEOUT`: how long a join or an operation may make no progress.
    pub timeout_seconds: f64,
    /// As `FISHPLATE_SECRET`: what both sides of a connection to a `host:port` must know.
    pub secret: *const c_char,
    /// As `FISHPLATE_JOB`: keeps jobs that share a secret apart.
    pub job: *const c_char,
}

/// The environment's settings, changed by those given.
///
/// # Safety
/// Each text must be null or end in a zero.
pub(crate) unsafe fn translate(given: Option<&fishplate_settings>) -> Result<Settings> {
    let mut settings = Settings::from_env()?;
    let Some(given) = given else { return Ok(settings) };
    // SAFETY: passed on from the caller.
    let (rails, secret, job) = unsafe {
        (text(given.rails, "rails")?, text(given.secret, "secret")?, text(given.job, "job")?)
    };
    match rails.map(str::trim) {
        None => {}
        Some("") => settings.rails.clear(),
        Some(list) => settings.rails = RailChoice::parse_list(list)?,
    }
    if given.timeout_seconds != 0.0 {
        settings.timeout = duration(given.timeout_seconds, "timeout_seconds")?;
    }
    settings.secret = secret.map(str::to_owned).or(settings.secret);
    settings.job = job.map(str::to_owned).or(settings.job);
    Ok(settings)
}
