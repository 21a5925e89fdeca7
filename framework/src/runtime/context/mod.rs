//! What follows a coroutine though it is kept in thread-locals: its [`Local`] values, the `tracing`
//! spans that it has entered, and its OpenTelemetry contexts.
//!
//! The business thread puts these away when a coroutine parks, and brings them back when it runs.

mod local;
mod spans;
#[cfg(feature = "opentelemetry")]
mod telemetry;

use std::panic::{self, AssertUnwindSafe};

pub use local::Local;

/// What a child or a blocking job takes over from the coroutine that starts it.
#[derive(Default)]
pub(super) struct Inheritance {
    locals: local::Values,
    span: Option<Box<tracing::Span>>,
    #[cfg(feature = "opentelemetry")]
    telemetry: Option<opentelemetry::Context>,
}

impl Inheritance {
    #[inline]
    pub fn of_caller() -> Inheritance {
        Inheritance {
            locals: local::Values::current(),
            span: spans::innermost(),
            #[cfg(feature = "opentelemetry")]
            telemetry: Some(opentelemetry::Context::current()),
        }
    }

    #[inline]
    pub fn apply_to<R>(self, body: impl FnOnce() -> R) -> R {
        #[cfg(feature = "opentelemetry")]
        let _attached = self.telemetry.map(opentelemetry::Context::attach);
        let _entered = self.span.as_deref().map(tracing::Span::enter);
        self.locals.apply_to(body)
    }
}

/// The context of a coroutine that is not running.
#[derive(Default)]
pub(super) struct Parked {
    locals: local::Values,
    spans: Option<Box<spans::Exited>>,
    #[cfg(feature = "opentelemetry")]
    telemetry: telemetry::Detached,
}

impl Parked {
    /// Leaves the thread with no context.
    #[inline]
    pub fn take_from_thread() -> Parked {
        Parked {
            // First, as a subscriber's hooks may read locals or attach contexts.
            spans: or_nothing(spans::Exited::exit_all),
            #[cfg(feature = "opentelemetry")]
            telemetry: or_nothing(telemetry::Detached::detach_all),
            locals: local::Values::take(),
        }
    }

    #[inline]
    pub fn restore(mut self) {
        self.locals.install();
        let mut enter_span = || self.spans.as_mut().is_some_and(|spans| spans.enter_next());
        or_nothing(|| {
            #[cfg(feature = "opentelemetry")]
            self.telemetry.attach_again(&mut enter_span);
            while enter_span() {}
        });
    }
}

/// A subscriber may panic, and so does OpenTelemetry if the coroutine has parked within one of its
/// closures. That costs some context, and must not cost the business thread.
#[inline(always)]
fn or_nothing<T: Default>(hook: impl FnOnce() -> T) -> T {
    panic::catch_unwind(AssertUnwindSafe(hook)).unwrap_or_default()
}
