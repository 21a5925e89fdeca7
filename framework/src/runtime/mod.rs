//! Business threads and the coroutines pinned to them.
//!
//! Every wait in the crate is a loop: try, leave a [`Waker`] where progress will be announced,
//! [`park`], and try again. So a spare wake is harmless, and only a missing one is a fault.

mod blocking;
mod captured;
mod carrier;
mod context;
mod control;
mod dump;
mod edge;
mod join;
mod lifecycle;
mod permits;
mod placement;
mod scope;
mod source;
mod spawn;
mod stepper;
mod table;
mod tasks;
mod turns;
mod wait;
mod wait_list;
mod wake_state;
mod watchdog;
mod watched;
mod worker;

// The loom tests supply their own.
use std::sync::atomic;

pub use blocking::{blocking, spawn_blocking};
pub(crate) use captured::Captured;
pub(crate) use carrier::stacks_max;
pub use context::Local;
pub(crate) use control::{Canceller, Waker};
pub(crate) use dump::Figures;
pub use dump::{CoroutineInfo, CoroutineState, Dump, dump};
pub use join::{JoinError, JoinHandle, Panic};
pub use lifecycle::{Handle, Runtime, RuntimeBuilder, run};
pub(crate) use permits::Permits;
pub use scope::{Scope, ScopedJoinHandle, scope};
pub(crate) use source::{Direction, Source};
pub(crate) use spawn::note_accept;
pub use spawn::{Builder, spawn, spawn_local};
pub(crate) use stepper::{Stepper, crash_group, current_group, pause_group, spend_time};
pub(crate) use tasks::Alarm;
pub use wait::{WaitError, is_cancelled, shield, yield_now};
pub(crate) use wait::{
    begin_wait, deadline, is_simulated, next_rotation, note_wait, now, park, park_in_line,
    unwind_if_crashed, with_deadline, with_request_deadline,
};
pub(crate) use wait_list::{Ticket, WaitList, lock_in_bursts, wait_for};
pub(crate) use worker::thread_index;
