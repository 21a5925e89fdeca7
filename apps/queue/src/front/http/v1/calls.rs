//! The controllers.

use std::time::Duration;

use plainsail::http::{Error, Result};

use super::{input, messages, output};
use crate::broker::flows::transactions::define::{self, Seeking};
use crate::broker::flows::transactions::{pull, rounds};
use crate::broker::flows::{declare, delete, push};
use crate::broker::reports;
use crate::client::types::*;
use crate::front::http::caller::Caller;
use crate::model::{self, Overflow, Rules, TransactionDefinition};

const TIMEOUT_MS_DEFAULT: u64 = 5 * 60 * 1000;
const TIMEOUT_MS_MAX: u64 = 365 * 24 * 3600 * 1000;
const WAIT_MS_MAX: u64 = 3600 * 1000;
const LIMIT_MAX: u64 = i64::MAX as u64;

pub(super) fn create_queue(caller: &Caller<'_>, call: CreateQueue) -> Result<Queue> {
    input::new_name("queue", &call.queue)?;
    let is_stream = call.kind == Some(Kind::Stream);
    let (max_messages, max_bytes) = (
        input::within("max_messages", call.max_messages, 1..=LIMIT_MAX)?,
        input::within("max_bytes", call.max_bytes, 1..=LIMIT_MAX)?,
    );
    // A work queue keeps it as its `x-message-ttl`.
    let age_ms_max = if is_stream { LIMIT_MAX } else { model::TTL_MS_MAX };
    let refuses_overflow = !is_stream && max_messages.or(max_bytes).is_some();
    let rules = Rules {
        kind: if is_stream { model::Kind::Stream } else { model::Kind::Classic },
        max_messages,
        max_bytes,
        max_age_ms: input::within("max_age_ms", call.max_age_ms, 1..=age_ms_max)?,
        overflow: if refuses_overflow { Overflow::Refuse } else { Overflow::DropHead },
        ..Rules::default()
    };
    let mut reports = caller.ask(move |owners, user| {
        let vhost = input::vhost(&call.vhost);
        declare::create_queue(owners, user, vhost, &call.queue, &rules)?;
        reports::queue_reports(owners, user, vhost, Some(&call.queue))
    })?;
    Ok(output::queue(reports.remove(0)))
}

pub(super) fn query_queue(caller: &Caller<'_>, call: QueryQueue) -> Result<Queues> {
    call.queue.iter().try_for_each(|name| input::name("queue", name))?;
    let reports = caller.ask(move |owners, user| {
        reports::queue_reports(owners, user, input::vhost(&call.vhost), call.queue.as_deref())
    })?;
    Ok(Queues { queues: reports.into_iter().map(output::queue).collect() })
}

pub(super) fn drop_queue(caller: &Caller<'_>, call: DropQueue) -> Result<Done> {
    input::name("queue", &call.queue)?;
    let awaited = Default::default();
    caller
        .ask(move |owners, user| {
            delete::drop_queue(owners, user, input::vhost(&call.vhost), &call.queue, &awaited)
        })
        .map(|()| Done {})
}

pub(super) fn create_transaction(
    caller: &Caller<'_>,
    call: CreateTransaction,
) -> Result<Transaction> {
    input::new_name("transaction", &call.transaction)?;
    let definition = TransactionDefinition {
        name: call.transaction,
        push: input::queue_list("push", call.push)?,
        pull: input::queue_list("pull", call.pull)?,
        start: input::start(call.start)?,
        timeout_ms: input::within("timeout_ms", call.timeout_ms, 1..=TIMEOUT_MS_MAX)?
            .unwrap_or(TIMEOUT_MS_DEFAULT),
    };
    let mut seeking = Seeking::default();
    caller.ask(move |owners, user| {
        let vhost = input::vhost(&call.vhost);
        let token = define::create_transaction(owners, user, vhost, &definition, &mut seeking)?;
        let mut reports =
            reports::transaction_reports(owners, user, vhost, Some(&definition.name))?;
        Ok(output::transaction(reports.remove(0), token))
    })
}

