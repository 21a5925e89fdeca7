//! Aborts with the coroutine's name when its stack overflows, as std does for a thread.
//! `generator`'s own handler would abandon the stack, with destructors unrun, and carry on.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::OnceLock;
use std::{mem, ptr};

const SIGNALS: [c_int; 2] = [libc::SIGSEGV, libc::SIGBUS];
const ADVICE: &str = "; if it needs more, raise `stack_bytes` on plainsail::Runtime::builder()\n";

static DISPLACED: OnceLock<[libc::sigaction; 2]> = OnceLock::new();

#[derive(Clone, Copy)]
struct Watched {
    lowest_address: usize,
    highest_address: usize,
    name: *const str,
}

thread_local! {
    // Constant and without a destructor, so that a signal handler may read it.
    static WATCHED: Cell<Option<Watched>> = const { Cell::new(None) };
}

/// Runs `resume`, blaming `name` for a fault within `stack`.
#[inline(always)]
pub(crate) fn watch(stack: Range<usize>, name: &str, resume: impl FnOnce()) {
    struct Restore(Option<Watched>);
    impl Drop for Restore {
        #[inline(always)]
        fn drop(&mut self) {
            WATCHED.set(self.0);
        }
    }

    let watched = Watched { lowest_address: stack.start, highest_address: stack.end, name };
    let _restore = Restore(WATCHED.replace(Some(watched)));
    resume();
}

/// Runs `first_spawn`, in which `generator` installs its handler, and then replaces that handler.
pub(crate) fn install_around<T>(first_spawn: impl FnOnce() -> T) -> T {
    DISPLACED.get_or_init(|| {
        SIGNALS.map(|signal| {
            // SAFETY: all zeros is a valid `sigaction`, and a null new action only queries.
            unsafe {
                let mut present = mem::zeroed();
                libc::sigaction(signal, ptr::null(), &mut present);
                present
            }
        })
    });
    let result = first_spawn();
    for signal in SIGNALS {
        // SAFETY: `on_fault` has the signature that SA_SIGINFO asks for, and std gives each of its
        // threads the alternate stack that SA_ONSTACK uses.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
            action.sa_sigaction = on_fault as *const () as usize;
            libc::sigaction(signal, &action, ptr::null_mut());
        }
    }
    result
}

extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, _context: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t` to an SA_SIGINFO handler.
    let address = unsafe { (*info).si_addr() }.addr();
    if let Some(watched) = WATCHED.get()
        && (watched.lowest_address..watched.highest_address).contains(&address)
    {
        // SAFETY: `WATCHED` is set only while `watch` holds the borrow of the name.
        let name = unsafe { &*watched.name };
        for part in ["\ncoroutine '", name, "' has overflowed its stack", ADVICE] {
            // SAFETY: `write` is async-signal-safe, and the range is that of a live string.
            unsafe { libc::write(libc::STDERR_FILENO, part.as_ptr().cast(), part.len()) };
        }
        std::process::abort();
    }
    // Not ours. The instruction faults again on return, this time into the displaced handler.
    if let Some(displaced) = DISPLACED.get() {
        let action = &displaced[usize::from(signal == SIGNALS[1])];
        // SAFETY: `action` is what the kernel reported for this signal.
        unsafe { libc::sigaction(signal, action, ptr::null_mut()) };
    }
}
