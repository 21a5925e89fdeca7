//! Where a reader of a stream begins, and where it is.

use std::ops::Range;

use plainsail_amqp::wire::{FieldTable, Value};
use serde::{Deserialize, Serialize};

use super::error::Error;
use super::{arguments, rules};

pub const OFFSET: &str = "x-stream-offset";

/// Where a reader begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Start {
    #[default]
    First,
    Last,
    Next,
    Offset(u64),
    /// The first message stored at or after this time, in milliseconds since 1970.
    Time(u64),
}

/// A reader's place. Finding a time takes several reads from disk, so it may be under way.
#[derive(Clone)]
pub enum Place {
    At(u64),
    Seeking { time_ms: u64, within: Range<u64> },
}

impl Start {
    pub fn from_arguments(consumer: &FieldTable, now_ms: u64) -> Result<Start, Error> {
        let Some(value) = arguments::get(consumer, OFFSET) else { return Ok(Start::Next) };
        let start =
            match (value, arguments::text(value).and_then(|text| str::from_utf8(text).ok())) {
                (_, Some("first")) => Some(Start::First),
                (_, Some("last")) => Some(Start::Last),
                (_, Some("next")) => Some(Start::Next),
                (_, Some(interval)) => rules::parse_interval(interval)
                    .map(|age| Start::Time(now_ms.saturating_sub(age))),
                (Value::Timestamp(seconds), _) => Some(Start::Time(seconds.saturating_mul(1000))),
                _ => arguments::integer(value)
                    .and_then(|offset| offset.try_into().ok())
                    .map(Start::Offset),
            };
        start.ok_or_else(|| {
            arguments::invalid(
                OFFSET,
                "it has to be first, last, next, an offset, a timestamp or an interval",
            )
        })
    }
}
