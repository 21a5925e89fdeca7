//! The machine's own account of time, which nobody can set.

use crate::runtime;

/// Milliseconds since the machine started, including the time that it was suspended.
pub(super) fn uptime_ms() -> i64 {
    if runtime::is_simulated() {
        return crate::sim::uptime().as_millis() as i64;
    }
    #[cfg(target_os = "linux")]
    let clock = rustix::time::ClockId::Boottime;
    #[cfg(not(target_os = "linux"))]
    let clock = rustix::time::ClockId::Monotonic;
    let uptime = rustix::time::clock_gettime(clock);
    uptime.tv_sec * 1000 + uptime.tv_nsec / 1_000_000
}

/// Differs each time that the machine starts. `None` if the system does not tell. Never parks.
pub fn boot_id() -> Option<String> {
    if runtime::is_simulated() {
        return Some(crate::sim::boot_id());
    }
    // The kernel answers from memory, so this does not block.
    let id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(id.trim().into())
}
