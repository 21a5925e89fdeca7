//! Bindings. A path names their source, their queue or `destination` exchange, or both.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use plainsail::http::{Error, Method, Response, Result, StatusCode, header};
use plainsail_amqp::wire::FieldTable;
use serde::Serialize;

use super::forms::BindingForm;
use super::{Call, Route, done, first, json, rows};
use crate::access::Tag::Management;
use crate::access::User;
use crate::broker::Owners;
use crate::broker::port::{Halt, Request};
use crate::broker::reports::{self, AnyBinding};
use crate::front::http::slices::aside;
use crate::model::{BindingDefinition, DestinationName, InVhost};
use crate::tables;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

pub(super) const ROUTES: &[Route] = &[
    (Method::GET, "/bindings", Management, list),
    (Method::GET, "/bindings/{vhost}", Management, list),
    (Method::GET, "/queues/{vhost}/{queue}/bindings", Management, list),
    (Method::GET, "/exchanges/{vhost}/{source}/bindings/source", Management, list),
    (Method::GET, "/exchanges/{vhost}/{source}/bindings/destination", Management, |call| {
        let (vhost, name) = (call.name("vhost")?, call.exchange("source")?);
        call.list(with_keys(find(call, move |owners, user| {
            Ok(reports::bindings_to_exchange(
                owners,
                reports::exchange_key(owners, user, &vhost, &name)?,
            ))
        })?))
    }),
    (Method::GET, "/bindings/{vhost}/e/{source}/q/{queue}", Management, list),
    (Method::POST, "/bindings/{vhost}/e/{source}/q/{queue}", Management, bind),
    (Method::GET, "/bindings/{vhost}/e/{source}/q/{queue}/{key}", Management, |call| {
        json(one(call)?)
    }),
    (Method::DELETE, "/bindings/{vhost}/e/{source}/q/{queue}/{key}", Management, unbind),
    (Method::GET, "/bindings/{vhost}/e/{source}/e/{destination}", Management, list),
    (Method::POST, "/bindings/{vhost}/e/{source}/e/{destination}", Management, bind),
    (Method::GET, "/bindings/{vhost}/e/{source}/e/{destination}/{key}", Management, |call| {
        json(one(call)?)
    }),
    (Method::DELETE, "/bindings/{vhost}/e/{source}/e/{destination}/{key}", Management, unbind),
];

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    binding: InVhost<rows::Binding>,
    /// Tells it from the others between the same two ends.
    properties_key: String,
}

fn properties_key(key: &str, arguments: &FieldTable) -> String {
    let escaped = utf8_percent_encode(key, ESCAPED);
    match (key, tables::to_json(arguments)) {
        ("", arguments) if arguments.is_empty() => "~".into(),
        (_, arguments) if arguments.is_empty() => escaped.to_string(),
        (_, arguments) => {
            let text = serde_json::Value::from(arguments).to_string();
            format!("{escaped}~{:x}", xxhash_rust::xxh3::xxh3_64(text.as_bytes()))
        }
    }
}

fn with_keys(bindings: Vec<InVhost<BindingDefinition>>) -> impl Iterator<Item = Row> {
    bindings.into_iter().map(|binding| Row {
        properties_key: properties_key(&binding.thing.key, &binding.thing.arguments),
        binding: binding.map(rows::Binding),
    })
}

/// In the order of their vhosts and their ends.
pub(super) fn find(
    call: &Call<'_, '_>,
    keys: impl Fn(&Owners, &User) -> Result<Vec<AnyBinding>, Halt> + Send + 'static,
) -> Result<Vec<InVhost<BindingDefinition>>> {
    fn place(it: &InVhost<BindingDefinition>) -> impl Ord {
        (&it.vhost, &it.thing.source, &it.thing.destination, &it.thing.key)
    }
    let mut found = call.caller.gather(keys, reports::binding_info)?;
    aside(found.len(), || found.sort_by(|one, other| place(one).cmp(&place(other))))?;
    Ok(found)
}

fn destination(call: &Call<'_, '_>) -> Option<DestinationName> {
    let queue = call.optional("queue").map(DestinationName::Queue);
    queue.or_else(|| call.optional("destination").map(DestinationName::Exchange))
}

/// The search starts from the destination if the path has one, as an exchange may have very many.
fn matching(call: &Call<'_, '_>) -> Result<Vec<Row>> {
    let source = call.optional("source").map(|_| call.exchange("source")).transpose()?;
    let (vhost, from, to) = (call.optional("vhost"), source.clone(), destination(call));
    let mut found = find(call, move |owners, user| {
        let Some(vhost) = vhost.as_deref() else {
            return reports::binding_keys(owners, user, None);
        };
        let exchange = |name: &str| reports::exchange_key(owners, user, vhost, name);
        Ok(match (from.as_deref().map(exchange).transpose()?, &to) {
            (_, Some(DestinationName::Queue(name))) => {
                reports::bindings_to_queue(owners, reports::queue_key(owners, user, vhost, name)?)
            }
            (_, Some(DestinationName::Exchange(name))) => {
                exchange(name).map_or(Vec::new(), |key| reports::bindings_to_exchange(owners, key))
            }
            (Some(source), None) => reports::bindings_from(owners, source),
            (None, None) => reports::binding_keys(owners, user, Some(vhost))?,
        })
    })?;
    found.retain(|it| source.as_ref().is_none_or(|source| it.thing.source == *source));
    Ok(with_keys(found).collect())
}

fn list(call: &mut Call<'_, '_>) -> Result<Response> {
    call.list(matching(call)?)
}

/// Tools differ in whether they escape the key, which is escaped already, once more in the path.
fn one(call: &Call<'_, '_>) -> Result<Row> {
    let key = call.optional("key").unwrap_or_default();
    let is_it =
        |row: &Row| percent_encoding::percent_decode_str(&row.properties_key).eq(key.bytes());
    let mut rows = matching(call)?;
    let index = rows
        .iter()
        .position(|row| row.properties_key == key)
        .or_else(|| rows.iter().position(is_it));
    Ok(rows.swap_remove(first(index, "binding", &key)?))
}

fn bind(call: &mut Call<'_, '_>) -> Result<Response> {
    let (source, destination) =
        (call.exchange("source")?, destination(call).expect("the route has one"));
    let binding =
        call.body::<BindingForm>()?.between(source, destination).map_err(Error::bad_request)?;
    let key = properties_key(&binding.key, &binding.arguments).replace('%', "%25");
    let location = format!("{}/{key}", utf8_percent_encode(binding.destination.name(), ESCAPED));
    call.open_channel()?.ask(Request::Bind(binding))?;
    Ok(Response::new(StatusCode::CREATED).with_header(header::LOCATION, location))
}

fn unbind(call: &mut Call<'_, '_>) -> Result<Response> {
    call.open_channel()?.ask(Request::Unbind(one(call)?.binding.thing.0)).map(done)
}
