//! The machinery behind [`log_limited!`](crate::log_limited). It is public only for the macro's sake.

use std::mem;
use std::time::{Duration, Instant};

pub use log;
use parking_lot::Mutex;

use crate::rate::{Allowance, Rate};

const RATE: Rate = Rate::new(10, Duration::from_secs(10));

/// Like `log::log!`, for a line that a client or a fault could cause without end. Each place in the code
/// writes a burst of 10 lines, and then one a second, whose field `left_out` counts the rest.
///
/// ```
/// let user = "guest";
/// plainsail::log_limited!(log::Level::Warn, "a login as {user:?} failed");
/// ```
#[macro_export]
macro_rules! log_limited {
    (@fields [$($fields:tt)*] $level:expr, $($message:tt)+) => {{
        use $crate::logging::limit as __limit;
        static LIMITER: __limit::Limiter = __limit::Limiter::new();
        let level = $level;
        if __limit::log::log_enabled!(level) {
            match LIMITER.admit() {
                Some(0) => $crate::log_limited!(@plain [$($fields)*] level, $($message)+),
                Some(left_out) => __limit::log::log!(level, left_out $($fields)*; $($message)+),
                None => {}
            }
        }
    }};
    (@plain [$(, $($fields:tt)+)?] $level:expr, $($message:tt)+) => {
        $crate::logging::limit::log::log!($level, $($($fields)+;)? $($message)+)
    };
    ($level:expr, $($key:tt $(:$capture:tt)? $(= $value:expr)?),+; $($message:tt)+) => {
        $crate::log_limited!(@fields [$(, $key $(:$capture)? $(= $value)?)+] $level, $($message)+)
    };
    ($level:expr, $($message:tt)+) => {
        $crate::log_limited!(@fields [] $level, $($message)+)
    };
}

/// With the number of lines left out since the last one.
#[derive(Debug, Default)]
pub struct Limiter(Mutex<(Allowance, u64)>);

impl Limiter {
    pub const fn new() -> Limiter {
        Limiter(Mutex::new((Allowance::FULL, 0)))
    }

    /// `None` if this line is to be left out. It goes by the real clock, as it outlives a simulation.
    pub fn admit(&self) -> Option<u64> {
        let (allowance, left_out) = &mut *self.0.lock();
        if allowance.spend(RATE, Instant::now()).is_ok() {
            return Some(mem::take(left_out));
        }
        *left_out += 1;
        None
    }
}