pub(super) fn query_transaction(
    caller: &Caller<'_>,
    call: QueryTransaction,
) -> Result<Transactions> {
    call.transaction.iter().try_for_each(|name| input::name("transaction", name))?;
    let reports = caller.ask(move |owners, user| {
        reports::transaction_reports(
            owners,
            user,
            input::vhost(&call.vhost),
            call.transaction.as_deref(),
        )
    })?;
    Ok(Transactions {
        transactions: reports.into_iter().map(|it| output::transaction(it, None)).collect(),
    })
}

pub(super) fn drop_transaction(caller: &Caller<'_>, call: DropTransaction) -> Result<Done> {
    input::name("transaction", &call.transaction)?;
    caller
        .ask(move |owners, user| {
            define::drop_transaction(owners, user, input::vhost(&call.vhost), &call.transaction)
        })
        .map(|()| Done {})
}

pub(super) fn push(caller: &Caller<'_>, call: Push) -> Result<Pushed> {
    let pushes = messages::encode("", &call.queue, &call.messages, &caller.api.config)?;
    match (&call.transaction, &call.token) {
        (None, None) => {
            let stored = caller.ask(move |owners, user| {
                push::push(owners, user, input::vhost(&call.vhost), &call.queue, &pushes)
            })?;
            Ok(Pushed { stored: Some(stored), step: None })
        }
        (Some(transaction), Some(token)) => {
            let presented = input::presented(
                &call.vhost,
                transaction,
                token,
                ("push", &call.queue, &call.messages),
            )?;
            let step = caller.ask(move |owners, user| {
                rounds::stage_pushes(owners, user, &presented, &call.queue, &pushes)
            })?;
            Ok(Pushed { stored: None, step: Some(output::step(step)) })
        }
        _ => Err(Error::bad_request(
            "give both transaction and token to stage messages, or neither to store them",
        )),
    }
}

pub(super) fn pull(caller: &Caller<'_>, call: Pull) -> Result<Pulled> {
    call.queue.iter().try_for_each(|name| input::name("queue", name))?;
    let count = input::within("count", call.count, 1..=input::MESSAGES_MAX)?.unwrap_or(1);
    let wait_ms = input::within("wait_ms", call.wait_ms, 0..=WAIT_MS_MAX)?.unwrap_or(0);
    let skips_lost = call.skip_lost.unwrap_or(false);
    let contents = ("pull", &call.queue, count, wait_ms, skips_lost);
    let presented = input::presented(&call.vhost, &call.transaction, &call.token, contents)?;
    let mut pull = pull::Pull {
        call: presented,
        queue: call.queue,
        count: count as usize,
        wait: Duration::from_millis(wait_ms),
        skips_lost,
        progress: Default::default(),
    };
    let (step, pulled) = caller.ask(move |owners, user| pull::pull(owners, user, &mut pull))?;
    Ok(Pulled {
        token: step.token,
        round: step.round,
        messages: pulled.into_iter().map(messages::decode).collect(),
    })
}

pub(super) fn commit(caller: &Caller<'_>, call: Commit) -> Result<Step> {
    call.mark.iter().try_for_each(input::mark)?;
    let batches = call.push.unwrap_or_default();
    let presented = input::presented(
        &call.vhost,
        &call.transaction,
        &call.token,
        ("commit", &batches, &call.mark),
    )?;
    let encode = |(index, Batch { queue, messages })| {
        messages::encode(&format!("push[{index}]."), &queue, &messages, &caller.api.config)
            .map(|pushes| (queue, pushes))
    };
    let pushes = batches.into_iter().enumerate().map(encode).collect::<Result<Vec<_>>>()?;
    caller
        .ask(move |owners, user| {
            rounds::commit_round(owners, user, &presented, &pushes, call.mark.as_ref())
        })
        .map(output::step)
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

pub(super) fn about(caller: &Caller<'_>, _: AskAbout) -> Result<About> {
    let listeners = caller.api.listeners();
    let [amqp_port, http_port, tcp_port] = [0, 1, 2].map(|index| listeners[index].port);
    let tls = caller.api.config.tls.is_some();
    let plain_amqp_port = listeners.iter().find(|it| it.protocol == "amqp").map(|it| it.port);
    let version = env!("CARGO_PKG_VERSION").into();
    Ok(About { version, amqp_port, http_port, tcp_port, tls, plain_amqp_port })
}
