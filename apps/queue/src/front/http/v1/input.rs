//! Checks on a request's fields. Each refusal names the field and what it may be.

use std::ops::RangeInclusive;

use plainsail::http::{Error, Result, StatusCode};
use serde::Serialize;
use serde_json::Value;

use crate::broker::flows::transactions::rounds::Presented;
use crate::client::types;
use crate::model::streams::Start;

/// In one push, or one pull.
pub(super) const MESSAGES_MAX: u64 = 10_000;
const NAME_BYTES_MAX: usize = 255;
const MARK_BYTES_MAX: u64 = 4096;
const QUEUES_PER_TRANSACTION_MAX: u64 = 1000;

pub(super) fn bad_field(field: &str, problem: impl std::fmt::Display) -> Error {
    Error::new(StatusCode::BAD_REQUEST, "bad_field", format!("{field}: {problem}"))
        .with("field", field)
}

pub(super) fn vhost(given: &Option<String>) -> &str {
    given.as_deref().unwrap_or("/")
}

pub(super) fn name(field: &str, name: &str) -> Result<()> {
    match name.len() {
        1..=NAME_BYTES_MAX => Ok(()),
        bytes => Err(bad_field(
            field,
            format!("it has {bytes} bytes, and has to have from 1 to {NAME_BYTES_MAX}"),
        )),
    }
}

pub(super) fn short_text(field: &str, text: &str) -> Result<()> {
    match text.len() {
        0..=NAME_BYTES_MAX => Ok(()),
        _ => Err(bad_field(field, format!("it may have at most {NAME_BYTES_MAX} bytes"))),
    }
}

pub(super) fn new_name(field: &str, text: &str) -> Result<()> {
    name(field, text)?;
    match text.contains(char::is_control) {
        true => {
            Err(bad_field(field, format!("{text:?} has a control character, which a name may not")))
        }
        false => Ok(()),
    }
}

pub(super) fn within(
    field: &str,
    value: Option<u64>,
    range: RangeInclusive<u64>,
) -> Result<Option<u64>> {
    match value.filter(|value| !range.contains(value)) {
        Some(value) => Err(bad_field(
            field,
            format!("it is {value}, and has to be from {} to {}", range.start(), range.end()),
        )),
        None => Ok(value),
    }
}

/// A mark is stored as JSON, and one that could not be read back would stop the next start.
pub(super) fn mark(mark: &Value) -> Result<()> {
    crate::tables::check_nesting(mark).map_err(|problem| bad_field("mark", problem))?;
    let json = mark.to_string();
    within("the size of mark", Some(json.len() as u64), 0..=MARK_BYTES_MAX)?;
    match serde_json::from_str::<Value>(&json) {
        Ok(read_back) if read_back == *mark => Ok(()),
        _ => Err(bad_field("mark", "it has a key that the JSON parser reserves")),
    }
}

/// Sorted and without repeats, as neither makes another definition.
pub(super) fn queue_list(field: &str, mut names: Vec<String>) -> Result<Vec<String>> {
    within(
        &format!("the length of {field}"),
        Some(names.len() as u64),
        0..=QUEUES_PER_TRANSACTION_MAX,
    )?;
    names
        .iter()
        .enumerate()
        .try_for_each(|(index, queue)| name(&format!("{field}[{index}]"), queue))?;
    names.sort();
    names.dedup();
    Ok(names)
}

pub(super) fn start(field: &str, start: types::Start) -> Result<Start> {
    let text = match start {
        types::Start::Offset(offset) => return Ok(Start::Offset(offset)),
        types::Start::Text(text) => text,
    };
    match (text.as_str(), text.parse::<jiff::Timestamp>()) {
        ("first", _) => Ok(Start::First),
        ("next", _) => Ok(Start::Next),
        (_, Ok(time)) => Ok(Start::Time(time.as_millisecond().try_into().unwrap_or(0))),
        _ => Err(bad_field(
            field,
            format!(
                "{text:?} is not \"first\", \"next\", an offset or a time like \"2030-01-31T12:00:00Z\""
            ),
        )),
    }
}

/// `contents` is whatever makes two calls with one token the same call.
pub(super) fn presented(
    given_vhost: &Option<String>,
    transaction: &str,
    token: &str,
    contents: impl Serialize,
) -> Result<Presented> {
    name("transaction", transaction)?;
    let fingerprint = xxhash_rust::xxh3::xxh3_64(&serde_json::to_vec(&contents)?);
    Ok(Presented {
        vhost: vhost(given_vhost).into(),
        transaction: transaction.into(),
        token: token.into(),
        fingerprint,
    })
}
