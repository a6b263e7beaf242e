//! The time of day, as nccl-tests writes it.

/// Such as `2027-01-02 10:30:00`, in this host's time zone.
pub fn local(unix_seconds: u64) -> String {
    // SAFETY: zeros are a valid `tm`, and both pointers outlive the call.
    let libc::tm { tm_year, tm_mon, tm_mday, tm_hour, tm_min, tm_sec, .. } = unsafe {
        let mut time = std::mem::zeroed();
        libc::localtime_r(&(unix_seconds as _), &mut time);
        time
    };
    let (year, month) = (tm_year + 1900, tm_mon + 1);
    format!("{year}-{month:02}-{tm_mday:02} {tm_hour:02}:{tm_min:02}:{tm_sec:02}")
}
