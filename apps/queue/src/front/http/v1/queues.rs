//! The calls on queues.

use plainsail::http::Result;

use super::{input, output};
use crate::broker::flows::{declare, delete};
use crate::broker::reports;
use crate::client::types::*;
use crate::front::http::caller::Caller;
use crate::front::http::slices::aside;
use crate::model::Error;
use crate::model::{self, Overflow, Rules};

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
    let report = caller.ask(move |owners, user| {
        let vhost = input::vhost(&call.vhost);
        declare::create_queue(owners, user, vhost, &call.queue, &rules)?;
        let keys = reports::reported_queues(owners, user, vhost, Some(&call.queue))?;
        reports::queue_report(owners, keys[0])
            .ok_or_else(|| Error::no_such_queue(&call.queue).into())
    })?;
    Ok(output::queue(report))
}

pub(super) fn query_queue(caller: &Caller<'_>, call: QueryQueue) -> Result<Queues> {
    call.queue.iter().try_for_each(|name| input::name("queue", name))?;
    let find = move |owners: &_, user: &_| {
        reports::reported_queues(owners, user, input::vhost(&call.vhost), call.queue.as_deref())
    };
    let mut reports = caller.gather(find, reports::queue_report)?;
    aside(reports.len(), || {
        reports.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        Queues { queues: reports.into_iter().map(output::queue).collect() }
    })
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
