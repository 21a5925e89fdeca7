//! The calls that move messages: pushes, pulls, and the ends of rounds.

use std::time::Duration;

use plainsail::http::{Error, Request, Result};
use serde::Serialize;

use super::{input, messages, output};
use crate::broker::flows::push::{self, Pushes};
use crate::broker::flows::transactions::{commit, pull, rounds};
use crate::client::types::*;
use crate::front::http::caller::Caller;
use crate::front::turnstile;

const WAIT_MS_MAX: u64 = 3600 * 1000;

pub(super) fn push(caller: &Caller<'_>, call: Push) -> Result<Pushed> {
    let Push { vhost, queue, messages, transaction, token } = call;
    let batch = Batch { queue, messages };
    let pushes = messages::to_queue("", &batch, &caller.api.config)?;
    let contents = ("push", &batch.queue, &batch.messages);
    store_or_stage(caller, vhost, (transaction, token), contents, pushes)
}

pub(super) fn publish(caller: &Caller<'_>, call: Publish) -> Result<Pushed> {
    let Publish { vhost, exchange, routing_key, mandatory, messages, transaction, token } = call;
    let batch = Publication { exchange, routing_key, mandatory, messages };
    let pushes = messages::to_exchange("", &batch, &caller.api.config)?;
    store_or_stage(caller, vhost, (transaction, token), ("publish", &batch), pushes)
}

fn store_or_stage(
    caller: &Caller<'_>,
    vhost: Option<String>,
    holder: (Option<String>, Option<String>),
    contents: impl Serialize,
    pushes: Pushes,
) -> Result<Pushed> {
    match holder {
        (None, None) => {
            let stored = caller
                .ask(move |owners, user| push::push(owners, user, input::vhost(&vhost), &pushes))?;
            Ok(Pushed { stored: Some(stored), step: None })
        }
        (Some(transaction), Some(token)) => {
            let presented = input::presented(&vhost, &transaction, &token, contents)?;
            let step = caller
                .ask(move |owners, user| rounds::stage_pushes(owners, user, &presented, &pushes))?;
            Ok(Pushed { stored: None, step: Some(output::step(step)) })
        }
        _ => Err(Error::bad_request(
            "give both transaction and token to stage messages, or neither to store them",
        )),
    }
}

/// `place` is the path in the request to these fields.
fn checked_pull(
    caller: &Caller<'_>,
    place: &str,
    NextPull { queue, count, wait_ms, skip_lost }: NextPull,
) -> Result<pull::Pull> {
    queue.iter().try_for_each(|name| input::name(&format!("{place}queue"), name))?;
    let count = input::within(&format!("{place}count"), count, 1..=input::MESSAGES_MAX)?;
    let wait_ms = input::within(&format!("{place}wait_ms"), wait_ms, 0..=WAIT_MS_MAX)?;
    Ok(pull::Pull {
        queue,
        count: count.unwrap_or(1) as usize,
        wait: Duration::from_millis(wait_ms.unwrap_or(0)),
        skips_lost: skip_lost.unwrap_or(false),
        claim: caller.claim.clone(),
        progress: Default::default(),
    })
}

/// A pull that may wait ends with its client, or it would take messages that nobody works on.
fn ask_for_pull<T>(
    caller: &Caller<'_>,
    request: &Request<'_>,
    waiting: Option<rounds::Presented>,
    ask: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let outcome = if waiting.is_some() { request.while_connected(ask) } else { ask() };
    if let Some(call) = waiting.filter(|_| outcome.is_err() && request.is_client_gone()) {
        caller.ask(move |owners, user| rounds::abandon_pull(owners, user, &call))?;
    }
    // The pull has taken effect, so its reply is worth trying even past a deadline.
    let _ = turnstile::pass(caller.claim.bytes());
    outcome
}

pub(super) fn pull(caller: &Caller<'_>, request: &Request<'_>, call: Pull) -> Result<Pulled> {
    let Pull { vhost, transaction, token, queue, count, wait_ms, skip_lost } = call;
    let mut pull = checked_pull(caller, "", NextPull { queue, count, wait_ms, skip_lost })?;
    let contents = ("pull", &pull.queue, pull.count, pull.wait.as_millis(), pull.skips_lost);
    let presented = input::presented(&vhost, &transaction, &token, contents)?;
    let waiting = pull.may_wait().then(|| presented.clone());
    let (step, pulled) = ask_for_pull(caller, request, waiting, || {
        caller.ask(move |owners, user| pull::pull(owners, user, &presented, &mut pull))
    })?;
    let messages = pulled.into_iter().map(messages::decode).collect();
    Ok(Pulled { token: step.token, round: step.round, messages })
}

pub(super) fn commit(
    caller: &Caller<'_>,
    request: &Request<'_>,
    call: Commit,
) -> Result<Committed> {
    let Commit { vhost, transaction, token, push, publish, reject, mark, pull } = call;
    mark.iter().try_for_each(input::mark)?;
    let (push, publish) = (push.unwrap_or_default(), publish.unwrap_or_default());
    let mut rejected = reject.unwrap_or_default();
    rejected.sort_unstable();
    rejected.dedup();
    // Format 1 stores this fingerprint for a commit with none of the other fields.
    let call = match publish.is_empty() && rejected.is_empty() && pull.is_none() {
        true => input::presented(&vhost, &transaction, &token, ("commit", &push, &mark)),
        false => {
            let contents = ("commit", &push, &mark, &publish, &rejected, &pull);
            input::presented(&vhost, &transaction, &token, contents)
        }
    }?;

    let (config, mut pushes) = (&caller.api.config, Vec::new());
    for (index, batch) in push.iter().enumerate() {
        pushes.push(messages::to_queue(&format!("push[{index}]."), batch, config)?);
    }
    for (index, batch) in publish.iter().enumerate() {
        pushes.push(messages::to_exchange(&format!("publish[{index}]."), batch, config)?);
    }
    let pull = pull.map(|pull| checked_pull(caller, "pull.", pull)).transpose()?;
    let waiting = pull.as_ref().is_some_and(pull::Pull::may_wait).then(|| call.clone());
    let mut commit = commit::Commit { call, pushes, mark, rejected, pull, gathered: None };
    let ask = || caller.ask(move |owners, user| commit::commit_round(owners, user, &mut commit));
    ask_for_pull(caller, request, waiting, ask).map(output::committed)
}

pub(super) fn touch(caller: &Caller<'_>, call: Touch) -> Result<Step> {
    let presented = input::presented(&call.vhost, &call.transaction, &call.token, "touch")?;
    caller.ask(move |owners, user| rounds::touch(owners, user, &presented)).map(output::step)
}

pub(super) fn roll_back(caller: &Caller<'_>, call: Rollback) -> Result<Step> {
    input::name("transaction", &call.transaction)?;
    let step = match &call.token {
        Some(token) => {
            let presented = input::presented(&call.vhost, &call.transaction, token, "rollback")?;
            caller.ask(move |owners, user| rounds::roll_back(owners, user, &presented))
        }
        None => caller.ask(move |owners, user| {
            rounds::take_over(
                owners,
                user,
                input::vhost(&call.vhost),
                &call.transaction,
                call.request_id.as_deref(),
            )
        }),
    };
    step.map(output::step)
}
