//! Bindings. A path names their source, their queue or `destination` exchange, or both.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use plainsail::http::{Error, Method, Response, Result, StatusCode, header};
use plainsail_amqp::wire::FieldTable;
use serde::Serialize;

use super::forms::BindingForm;
use super::{Call, Route, done, first, json, topology};
use crate::access::Tag::Management;
use crate::broker::port::Request;
use crate::broker::reports::{self, BindingInfo};
use crate::model::InVhost;
use crate::tables;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

pub(super) const ROUTES: &[Route] = &[
    (Method::GET, "/bindings", Management, list),
    (Method::GET, "/bindings/{vhost}", Management, list),
    (Method::GET, "/queues/{vhost}/{queue}/bindings", Management, list),
    (Method::GET, "/exchanges/{vhost}/{source}/bindings/source", Management, list),
    (Method::GET, "/exchanges/{vhost}/{source}/bindings/destination", Management, |call| {
        let (name, _) = (call.exchange("source")?, topology::exchange(call, "source")?);
        call.list(all(call)?.filter(|row| row.leads_to("exchange", &name)))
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
    binding: InVhost<BindingInfo>,
    /// Tells it from the others between the same two ends.
    properties_key: String,
}

impl Row {
    fn leads_to(&self, kind: &str, name: &str) -> bool {
        self.binding.thing.destination_type == kind && self.binding.thing.destination == name
    }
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

fn all(call: &Call<'_, '_>) -> Result<impl Iterator<Item = Row> + use<>> {
    let vhost = call.optional("vhost");
    Ok(call
        .caller
        .ask(move |owners, user| reports::binding_infos(owners, user, vhost.as_deref()))?
        .into_iter()
        .map(|binding| Row {
            properties_key: properties_key(&binding.thing.routing_key, &binding.thing.arguments),
            binding,
        }))
}

/// Its type and name.
fn destination(call: &Call<'_, '_>) -> Option<(&'static str, String)> {
    let named = |kind, part| call.optional(part).map(|name| (kind, name));
    named("queue", "queue").or_else(|| named("exchange", "destination"))
}

fn matching(call: &Call<'_, '_>) -> Result<Vec<Row>> {
    let source = call.optional("source").map(|_| call.exchange("source")).transpose()?;
    source.iter().try_for_each(|_| topology::exchange(call, "source").map(drop))?;
    call.optional("queue").iter().try_for_each(|_| topology::queue(call).map(drop))?;
    let destination = destination(call);
    let matches = |row: &Row| {
        source.as_ref().is_none_or(|source| row.binding.thing.source == *source)
            && destination.as_ref().is_none_or(|(kind, name)| row.leads_to(kind, name))
    };
    Ok(all(call)?.filter(matches).collect())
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
    let (kind, destination) = destination(call).expect("the route has one");
    let (source, destination_type) = (call.exchange("source")?, kind.into());
    let form = BindingForm { source, destination, destination_type, ..call.body()? };
    let key = properties_key(&form.routing_key, &form.arguments);
    let location =
        format!("{}/{}", utf8_percent_encode(&form.destination, ESCAPED), key.replace('%', "%25"));
    call.session()?.ask(Request::Bind(form.binding().map_err(Error::bad_request)?))?;
    Ok(Response::new(StatusCode::CREATED).with_header(header::LOCATION, location))
}

fn unbind(call: &mut Call<'_, '_>) -> Result<Response> {
    let BindingInfo { source, destination, destination_type, routing_key, arguments } =
        one(call)?.binding.thing;
    let form = BindingForm {
        source,
        destination,
        destination_type: destination_type.into(),
        routing_key,
        arguments,
    };
    call.session()?.ask(Request::Unbind(form.binding().map_err(Error::bad_request)?)).map(done)
}
