//! OpenTelemetry keeps the attached contexts in a stack for each thread, and a guard is only a
//! position in that stack. A coroutine's are taken off when it parks, and put back at the same
//! positions when it runs, so its guards stay true.

#![allow(unsafe_code)]

use std::mem;

use opentelemetry::{Context, ContextGuard};

/// How many contexts the thread has attached.
fn depth() -> u16 {
    let probe = Context::new().attach();
    // SAFETY: a guard is its position and nothing else; `guard_at` has the compiler check the size.
    unsafe { mem::transmute_copy::<ContextGuard, u16>(&probe) - 1 }
}

fn guard_at(position: u16) -> ContextGuard {
    // SAFETY: as above. Dropping a guard checks its position, so a wrong one breaks no memory.
    unsafe { mem::transmute::<u16, ContextGuard>(position) }
}

/// Innermost first, each with its position.
#[derive(Default)]
pub(super) struct Detached(Vec<(u16, Context)>);

impl Detached {
    pub fn detach_all() -> Detached {
        let mut detached = Vec::new();
        while let position @ 1.. = depth() {
            detached.push((position, Context::current()));
            drop(guard_at(position));
        }
        Detached(detached)
    }

    /// A gap in the positions was left by a guard that was dropped out of order, as those of exited
    /// `tracing` spans are. `enter_span` may fill it, and tells whether it had a span left.
    pub fn attach_again(self, mut enter_span: impl FnMut() -> bool) {
        for (position, context) in self.0.into_iter().rev() {
            let mut fillers = Vec::new();
            while depth() + 1 < position {
                if !enter_span() {
                    fillers.push(Context::current().attach());
                }
            }
            // The coroutine still holds the guard for this position.
            mem::forget(context.attach());
        }
    }
}
