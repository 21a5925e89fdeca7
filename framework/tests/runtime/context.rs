//! Locals, spans and OpenTelemetry contexts follow their coroutine.

use std::io;
use std::sync::Once;

use opentelemetry::Context;
use plainsail::{Builder, Local, blocking, scope, sim, spawn, spawn_blocking, time, yield_now};
use tracing::{Span, info_span};
use tracing_subscriber::Registry;
use tracing_subscriber::registry::LookupSpan;

use crate::{MOMENT, on_both};

/// Runs `request` in 20 coroutines at once, for real and in the simulator.
macro_rules! concurrently {
    ($request:expr) => {{
        fn all() -> io::Result<()> {
            let requests: Vec<_> = (0..20).map(|id| spawn(move || $request(id))).collect();
            requests.into_iter().try_for_each(|request| request?.join()?)
        }
        on_both(all);
        sim::check(0..5, all);
    }};
}

/// Checks that `read` gives one answer across a wait, and in everything that the caller starts.
fn check_follows<T: PartialEq + std::fmt::Debug + Send + 'static>(
    read: fn() -> T,
    expected: T,
) -> io::Result<()> {
    time::sleep(MOMENT / 10)?;
    assert_eq!(read(), expected);
    let later = move || yield_now().map(|()| read());
    assert_eq!(spawn(later)?.join()??, expected);
    assert_eq!(scope(|scope| io::Result::Ok(scope.spawn_local(later)?.join()??))?, expected);
    assert_eq!(blocking(read)?, expected);
    assert_eq!(spawn_blocking(read)?.join()?, expected);
    assert_ne!(Builder::new().without_context().spawn(later)?.join()??, expected);
    assert_eq!(read(), expected);
    Ok(())
}

#[test]
fn locals_follow_their_coroutine_and_its_children() {
    static ID: Local<u32> = Local::new();
    static STEP: Local<u32> = Local::new();
    fn request(id: u32) -> io::Result<()> {
        let read = || (ID.get(), STEP.get());
        ID.scope(id, || {
            STEP.scope(1, || STEP.scope(2, || check_follows(read, (Some(id), Some(2)))))?;
            check_follows(read, (Some(id), None))
        })?;
        assert_eq!(read(), (None, None));
        Ok(())
    }
    concurrently!(request);
}

fn subscribe() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| tracing::subscriber::set_global_default(Registry::default()).unwrap());
}

/// The current span and its parents.
fn span_path() -> Vec<tracing::Id> {
    let path = Span::current().with_subscriber(|(id, subscriber)| {
        let span = subscriber.downcast_ref::<Registry>().unwrap().span(id).unwrap();
        span.scope().map(|span| span.id()).collect()
    });
    path.unwrap_or_default()
}

#[test]
fn entered_spans_follow_their_coroutine_and_its_children() {
    fn request(id: u32) -> io::Result<()> {
        let outer = info_span!("request", id).entered();
        yield_now()?;
        let inner = info_span!("step").entered();
        check_follows(span_path, vec![inner.id().unwrap(), outer.id().unwrap()])?;
        drop(inner);
        check_follows(span_path, vec![outer.id().unwrap()])?;
        drop(outer);
        assert_eq!(span_path(), []);
        Ok(())
    }
    subscribe();
    concurrently!(request);
}

#[test]
fn attached_contexts_follow_their_coroutine_and_its_children() {
    fn request(id: u32) -> io::Result<()> {
        let read = || Context::current().get::<u32>().copied();
        let attach = |value| Context::current().with_value(value).attach();
        let (outer, early, inner) = (attach(id), attach(id + 100), attach(id + 200));
        drop(early);
        check_follows(read, Some(id + 200))?;
        drop(inner);
        assert_eq!(read(), Some(id));
        check_follows(read, Some(id))?;
        drop(outer);
        assert_eq!(read(), None);
        Ok(())
    }
    concurrently!(request);
}

#[test]
fn a_yield_and_a_spawn_within_one_of_opentelemetrys_closures_harm_nothing() {
    on_both(|| {
        let _attached = Context::new().with_value(7u32).attach();
        let read = || Context::current().get::<u32>().copied();
        let child = Context::map_current(|_| yield_now().map(|()| spawn(read)))??;
        assert_eq!((child.join()?, read()), (Some(7), Some(7)));
        Ok(())
    });
}
