//! The memory of coroutine stacks, which the `generator` crate maps like this:
//!
//! ```text
//! high  | generator's own state | <- holds the mark by which may knows its coroutines
//!       | first frames          |
//!       | ...                   |
//!       | sentinel words        | <- floor; read only when a coroutine ends, and ours never do
//! low   | guard page, PROT_NONE |
//! ```
//!
//! The guard page makes each stack two kernel mappings, and a process gets 65,530 by default. A
//! guard *region* (Linux 6.13) faults just the same but needs no protection of its own, so
//! neighbouring stacks merge into one mapping.

#![allow(unsafe_code)]

use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::LazyLock;
use std::{io, ptr};

use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};

const LINE_BYTES: usize = 64;
const SENTINEL: usize = 0xDEAD_BEEF;
const MADV_GUARD_INSTALL: libc::c_int = 102;
/// Mappings left to the allocator, libraries and threads.
const MAPPINGS_RESERVED: usize = 4096;
/// More than the frames in which may and `generator` switch stacks, even unoptimized.
const SWITCH_FRAMES_BYTES: usize = 4096;
/// The innermost frames are the ones that a request goes through.
const PREFETCHED_FRAMES_BYTES: usize = 2048;

static HAS_GUARD_REGIONS: LazyLock<bool> =
    LazyLock::new(|| cfg!(target_os = "linux") && guard_regions_work());

/// What to ask `generator` for, so that `usable_bytes` are left above the sentinel's page.
pub(crate) fn mapped_bytes(usable_bytes: usize) -> usize {
    usable_bytes + page_size()
}

/// The stack of a coroutine that never ends, and so is never unmapped.
#[derive(Clone, Copy)]
pub(crate) struct Stack {
    floor: usize,
    top: usize,
    /// The address of the mark.
    mark_at: usize,
    mark: *mut u8,
}

impl Stack {
    /// Finds the calling coroutine's stack.
    ///
    /// # Safety
    /// The caller is the outermost function of a may coroutine that never ends, with a stack of
    /// [`mapped_bytes`] for `usable_bytes`.
    pub unsafe fn of_caller(usable_bytes: usize) -> Stack {
        let mark = generator::get_local_data();
        let above = (pointer().next_multiple_of(align_of::<usize>())..).step_by(size_of::<usize>());
        // SAFETY: the search goes up the caller's stack and ends at the mark, which is on it.
        let mark_at = above.into_iter().find(|&address| unsafe { holds_mark(address, mark) });
        let mark_at = mark_at.expect("a may coroutine has a mark");
        let top = mark_at.next_multiple_of(page_size());
        let floor = top - mapped_bytes(usable_bytes);
        // SAFETY: the mark is in the top page, so `floor` starts the stack's lowest page.
        let sentinel = unsafe { ptr::with_exposed_provenance::<usize>(floor).read_volatile() };
        assert_eq!(sentinel, SENTINEL, "generator has changed the layout of its stacks");

        Stack { floor, top, mark_at, mark }
    }

    /// Lets the stack merge with the last one. It has to come before the next is mapped, as mappings
    /// that were first touched apart stay apart.
    pub fn swap_guard_page_for_region(&self) {
        let guard = self.addresses().start..self.floor;
        // SAFETY: the guard holds no data. It becomes writable only after the kernel has agreed to
        // fault on every access to it.
        unsafe {
            if *HAS_GUARD_REGIONS && advise(&guard, MADV_GUARD_INSTALL) {
                let start = ptr::with_exposed_provenance_mut(guard.start);
                libc::mprotect(start, guard.len(), libc::PROT_READ | libc::PROT_WRITE);
            }
        }
    }

    /// Frees the sentinels' pages, which would double what a parked coroutine keeps. Freeing a page
    /// interrupts every other running thread, and this does so once for all.
    ///
    /// # Safety
    /// No frame is in the lowest page of any of them.
    pub unsafe fn free_sentinels(stacks: impl Iterator<Item = Stack>) {
        let pages = Vec::from_iter(stacks.map(|stack| stack.floor..stack.floor + page_size()));
        // SAFETY: nothing reads a sentinel again.
        unsafe { advise_all(&pages, libc::MADV_DONTNEED) };
    }

    /// With its guard.
    #[inline]
    pub fn addresses(&self) -> Range<usize> {
        self.floor - page_size()..self.top
    }

    /// While the mark is hidden, may takes the code on this stack for an ordinary thread.
    ///
    /// # Safety
    /// The caller runs on this stack.
    #[inline(always)]
    pub unsafe fn show_mark(&self, is_shown: bool) {
        let mark = if is_shown { self.mark } else { ptr::null_mut() };
        // SAFETY: `generator` reads the word only on the thread that runs the stack, which is this.
        unsafe { ptr::with_exposed_provenance_mut::<*mut u8>(self.mark_at).write_volatile(mark) };
    }

    /// Frees the pages below the frames of a parked coroutine.
    ///
    /// # Safety
    /// The coroutine is parked, and `left_at` is within the frame that called may to park it.
    pub unsafe fn trim(&self, left_at: usize) {
        let kept_from = (left_at - SWITCH_FRAMES_BYTES) / page_size() * page_size();
        // SAFETY: these are whole pages of the stack, below its deepest live frame.
        unsafe { advise(&(self.floor..kept_from), libc::MADV_DONTNEED) };
    }

