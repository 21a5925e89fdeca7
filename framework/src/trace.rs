//! What identifies a request, in the log and from one service to the next.
//!
//! The servers give each request a [`Trace`], which its coroutines inherit. The logger adds it to every
//! line, and the clients pass it on.

use std::borrow::Cow;
use std::cell::Cell;
use std::sync::Arc;

use crate::Local;
use crate::runtime::is_simulated;

pub(crate) const ID_HEADER: &str = "x-request-id";
pub(crate) const PARENT_HEADER: &str = "traceparent";
const STATE_HEADER: &str = "tracestate";
const ID_BYTES_MAX: usize = 128;
const STATE_BYTES_MAX: usize = 512;
/// The lengths of a `traceparent`'s version, trace id, parent id and flags.
const PARENT_PARTS: [usize; 4] = [2, 32, 16, 2];
const PARENT_BYTES: usize = 55;

static CURRENT: Local<Trace> = Local::new();

/// A request's id, and its W3C trace context if the caller sent one. None of its calls park.
#[derive(Clone, Debug)]
pub struct Trace {
    /// In hexadecimal. It counts unless the caller gave an id.
    own_id: [u8; 16],
    given: Option<Arc<Given>>,
}

#[derive(Debug)]
struct Given {
    id: Option<String>,
    parent: Option<String>,
    state: Option<String>,
}

/// Ids need only be distinct, which is not worth a system call each.
fn next_id() -> u64 {
    thread_local! {
        static SEED: Cell<u64> = Cell::new(crate::random::u64());
    }
    if is_simulated() {
        return crate::random::u64();
    }
    let mut generator = fastrand::Rng::with_seed(SEED.get());
    let id = generator.u64(..);
    SEED.set(generator.get_seed());
    id
}

/// The low half of each byte as a hexadecimal digit, all eight at once.
#[inline]
fn hex_digits(bytes: u64) -> u64 {
    let each = |byte: u8| u64::from_ne_bytes([byte; 8]);
    let values = bytes & each(15);
    let is_letter = ((values + each(6)) >> 4) & each(1);
    values + each(b'0') + is_letter * u64::from(b'a' - b'9' - 1)
}

/// As version 00, which is how the standard has a later version passed on.
fn parse_parent(text: &str) -> Option<String> {
    let (known, rest) = text.split_at_checked(PARENT_BYTES)?;
    let parts: Vec<&str> = known.split('-').collect();
    let is_hex = |part: &&str| part.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    let is_valid = parts.iter().map(|part| part.len()).eq(PARENT_PARTS)
        && parts.iter().all(is_hex)
        && parts[0] != "ff"
        && parts[1..3].iter().all(|id| id.bytes().any(|byte| byte != b'0'))
        && (rest.is_empty() || (parts[0] != "00" && rest.starts_with('-')));
    is_valid.then(|| format!("00{}", &known[2..]))
}

impl Trace {
    /// With a new id, as for a job that no request caused.
    #[inline(always)]
    #[expect(clippy::new_without_default, reason = "no two are alike")]
    pub fn new() -> Trace {
        let id = next_id();
        let [low, high] = [id, id >> 4].map(|half| u128::from(hex_digits(half)));
        Trace { own_id: (high << 64 | low).to_le_bytes(), given: None }
    }

    /// Continues the trace in `x-request-id`, `traceparent` and `tracestate`, which `header` looks up.
    /// A value that is malformed or too long is ignored.
    pub fn from_headers<'a>(header: impl Fn(&str) -> Option<&'a str>) -> Trace {
        let text = |name, bytes_max| {
            let is_text = |value: &&str| value.bytes().all(|byte| matches!(byte, b' '..=b'~'));
            header(name).filter(|value| (1..=bytes_max).contains(&value.len())).filter(is_text)
        };
        let id = text(ID_HEADER, ID_BYTES_MAX).filter(|id| !id.contains(' ')).map(String::from);
        let parent = header(PARENT_HEADER).and_then(parse_parent);
        let state = text(STATE_HEADER, STATE_BYTES_MAX).filter(|_| parent.is_some());
        let given = Given { id, parent, state: state.map(String::from) };
        Trace { given: Some(Arc::new(given)), ..Trace::new() }
    }

    /// That of the request or job that the caller works for.
    pub fn current() -> Option<Trace> {
        CURRENT.get()
    }

    /// Makes this the trace of `body` and of the coroutines that it spawns. Parks only if `body` does.
    #[inline(always)]
    pub fn enter<R>(&self, body: impl FnOnce() -> R) -> R {
        self.clone().into_scope(body)
    }

    #[inline(always)]
    pub(crate) fn into_scope<R>(self, body: impl FnOnce() -> R) -> R {
        CURRENT.scope(self, body)
    }

    /// The request's id: the caller's `x-request-id`, or 16 random hexadecimal digits.
    pub fn request_id(&self) -> &str {
        let given = self.given.as_ref().and_then(|given| given.id.as_deref());
        given.unwrap_or_else(|| str::from_utf8(&self.own_id).expect("digits are text"))
    }

    /// The 32 digits that name the whole trace, if the caller sent a `traceparent`.
    pub fn trace_id(&self) -> Option<&str> {
        self.given.as_ref()?.parent.as_ref()?.split('-').nth(1)
    }

    /// The headers that carry it to another service.
    pub fn headers(&self) -> impl Iterator<Item = (&'static str, Cow<'_, str>)> {
        let given = self.given.as_deref();
        let headers = [
            (ID_HEADER, Some(self.request_id())),
            (PARENT_HEADER, given.and_then(|given| given.parent.as_deref())),
            (STATE_HEADER, given.and_then(|given| given.state.as_deref())),
        ];
        headers.into_iter().filter_map(|(name, value)| Some((name, value?.into())))
    }
}
