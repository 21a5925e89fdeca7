//! The calls that define and describe transactions.

use plainsail::http::Result;

use super::{input, output};
use crate::broker::flows::transactions::define::{self, Alteration, Seeking};
use crate::broker::reports;
use crate::client::types::*;
use crate::front::http::caller::Caller;
use crate::model::transactions::Cause;
use crate::model::{TransactionDefinition, generate_name};

const TIMEOUT_MS_DEFAULT: u64 = 5 * 60 * 1000;
const WORKER_TIMEOUT_MS_DEFAULT: u64 = 30 * 1000;
const TIMEOUT_MS_MAX: u64 = 365 * 24 * 3600 * 1000;

pub(super) fn create(caller: &Caller<'_>, call: CreateTransaction) -> Result<Transaction> {
    input::new_name("transaction", &call.transaction)?;
    create_as(caller, call, false)
}

pub(super) fn create_worker(caller: &Caller<'_>, call: CreateWorker) -> Result<Transaction> {
    let CreateWorker { vhost, push, pull, start, timeout_ms } = call;
    let transaction = generate_name("amq.worker-");
    let timeout_ms = timeout_ms.or(Some(WORKER_TIMEOUT_MS_DEFAULT));
    create_as(caller, CreateTransaction { vhost, transaction, push, pull, start, timeout_ms }, true)
}

fn create_as(
    caller: &Caller<'_>,
    call: CreateTransaction,
    is_temporary: bool,
) -> Result<Transaction> {
    let definition = TransactionDefinition {
        name: call.transaction,
        push: input::queue_list("push", call.push.unwrap_or_default())?,
        pull: input::queue_list("pull", call.pull.unwrap_or_default())?,
        start: call.start.map(|it| input::start("start", it)).transpose()?.unwrap_or_default(),
        timeout_ms: timeout_ms(call.timeout_ms)?.unwrap_or(TIMEOUT_MS_DEFAULT),
        is_temporary,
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

fn timeout_ms(given: Option<u64>) -> Result<Option<u64>> {
    input::within("timeout_ms", given, 1..=TIMEOUT_MS_MAX)
}

pub(super) fn alter(caller: &Caller<'_>, call: AlterTransaction) -> Result<Transaction> {
    input::name("transaction", &call.transaction)?;
    let seek = |(stream, start)| Ok((stream, input::start("seek", start)?));
    let change = Alteration {
        push: call.push.map(|names| input::queue_list("push", names)).transpose()?,
        pull: call.pull.map(|names| input::queue_list("pull", names)).transpose()?,
        start: call.start.map(|start| input::start("start", start)).transpose()?,
        timeout_ms: timeout_ms(call.timeout_ms)?,
        seeks: call.seek.into_iter().flatten().map(seek).collect::<Result<_>>()?,
    };
    let mut seeking = Seeking::default();
    caller.ask(move |owners, user| {
        let (vhost, name) = (input::vhost(&call.vhost), &call.transaction);
        let token = define::alter_transaction(owners, user, vhost, name, &change, &mut seeking)?;
        let mut reports = reports::transaction_reports(owners, user, vhost, Some(name))?;
        Ok(output::transaction(reports.remove(0), token))
    })
}

pub(super) fn query(caller: &Caller<'_>, call: QueryTransaction) -> Result<Transactions> {
    call.transaction.iter().try_for_each(|name| input::name("transaction", name))?;
    if call.token.is_some() && call.transaction.is_none() {
        return Err(input::bad_field("token", "name the transaction that it is for"));
    }
    caller.ask(move |owners, user| {
        let (vhost, name) = (input::vhost(&call.vhost), call.transaction.as_deref());
        let reports = reports::transaction_reports(owners, user, vhost, name)?;
        let mut transactions: Vec<_> =
            reports.into_iter().map(|it| output::transaction(it, None)).collect();
        if let Some((name, token)) = name.zip(call.token.as_deref()) {
            let cause = reports::why_stale(owners, user, vhost, name, token)?;
            transactions[0].token_state = Some(cause.map_or("current", Cause::name).into());
        }
        Ok(Transactions { transactions })
    })
}

pub(super) fn remove(caller: &Caller<'_>, call: DropTransaction) -> Result<Done> {
    input::name("transaction", &call.transaction)?;
    caller
        .ask(move |owners, user| {
            define::drop_transaction(owners, user, input::vhost(&call.vhost), &call.transaction)
        })
        .map(|()| Done {})
}