    /// Asks the processor to start loading what resuming the stack touches first: the frames where
    /// it was left, and `generator`'s state at the top.
    #[inline]
    pub fn prefetch(&self, left_at: usize) {
        let state_at = self.mark_at - 4 * LINE_BYTES;
        let frames_at = left_at - 4 * LINE_BYTES;
        let frames_bytes = (state_at - frames_at).min(PREFETCHED_FRAMES_BYTES);
        prefetch(frames_at, frames_bytes.div_ceil(LINE_BYTES));
        prefetch(state_at, (self.top - state_at).div_ceil(LINE_BYTES));
    }

    /// Where may keeps what it knows of the coroutine.
    pub fn mark(&self) -> usize {
        self.mark.addr()
    }
}

/// Whether the word at `address` is the mark itself, and not a copy: may stops seeing a coroutine
/// when it is cleared.
///
/// # Safety
/// `address` is an aligned word of the calling coroutine's stack.
#[inline(never)]
unsafe fn holds_mark(address: usize, mark: *mut u8) -> bool {
    let word = ptr::with_exposed_provenance_mut::<*mut u8>(address);
    // SAFETY: no other thread uses the stack, and the word is put back before its owner goes on.
    unsafe {
        if word.read_volatile() != mark {
            return false;
        }
        word.write_volatile(ptr::null_mut());
        let is_mark = generator::get_local_data() != mark;
        word.write_volatile(mark);
        is_mark
    }
}

/// Tries one on a page of its own. Success alone proves nothing: qemu-user answers so and does nothing.
fn guard_regions_work() -> bool {
    let Ok((_reader, writer)) = io::pipe() else { return false };
    let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
    // SAFETY: the page is mapped here, shown only to the kernel, and unmapped again.
    unsafe {
        let page = libc::mmap(ptr::null_mut(), page_size(), access, kind, -1, 0);
        if page == libc::MAP_FAILED {
            return false;
        }
        let range = page.expose_provenance()..page.addr() + page_size();
        let faults = advise(&range, MADV_GUARD_INSTALL)
            && libc::write(writer.as_raw_fd(), page, 1) < 0
            && io::Error::last_os_error().raw_os_error() == Some(libc::EFAULT);
        libc::munmap(page, page_size());
        faults
    }
}

/// How many stacks the process can have, and which setting decides that.
pub(crate) fn limit(usable_bytes: usize) -> Option<(usize, &'static str)> {
    let by_mappings = std::fs::read_to_string("/proc/sys/vm/max_map_count")
        .ok()
        .and_then(|text| text.trim().parse::<usize>().ok())
        .filter(|_| !*HAS_GUARD_REGIONS)
        .map(|mappings| mappings.saturating_sub(MAPPINGS_RESERVED) / 2)
        .map(|stacks| (stacks, "the sysctl vm.max_map_count"));
    // Half of the address space is left to the heap.
    let by_address_space = getrlimit(Resource::As)
        .current
        .map(|bytes| (bytes as usize / 2 / usable_bytes, "ulimit -v"));
    by_mappings.into_iter().chain(by_address_space).min()
}

/// # Safety
/// The range is whole pages whose contents nothing needs.
unsafe fn advise(pages: &Range<usize>, advice: libc::c_int) -> bool {
    // SAFETY: as the caller promises.
    unsafe {
        libc::madvise(ptr::with_exposed_provenance_mut(pages.start), pages.len(), advice) == 0
    }
}

/// In one call where the kernel has it (Linux 6.15).
///
/// # Safety
/// As for [`advise`].
unsafe fn advise_all(ranges: &[Range<usize>], advice: libc::c_int) -> bool {
    #[cfg(target_os = "linux")]
    {
        const PIDFD_SELF: libc::c_int = -10_000;
        let parts = Vec::from_iter(ranges.iter().map(|pages| libc::iovec {
            iov_base: ptr::with_exposed_provenance_mut(pages.start),
            iov_len: pages.len(),
        }));
        // SAFETY: `parts` outlives the call, and the caller answers for the pages.
        let advised = unsafe {
            libc::syscall(
                libc::SYS_process_madvise,
                PIDFD_SELF,
                parts.as_ptr(),
                parts.len(),
                advice,
                0,
            )
        };
        if usize::try_from(advised) == Ok(ranges.iter().map(Range::len).sum()) {
            return true;
        }
    }
    // SAFETY: as the caller promises.
    ranges.iter().all(|pages| unsafe { advise(pages, advice) })
}

/// An address within the caller's frame.
#[inline(always)]
pub(crate) fn pointer() -> usize {
    let marker = 0u8;
    std::ptr::from_ref(&marker).addr()
}

/// Asks the processor to start loading some cache lines. Any address will do.
#[inline(always)]
pub(crate) fn prefetch(start: usize, lines: usize) {
    (0..lines).for_each(|line| prefetch_line(start.wrapping_add(line * LINE_BYTES)));
}

#[cfg(target_arch = "x86_64")]
#[inline]
fn prefetch_line(address: usize) {
    use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
    // SAFETY: every x86-64 processor has the instruction, which cannot fault at any address.
    unsafe { _mm_prefetch::<_MM_HINT_T1>(std::ptr::without_provenance(address)) };
}

#[cfg(not(target_arch = "x86_64"))]
fn prefetch_line(_: usize) {}
