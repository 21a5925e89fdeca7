//! Conditional requests and ranges (RFC 9110, 13 and 14).

use std::ops::Range;
use std::time::{SystemTime, UNIX_EPOCH};

use httpdate::HttpDate;

use super::envelope::members;
use super::{Error, IntoResponse, Method, Request, Response, StatusCode, header};
use crate::time;

/// What replaces the last quote of a tag when the response is compressed.
pub(super) const GZIP_TAG_END: &str = "-gzip\"";

/// Which version of a resource the server has, for answering conditional requests and ranges. Its
/// calls never park.
#[derive(Clone, Debug)]
pub struct Version {
    /// As `ETag` has it, with its quotes. It has no comma.
    pub etag: String,
    /// When the resource last changed, if that is known.
    pub modified: Option<SystemTime>,
}

impl Version {
    /// The 304 or 412 that the request's conditions call for, if they do. Call it before acting.
    pub fn check(&self, request: &Request<'_>) -> Option<Response> {
        let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
        let changed_since = |name| Some(self.date()? > request.header(name)?.parse().ok()?);
        let has_changed = match self.is_listed(request, "if-match", false) {
            Some(is_listed) => !is_listed,
            None => changed_since("if-unmodified-since") == Some(true),
        };
        let is_known = match self.is_listed(request, "if-none-match", true) {
            Some(is_listed) => is_listed,
            None => is_read && changed_since("if-modified-since") == Some(false),
        };
        if has_changed || (is_known && !is_read) {
            let message = format!("the request's condition fails for the version {}", self.etag);
            let error = Error::new(StatusCode::PRECONDITION_FAILED, "precondition_failed", message);
            return Some(error.into_response());
        }
        is_known.then(|| self.describe(Response::new(StatusCode::NOT_MODIFIED)))
    }

    /// Answers a `GET` or `HEAD` for content of `size` bytes. Unless a condition or the range rules that
    /// out, `content` is asked for a response with exactly the given bytes, which then gets the status
    /// and headers that fit. A request for several ranges gets the whole.
    pub fn serve<E>(
        &self,
        request: &Request<'_>,
        size: u64,
        content: impl FnOnce(Range<u64>) -> Result<Response, E>,
    ) -> Result<Response, E> {
        if let Some(answer) = self.check(request) {
            return Ok(answer);
        }
        let is_current = |known: &str| {
            let is_same_date = known.parse().is_ok_and(|date| Some(date) == self.date());
            is_same_date || (known == self.etag && !known.starts_with("W/"))
        };
        let asked = request.header("range").filter(|_| {
            request.method() == Method::GET && request.header("if-range").is_none_or(is_current)
        });
        let response = match asked.and_then(|asked| parse_range(asked, size)) {
            None => content(0..size)?,
            Some(part) if part.is_empty() => {
                let asked = asked.unwrap_or_default();
                let message = format!("the range {asked:?} is outside the content's {size} bytes");
                let error = Error::new(StatusCode::RANGE_NOT_SATISFIABLE, "bad_range", message);
                let whole = format!("bytes */{size}");
                return Ok(error.into_response().with_header(header::CONTENT_RANGE, whole));
            }
            Some(part) => {
                let place = format!("bytes {}-{}/{size}", part.start, part.end - 1);
                let response = content(part)?.with_status(StatusCode::PARTIAL_CONTENT);
                response.with_header(header::CONTENT_RANGE, place)
            }
        };
        Ok(self.describe(response).with_header(header::ACCEPT_RANGES, "bytes"))
    }

    fn describe(&self, response: Response) -> Response {
        let response = response.with_header(header::ETAG, &self.etag);
        match self.date() {
            Some(date) => response.with_header(header::LAST_MODIFIED, date.to_string()),
            None => response,
        }
    }

    /// In whole seconds, and never in the future.
    fn date(&self) -> Option<HttpDate> {
        Some(self.modified?.min(time::wall_clock()).max(UNIX_EPOCH).into())
    }

    /// Whether a list of tags has this version's, or `None` if the request has no such header.
    fn is_listed(&self, request: &Request<'_>, name: &str, weak_will_do: bool) -> Option<bool> {
        let (own, is_own_weak) = (self.etag.trim_start_matches("W/"), self.etag.starts_with("W/"));
        let compressed = own.strip_suffix('"').map(|start| format!("{start}{GZIP_TAG_END}"));
        let is_own = |member: &[u8]| {
            let (tag, is_weak) =
                member.strip_prefix(b"W/").map_or((member, false), |tag| (tag, true));
            let is_same = tag == own.as_bytes()
                || compressed.as_ref().is_some_and(|other| tag == other.as_bytes());
            member == b"*" || (is_same && (weak_will_do || !(is_weak || is_own_weak)))
        };
        let lists = request.head.values(name);
        lists.map(|list| members(list).any(is_own)).reduce(|one, other| one || other)
    }
}

/// Empty if it cannot be satisfied. `None` for all but one well-formed range, as HTTP lets a server
/// ignore those.
fn parse_range(text: &str, size: u64) -> Option<Range<u64>> {
    let (_, range) = text.split_once('=').filter(|(unit, _)| unit.eq_ignore_ascii_case("bytes"))?;
    let number = |digits: &str| {
        let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
        is_number.then(|| digits.parse().unwrap_or(u64::MAX))
    };
    match range.trim().split_once('-')? {
        // The end of nothing is all of it, which no `Content-Range` can say.
        ("", count) if size == 0 && number(count)? > 0 => None,
        ("", count) => Some(size.saturating_sub(number(count)?)..size),
        (first, "") => Some(number(first)?..size),
        (first, last) => Some(number(first)?..number(last)?.saturating_add(1).min(size)),
    }
}
