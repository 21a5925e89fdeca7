//! The machinery behind [`log_limited!`](crate::log_limited). It is public only for the macro's sake.

use std::mem;
use std::time::{Duration, Instant};

pub use log;
use parking_lot::Mutex;

use crate::rate::{Allowance, Rate};

/// A whole burst is allowed again after this long.
const PERIOD: Duration = Duration::from_secs(10);

/// Like `log::log!`, for a line that a client or a fault could cause without end. Each place in the code
/// writes a burst of 10 lines, and then one a second, whose field `left_out` counts the rest. With
/// `burst:`, it writes that many lines, and then a tenth of that in each second.
///
/// ```
/// let user = "guest";
/// plainsail::log_limited!(log::Level::Warn, "a login as {user:?} failed");
/// plainsail::log_limited!(burst: 1000, log::Level::Info, user; "logged in");
/// ```
#[macro_export]
macro_rules! log_limited {
    (@fields $burst:expr, [$($fields:tt)*] $level:expr, $($message:tt)+) => {{
        use $crate::logging::limit as __limit;
        static LIMITER: __limit::Limiter = __limit::Limiter::new($burst);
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
    (burst: $burst:expr, $level:expr, $($key:tt $(:$capture:tt)? $(= $value:expr)?),+; $($message:tt)+) => {
        $crate::log_limited!(@fields $burst, [$(, $key $(:$capture)? $(= $value)?)+] $level, $($message)+)
    };
    (burst: $burst:expr, $level:expr, $($message:tt)+) => {
        $crate::log_limited!(@fields $burst, [] $level, $($message)+)
    };
    ($($line:tt)+) => {
        $crate::log_limited!(burst: 10, $($line)+)
    };
}

/// With the number of lines left out since the last one.
#[derive(Debug)]
pub struct Limiter(Mutex<(Allowance, u64)>, Rate);

impl Limiter {
    pub const fn new(burst: u32) -> Limiter {
        Limiter(Mutex::new((Allowance::FULL, 0)), Rate::new(burst, PERIOD))
    }

    /// `None` if this line is to be left out. It goes by the real clock, as it outlives a simulation.
    pub fn admit(&self) -> Option<u64> {
        let (allowance, left_out) = &mut *self.0.lock();
        if allowance.spend(self.1, Instant::now()).is_ok() {
            return Some(mem::take(left_out));
        }
        *left_out += 1;
        None
    }
}
