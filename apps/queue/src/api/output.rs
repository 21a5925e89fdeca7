//! The broker's answers as the API's replies.

use plainsail::http::{Error, StatusCode};

use super::types::{Kind, Queue, State, Step, Transaction};
use crate::broker::{self, QueueReport, Refusal, TransactionReport};

pub(crate) fn refusal(refusal: Refusal) -> Error {
    let (status, code) = match refusal {
        Refusal::Invalid(_) => (StatusCode::BAD_REQUEST, "bad_request"),
        Refusal::OutsideDefinition { .. } => (StatusCode::FORBIDDEN, "outside_definition"),
        Refusal::Forbidden(_) => (StatusCode::FORBIDDEN, "forbidden"),
        Refusal::NoSuchVhost(_) => (StatusCode::NOT_FOUND, "no_such_vhost"),
        Refusal::NoSuchQueue(_) => (StatusCode::NOT_FOUND, "no_such_queue"),
        Refusal::NoSuchTransaction(_) => (StatusCode::NOT_FOUND, "no_such_transaction"),
        Refusal::NoSuch(..) => (StatusCode::NOT_FOUND, "not_found"),
        Refusal::Conflict(_) => (StatusCode::CONFLICT, "conflict"),
        Refusal::StaleToken { .. } => (StatusCode::CONFLICT, "stale_token"),
        Refusal::Superseded => (StatusCode::CONFLICT, "superseded"),
        Refusal::Overtaken { .. } => (StatusCode::GONE, "overtaken"),
        Refusal::RoundTooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "round_too_large"),
        Refusal::QueueFull(_) => (StatusCode::TOO_MANY_REQUESTS, "queue_full"),
        Refusal::TooManyIds(_) => (StatusCode::TOO_MANY_REQUESTS, "too_many_ids"),
        Refusal::Unreadable => (StatusCode::INTERNAL_SERVER_ERROR, "unreadable"),
        Refusal::Stopping => (StatusCode::SERVICE_UNAVAILABLE, "stopping"),
        Refusal::DiskFull => (StatusCode::INSUFFICIENT_STORAGE, "disk_full"),
    };
    let error = Error::new(status, code, refusal.to_string());
    match refusal {
        Refusal::StaleToken { last_committed_round, mark, .. } => {
            error.with("last_committed_round", last_committed_round).with("mark", mark)
        }
        Refusal::Overtaken { queue, lost, first_offset } => {
            error.with("queue", queue).with("lost", lost).with("first_offset", first_offset)
        }
        _ => error,
    }
}

pub(super) fn queue(report: QueueReport) -> Queue {
    let QueueReport { name, rules, is_durable, messages, delayed, consumers, offsets } = report;
    Queue {
        queue: name,
        kind: if rules.is_stream() { Kind::Stream } else { Kind::Work },
        messages,
        delayed,
        consumers: consumers as u64,
        durable: is_durable,
        max_messages: rules.max_messages,
        max_bytes: rules.max_bytes,
        max_age_ms: rules.max_age_ms,
        first_offset: offsets.as_ref().map(|offsets| offsets.start),
        next_offset: offsets.map(|offsets| offsets.end),
    }
}

pub(super) fn transaction(report: TransactionReport) -> Transaction {
    let TransactionReport {
        definition,
        round,
        last_committed_round,
        mark,
        positions,
        staged,
        token,
        ..
    } = report;
    let each = |figure: fn(&(u64, u64)) -> u64| {
        positions.iter().map(|(name, both)| (name.clone(), figure(both))).collect()
    };
    Transaction {
        transaction: definition.name,
        push: definition.push,
        pull: definition.pull,
        timeout_ms: definition.timeout_ms,
        state: if report.is_open { State::Open } else { State::Idle },
        round,
        last_committed_round,
        mark,
        positions: each(|both| both.0),
        lag: each(|both| both.1),
        pulled: report.pulled as u64,
        staged,
        token,
    }
}

pub(super) fn step(
    broker::Step { token, round, last_committed_round, mark, .. }: broker::Step,
) -> Step {
    Step { token, round, last_committed_round, mark }
}
