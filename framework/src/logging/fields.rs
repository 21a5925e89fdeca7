//! Fields that every line of a coroutine gets.

use std::fmt::Display;

use crate::Local;
use crate::trace::Trace;

static FIELDS: Local<Vec<(&'static str, String)>> = Local::new();

/// Adds a field to every line that `body` logs, and the coroutines that it spawns. Parks only if `body`
/// does.
///
/// ```
/// plainsail::logging::with_field("user", "ann", || log::info!("ordered a teapot"));
/// ```
pub fn with_field<R>(name: &'static str, value: impl Display, body: impl FnOnce() -> R) -> R {
    let mut fields = FIELDS.get().unwrap_or_default();
    fields.retain(|field| field.0 != name);
    fields.push((name, value.to_string()));
    FIELDS.scope(fields, body)
}

/// Gives `write` those fields, and the ids of the caller's request.
pub(super) fn for_each(mut write: impl FnMut(&str, &str)) {
    FIELDS.with(|fields| {
        for (name, value) in fields.into_iter().flatten() {
            write(name, value);
        }
    });
    if let Some(trace) = Trace::current() {
        write("request_id", trace.request_id());
        if let Some(id) = trace.trace_id() {
            write("trace_id", id);
        }
    }
}
