//! Moving a queue's messages, sending its dead letters back, and deleting chosen ones.

use std::collections::BTreeSet;
use std::sync::Arc;

use plainsail::http::{Error, Method, Response, Result, Router};
use plainsail::sync::Semaphore;
use serde::Deserialize;
use serde_json::json;

use super::messages::{COUNT_MAX, check_count};
use super::{Api, Call, Route, json, router_of};
use crate::access::Tag::Management;
use crate::broker::flows::relocate::{Choice, Relocated, Relocation, Whither, relocate};

/// Each step holds up to 64 MiB of messages.
const STEPS_AT_ONCE: usize = 2;

const ROUTES: &[Route] = &[
    (Method::POST, "/queues/{vhost}/{queue}/move", Management, move_messages),
    (Method::POST, "/queues/{vhost}/{queue}/redrive", Management, redrive),
    (Method::POST, "/queues/{vhost}/{queue}/delete", Management, delete),
];

#[derive(Clone)]
struct Steps(Semaphore);

pub(super) fn router(api: &Arc<Api>) -> Router {
    let steps = Steps(Semaphore::new(STEPS_AT_ONCE));
    router_of(api, ROUTES).wrap(move |request, next| {
        request.extensions_mut().insert(steps.clone());
        next.run(request)
    })
}

fn step(call: &Call<'_, '_>, choice: Choice, whither: Whither) -> Result<Relocated> {
    let (vhost, queue) = (call.name("vhost")?, call.name("queue")?);
    let Steps(steps) = call.request.extensions().get().expect("the router has added it");
    let _permit = steps.acquire()?;
    let mut step = Relocation::new(choice, whither);
    call.caller.ask(move |owners, user| relocate(owners, user, (&vhost, &queue), &mut step))
}

fn these(ids: &[String]) -> Result<Choice> {
    if !(1..=COUNT_MAX).contains(&(ids.len() as u64)) {
        return Err(Error::bad_request(format!("ids has to list 1 to {COUNT_MAX} messages")));
    }
    let parse = |id: &String| {
        let number = u64::from_str_radix(id.trim(), 16).ok().filter(|_| id.trim().len() == 16);
        number.ok_or_else(|| Error::bad_request(format!("{id:?} is no id as browsing shows them")))
    };
    ids.iter().map(parse).collect::<Result<BTreeSet<_>>>().map(Choice::These)
}

fn move_messages(call: &mut Call<'_, '_>) -> Result<Response> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Form {
        to: String,
        count: Option<u64>,
        /// `null` is refused, as a choice that came out as nothing must not move everything.
        #[serde(default, deserialize_with = "super::forms::given")]
        ids: Option<Vec<String>>,
    }
    let Form { to, count, ids } = call.body()?;
    let choice = match (count, ids) {
        (Some(0), None) => return Err(Error::bad_request("count starts at 1")),
        (count, None) => Choice::First(count.unwrap_or(u64::MAX)),
        (None, Some(ids)) => these(&ids)?,
        (Some(_), Some(_)) => return Err(Error::bad_request("give either count or ids")),
    };
    // A long move takes many steps, and is not to end half-way because the request's time is up.
    plainsail::shield(|| {
        let Relocated { count: mut moved, mut remaining, .. } =
            step(call, choice, Whither::Queue(to.clone()))?;
        while remaining > 0 {
            let next = step(call, Choice::First(remaining), Whither::Queue(to.clone()));
            let next = next.map_err(|error| {
                let text = format!("{moved} messages were moved, and then: {}", error.message());
                Error::new(error.status(), error.code().to_owned(), text).with("moved", moved)
            })?;
            (moved, remaining) = (moved + next.count, next.remaining);
        }
        json(json!({"moved": moved}))
    })
}

fn redrive(call: &mut Call<'_, '_>) -> Result<Response> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Form {
        count: Option<u64>,
        ids: Option<Vec<String>>,
    }
    let choice = match call.body()? {
        Form { count: count @ Some(_), ids: None } => Choice::First(check_count(count)?),
        Form { count: None, ids: Some(ids) } => these(&ids)?,
        _ => return Err(Error::bad_request("give either count or ids")),
    };
    let Relocated { count, skipped, stopped, .. } = step(call, choice, Whither::WhereTheyDied)?;
    json(json!({"moved": count, "skipped": skipped, "stopped": stopped}))
}

fn delete(call: &mut Call<'_, '_>) -> Result<Response> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Form {
        ids: Vec<String>,
    }
    let choice = these(&call.body::<Form>()?.ids)?;
    json(json!({"deleted": step(call, choice, Whither::Nowhere)?.count}))
}
