//! Connections, channels and consumers.

use plainsail::http::{Method, Response, Result};

use super::{Call, Route, done, first, json};
use crate::access::Tag::Management;
use crate::broker::flows::close;
use crate::broker::port::Client;
use crate::broker::reports::{self, ChannelInfo, ConnectionInfo};
use crate::model::InVhost;

pub(super) const ROUTES: &[Route] = &[
    (Method::GET, "/connections", Management, |call| call.list(connections(call)?)),
    (Method::GET, "/vhosts/{vhost}/connections", Management, |call| call.list(connections(call)?)),
    (Method::GET, "/connections/username/{user}", Management, |call| {
        let user = call.name("user")?;
        call.list(connections(call)?.into_iter().filter(|found| found.thing.user == user))
    }),
    (Method::DELETE, "/connections/username/{user}", Management, |call| {
        let user = call.name("user")?;
        close(call, move |client| client.user == user).map(done)
    }),
    (Method::GET, "/connections/{name}", Management, |call| {
        let name = call.name("name")?;
        json(first(
            connections(call)?.into_iter().find(|found| found.thing.name == name),
            "connection",
            &name,
        )?)
    }),
    (Method::DELETE, "/connections/{name}", Management, |call| {
        let (name, wanted) = (call.name("name")?, call.name("name")?);
        first(0..close(call, move |client| client.name == wanted)?, "connection", &name).map(done)
    }),
    (Method::GET, "/connections/{name}/channels", Management, |call| {
        let name = call.name("name")?;
        call.list(
            channels(call)?.into_iter().filter(|found| found.thing.connection_details.name == name),
        )
    }),
    (Method::GET, "/channels", Management, |call| call.list(channels(call)?)),
    (Method::GET, "/vhosts/{vhost}/channels", Management, |call| call.list(channels(call)?)),
    (Method::GET, "/channels/{name}", Management, |call| {
        let name = call.name("name")?;
        json(first(
            channels(call)?.into_iter().find(|found| found.thing.name == name),
            "channel",
            &name,
        )?)
    }),
    (Method::GET, "/consumers", Management, consumers),
    (Method::GET, "/consumers/{vhost}", Management, consumers),
];

fn connections(call: &Call<'_, '_>) -> Result<Vec<InVhost<ConnectionInfo>>> {
    let vhost = call.optional("vhost");
    call.caller.ask(move |owners, user| reports::connection_infos(owners, user, vhost.as_deref()))
}

fn channels(call: &Call<'_, '_>) -> Result<Vec<InVhost<ChannelInfo>>> {
    let vhost = call.optional("vhost");
    call.caller.ask(move |owners, user| reports::channel_infos(owners, user, vhost.as_deref()))
}

fn consumers(call: &mut Call<'_, '_>) -> Result<Response> {
    let vhost = call.optional("vhost");
    call.list(
        call.caller.ask(move |owners, user| {
            reports::consumer_infos(owners, user, vhost.as_deref(), None)
        })?,
    )
}

fn close(
    call: &Call<'_, '_>,
    is_chosen: impl Fn(&Client) -> bool + Send + 'static,
) -> Result<usize> {
    let reason =
        call.request.header("x-reason").unwrap_or("Closed via management plugin").to_owned();
    call.caller.ask(move |owners, user| close::close_connections(owners, user, &is_chosen, &reason))
}
