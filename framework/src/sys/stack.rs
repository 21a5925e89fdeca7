//! The memory of coroutine stacks, which the `generator` crate maps like this:
//!
//! ```text
//! high  | generator's own state |
//!       | first frames          | <- anchor: a local of the outermost function we run
//!       | ...                   |
//!       | sentinel words        | <- floor; may exits if the first is gone when a coroutine ends
//! low   | guard page, PROT_NONE |
//! ```
//!
//! The guard page makes each stack two kernel mappings, and a process gets 65,530 by default. A
//! guard *region* (Linux 6.13) faults just the same but needs no protection of its own, so
//! neighbouring stacks merge into one mapping.

#![allow(unsafe_code)]

use std::ptr;

use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};

const SENTINEL: usize = 0xDEAD_BEEF;
const MADV_GUARD_INSTALL: libc::c_int = 102;
/// Mappings left to the allocator, libraries and threads.
const MAPPINGS_RESERVED: usize = 4096;

/// What was found out about the first stack. Every stack has the same size and the same frames
/// above its anchor, so it holds for all.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    anchor_to_floor: usize,
    guard_regions: bool,
}

impl Layout {
    /// Checks the picture above against the kernel's account of the calling coroutine's stack.
    ///
    /// # Safety
    /// `anchor` is on the calling coroutine's stack, of `stack_bytes`, which is fresh from
    /// `generator` and is never unmapped.
    pub unsafe fn probe(anchor: usize, stack_bytes: usize) -> Option<Layout> {
        let maps = std::fs::read_to_string("/proc/self/maps").ok()?;
        let mappings: Vec<_> = maps.lines().filter_map(parse_mapping).collect();
        let pair = mappings.windows(2).find(|pair| pair[1].0.contains(&anchor))?;
        let ((below, protection), floor) = (&pair[0], pair[1].0.start);
        let expected = stack_bytes - 2 * page_size()..stack_bytes;
        if below.end != floor || *protection != "---p" || !expected.contains(&(anchor - floor)) {
            return None;
        }
        // SAFETY: `floor` starts the readable mapping that holds this stack.
        if unsafe { ptr::with_exposed_provenance::<usize>(floor).read() } != SENTINEL {
            return None;
        }
        // SAFETY: the checks above show that `floor` is the floor of a stack.
        let guard_regions = unsafe { swap_guard_page_for_region(floor) };
        Some(Layout { anchor_to_floor: anchor - floor, guard_regions })
    }

    /// Makes the calling coroutine's stack cheap to keep, until [`hand_back`](Self::hand_back).
    ///
    /// # Safety
    /// `anchor` is the calling coroutine's, at the same depth as the one probed, and the caller is
    /// the function that owns it.
    pub unsafe fn take_over(self, anchor: usize) {
        let floor = anchor - self.anchor_to_floor;
        // SAFETY: `floor` is this stack's floor, and no frame is anywhere near it yet.
        unsafe {
            if self.guard_regions {
                swap_guard_page_for_region(floor);
            }
            // The sentinel would otherwise double what a parked coroutine keeps resident.
            discard_pages(floor, page_size());
        }
    }

    /// Frees the pages that the calling coroutine has touched, and restores the sentinel.
    ///
    /// # Safety
    /// As for [`take_over`](Self::take_over).
    pub unsafe fn hand_back(self, anchor: usize) {
        let floor = anchor - self.anchor_to_floor;
        let unused_bytes = (self.anchor_to_floor / page_size() - 1) * page_size();
        // SAFETY: the range ends more than a page below the anchor, and the only frames below the
        // anchor are the few small ones between its owner and the system call.
        unsafe {
            discard_pages(floor, unused_bytes);
            ptr::with_exposed_provenance_mut::<usize>(floor).write_volatile(SENTINEL);
        }
    }
}

/// How many stacks the process can have, and which setting decides that.
pub(crate) fn limit(layout: Option<Layout>, stack_bytes: usize) -> (usize, &'static str) {
    let by_mappings = std::fs::read_to_string("/proc/sys/vm/max_map_count")
        .ok()
        .and_then(|text| text.trim().parse::<usize>().ok())
        .filter(|_| !layout.is_some_and(|layout| layout.guard_regions))
        .map_or(usize::MAX, |mappings| mappings.saturating_sub(MAPPINGS_RESERVED) / 2);
    // Half of the address space is left to the heap.
    let by_address_space = getrlimit(Resource::As)
        .current
        .map_or(usize::MAX, |bytes| bytes as usize / 2 / stack_bytes);
    (by_mappings, "the sysctl vm.max_map_count").min((by_address_space, "ulimit -v"))
}

fn parse_mapping(line: &str) -> Option<(std::ops::Range<usize>, &str)> {
    let mut fields = line.split(' ');
    let (start, end) = fields.next()?.split_once('-')?;
    let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
    Some((range, fields.next()?))
}

/// # Safety
/// `floor` is the floor of a stack.
unsafe fn swap_guard_page_for_region(floor: usize) -> bool {
    let guard = ptr::with_exposed_provenance_mut(floor - page_size());
    // SAFETY: the page below the floor is the stack's guard and holds no data. It becomes writable
    // only after the kernel has agreed to fault on every access to it.
    unsafe {
        libc::madvise(guard, page_size(), MADV_GUARD_INSTALL) == 0
            && libc::mprotect(guard, page_size(), libc::PROT_READ | libc::PROT_WRITE) == 0
    }
}

/// # Safety
/// The range is whole pages of a stack, with no live frame in it.
unsafe fn discard_pages(start: usize, bytes: usize) {
    // SAFETY: nothing refers to the contents, which read as zeros from here on.
    unsafe { libc::madvise(ptr::with_exposed_provenance_mut(start), bytes, libc::MADV_DONTNEED) };
}

/// An address within the caller's frame.
#[inline(always)]
pub(crate) fn pointer() -> usize {
    let marker = 0u8;
    std::ptr::from_ref(&marker).addr()
}

/// Asks the processor to start loading what resuming a stack touches first: the frames where it was
/// left, and `generator`'s state. Asking for all of it would stall as long as the misses do.
#[inline]
pub(crate) fn prefetch(left_at: usize, anchor: usize) {
    const LINE_BYTES: usize = 64;
    const LINES_AT_EACH_END: usize = 6;
    for start in [left_at.wrapping_sub(4 * LINE_BYTES), anchor + 2 * LINE_BYTES] {
        (0..LINES_AT_EACH_END)
            .for_each(|line| prefetch_line(start.wrapping_add(line * LINE_BYTES)));
    }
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
