//! The queues that are stuck, as a list and as metrics, and those that depend on a queue or an exchange.

use std::cmp::Reverse;

use plainsail::http::{Method, Response, Result};
use plainsail::metrics::Registry;

use super::{Call, Route, json};
use crate::access::Tag::Management;
use crate::access::User;
use crate::broker::Owners;
use crate::broker::port::Halt;
use crate::broker::reports::{self, Bookmark, Slice, Suspect};
use crate::front::http::caller::Caller;
use crate::model::DestinationName;

/// The broker may share this thread, and should not wait for a long list.
const QUEUES_PER_TURN: usize = 200;

pub(super) const ROUTES: &[Route] = &[
    (Method::GET, "/suspects", Management, list),
    (Method::GET, "/suspects/{vhost}", Management, list),
    (Method::GET, "/suspects/{vhost}/{queue}", Management, list),
    (Method::GET, "/queues/{vhost}/{queue}/dead-letter-sources", Management, |call| {
        sources(call, DestinationName::Queue(call.name("queue")?))
    }),
    (Method::GET, "/exchanges/{vhost}/{source}/dead-letter-sources", Management, |call| {
        sources(call, DestinationName::Exchange(call.name("source")?))
    }),
];

/// Parks for each slice.
fn gather<T: Send + 'static>(
    caller: &Caller<'_>,
    survey: impl Fn(&mut Owners, &User, Bookmark) -> Result<Slice<T>, Halt> + Clone + Send + 'static,
) -> Result<Vec<T>> {
    let (mut all, mut next) = (Vec::new(), Some(Bookmark::default()));
    while let Some(from) = next {
        let survey = survey.clone();
        let slice = caller.ask(move |owners, user| survey(owners, user, from))?;
        all.extend(slice.found);
        next = slice.next;
    }
    Ok(all)
}

fn suspects(caller: &Caller<'_>, vhost: Option<String>) -> Result<Vec<Suspect>> {
    gather(caller, move |owners, user, from| {
        reports::suspects(owners, user, vhost.as_deref(), from)
    })
}

/// The worst come first.
fn list(call: &mut Call<'_, '_>) -> Result<Response> {
    let mut found = match (call.optional("vhost"), call.optional("queue")) {
        (Some(vhost), Some(name)) => Vec::from_iter(
            call.caller
                .ask(move |owners, user| reports::one_suspect(owners, user, &vhost, &name))?,
        ),
        (vhost, _) => suspects(&call.caller, vhost)?,
    };
    if call.is_set("stuck") {
        found.retain(|suspect| !suspect.findings.is_empty());
    }
    found.sort_by_cached_key(|it| Reverse(it.findings.iter().map(|it| it.messages).max()));
    call.list(found)
}

fn sources(call: &Call<'_, '_>, place: DestinationName) -> Result<Response> {
    let vhost = call.name("vhost")?;
    let mut names = gather(&call.caller, move |owners, user, from| {
        reports::dead_letter_sources(owners, user, (&vhost, &place), from)
    })?;
    names.sort_unstable();
    json(names)
}

pub(super) fn add_metrics(caller: &Caller<'_>, registry: &Registry) -> Result<()> {
    let mut stuck = suspects(caller, None)?;
    stuck.retain(|suspect| !suspect.findings.is_empty());
    let total = registry.gauge("plainsail_broker_stuck_queues", "Queues that are stuck.", &[]);
    total.set(stuck.len() as i64);
    for some in stuck.chunks(QUEUES_PER_TURN) {
        plainsail::yield_now()?;
        for Suspect { queue, findings, .. } in some {
            for reason in findings.iter().map(|finding| finding.reason) {
                let labels = [
                    ("vhost", &*queue.vhost),
                    ("queue", &queue.thing.definition.name),
                    ("reason", reason),
                ];
                registry.gauge("plainsail_queue_stuck", "1 while it is stuck.", &labels).set(1);
            }
        }
    }
    Ok(())
}
