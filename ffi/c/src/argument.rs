//! Checks and conversions of plain C arguments.

use std::ffi::{CStr, CString, c_char, c_void};
use std::mem::MaybeUninit;
use std::time::{Duration, Instant};

use fishplate::raw::Span;
use fishplate::{Error, Result};

/// A pointer argument that must not be null.
#[inline(always)]
pub(crate) fn required<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| null(name))
}

#[cold]
fn null(name: &str) -> Error {
    Error::invalid(format_args!("`{name}` is null"))
}

#[inline(always)]
pub(crate) fn span(at: *const c_void, len: usize) -> Result<Span> {
    if (at.is_null() && len > 0) || len > isize::MAX as usize {
        return Err(Error::invalid(format_args!("there is no buffer of {len} bytes at {at:p}")));
    }
    Ok(Span { at: at.cast_mut().cast(), len })
}

/// A list that may be null only if it is empty.
///
/// # Safety
/// `at` must be null, or have `len` entries that outlive the result.
#[inline(always)]
pub(crate) unsafe fn list<'a, T>(at: *const T, len: usize, name: &str) -> Result<&'a [T]> {
    if len == 0 {
        return Ok(&[]);
    }
    if at.is_null() {
        return Err(null(name));
    }
    if len > isize::MAX as usize / size_of::<T>() {
        return Err(Error::invalid(format_args!("`{name}` cannot have {len} entries")));
    }
    // SAFETY: passed on from the caller.
    Ok(unsafe { std::slice::from_raw_parts(at, len) })
}

/// # Safety
/// `at` must be null, or a string that ends in a zero and outlives the result.
pub(crate) unsafe fn text<'a>(at: *const c_char, name: &str) -> Result<Option<&'a str>> {
    // SAFETY: passed on from the caller.
    let text = (!at.is_null()).then(|| unsafe { CStr::from_ptr(at) }.to_str());
    text.transpose().map_err(|cause| Error::invalid(format_args!("`{name}`: {cause}")))
}

/// As `text`, for one that must not be null.
///
/// # Safety
/// As for `text`.
pub(crate) unsafe fn required_text<'a>(at: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: passed on from the caller.
    required(unsafe { text(at, name) }?, name)
}

pub(crate) fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "")).unwrap_or_default()
}

/// Sets `count` to the number of `entries`, and writes as many as fit to the parameter `name`. The others are not made.
///
/// # Safety
/// `at` must be null, or have room for `capacity` entries.
pub(crate) unsafe fn write_list<T>(
    entries: impl ExactSizeIterator<Item = T>,
    (at, name): (*mut T, &str),
    capacity: usize,
    count: Option<&mut MaybeUninit<usize>>,
) -> Result<()> {
    if at.is_null() && capacity > 0 {
        return Err(null(name));
    }
    required(count, "count")?.write(entries.len());
    for (index, entry) in entries.take(capacity).enumerate() {
        // SAFETY: passed on from the caller.
        unsafe { at.add(index).write(entry) };
    }
    Ok(())
}

/// Copies `text` and a zero to the parameter `name`.
///
/// # Safety
/// `name` must be null, or have room for `capacity` bytes.
pub(crate) unsafe fn write_name(text: &str, name: *mut c_char, capacity: usize) -> Result<()> {
    if name.is_null() {
        return Err(null("name"));
    }
    if text.len() >= capacity {
        let needed = text.len() + 1;
        return Err(Error::invalid(format_args!("`name` needs {needed} bytes and has {capacity}")));
    }
    // SAFETY: the text and its zero fit.
    unsafe {
        name.copy_from_nonoverlapping(text.as_ptr().cast(), text.len());
        name.add(text.len()).write(0);
    }
    Ok(())
}

pub(crate) fn duration(seconds: f64, name: &str) -> Result<Duration> {
    if seconds.is_nan() || seconds < 0.0 {
        return Err(Error::invalid(format_args!("`{name}` is {seconds}, and must be 0 or more")));
    }
    // More than a century could overflow the clock.
    Ok(Duration::from_secs_f64(seconds.abs().min(u32::MAX.into())))
}

pub(crate) fn deadline_in(seconds: f64) -> Result<Instant> {
    Ok(Instant::now() + duration(seconds, "seconds")?)
}
