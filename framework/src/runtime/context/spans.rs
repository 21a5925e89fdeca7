//! A `tracing` subscriber keeps the entered spans for each thread. A coroutine's are exited when it
//! parks and entered again when it runs, as an instrumented future's are around each poll.

use tracing::level_filters::LevelFilter;
use tracing::span::{Id, Span};
use tracing::{Dispatch, dispatcher};

/// Guards against a subscriber whose current span never changes.
const DEPTH_MAX: usize = 1024;

/// One load, so that a program with no subscriber pays next to nothing.
#[inline]
fn is_tracing() -> bool {
    LevelFilter::current() != LevelFilter::OFF
}

#[inline]
pub(super) fn innermost() -> Option<Box<Span>> {
    is_tracing().then(Span::current).filter(|span| !span.is_none()).map(Box::new)
}

pub(super) struct Exited {
    subscriber: Dispatch,
    /// Each holds a reference of its own, so that exiting does not close the span.
    innermost_first: Vec<Id>,
}

impl Exited {
    #[inline]
    pub fn exit_all() -> Option<Box<Exited>> {
        if is_tracing() { Exited::exit_current() } else { None }
    }

    fn exit_current() -> Option<Box<Exited>> {
        let subscriber = dispatcher::get_default(|current| {
            current.current_span().id().map(|_| current.clone())
        })?;
        let exit_one = || {
            let span = subscriber.clone_span(subscriber.current_span().id()?);
            subscriber.exit(&span);
            Some(span)
        };
        let innermost_first = std::iter::from_fn(exit_one).take(DEPTH_MAX).collect();
        Some(Box::new(Exited { subscriber, innermost_first }))
    }

    /// Enters the outermost span that is left, if there is one.
    pub fn enter_next(&mut self) -> bool {
        let Some(span) = self.innermost_first.pop() else { return false };
        self.subscriber.enter(&span);
        self.subscriber.try_close(span);
        true
    }
}
