//! The broker's answers as the API's replies.

use super::messages;
use crate::broker::flows::transactions::{commit, rounds};
use crate::broker::reports::{QueueReport, TransactionReport};
use crate::client::types::{Committed, Kind, Lockout, Queue, State, Step, Transaction};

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

pub(super) fn transaction(report: TransactionReport, token: Option<String>) -> Transaction {
    let TransactionReport {
        definition, round, last_committed_round, mark, positions, staged, ..
    } = report;
    let each = |figure: fn(&(u64, u64)) -> u64| {
        positions.iter().map(|(name, both)| (name.clone(), figure(both))).collect()
    };
    Transaction {
        transaction: definition.name,
        push: definition.push,
        pull: definition.pull,
        timeout_ms: definition.timeout_ms,
        temporary: definition.is_temporary,
        state: if report.is_open { State::Open } else { State::Idle },
        round,
        last_committed_round,
        mark,
        positions: each(|both| both.0),
        lag: each(|both| both.1),
        last_lockout: report
            .last_lockout
            .map(|it| Lockout { round: it.round, cause: it.cause.name().into() }),
        pulled: report.pulled as u64,
        staged,
        token_state: None,
        token,
    }
}

pub(super) fn step(
    rounds::Step { token, round, last_committed_round, mark, .. }: rounds::Step,
) -> Step {
    Step { token, round, last_committed_round, mark }
}

pub(super) fn committed(commit::Committed { step, pulled }: commit::Committed) -> Committed {
    let pull_refusal = pulled.as_ref().and_then(|pulled| pulled.as_ref().err().cloned());
    let messages =
        pulled.map(|pulled| pulled.into_iter().flatten().map(messages::decode).collect());
    let rounds::Step { token, round, last_committed_round, mark, .. } = step;
    Committed { token, round, last_committed_round, mark, messages, pull_refusal }
}
