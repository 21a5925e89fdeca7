//! Getting glibc's allocator to give memory back. Other allocators do so by themselves.

#![allow(unsafe_code)]

pub(crate) fn release_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: It takes the allocator's own locks, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

pub(crate) fn limit_idle_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (setting, bytes) in [(libc::M_MMAP_THRESHOLD, 16 << 20), (libc::M_TRIM_THRESHOLD, 32 << 20)]
    {
        // SAFETY: It takes no pointer. Both thresholds only decide where later blocks come from and
        // when free ones are unmapped, and glibc itself changes them while threads allocate.
        unsafe { libc::mallopt(setting, bytes) };
    }
}
