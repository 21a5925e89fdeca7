//! Connections, channels and consumers.

use plainsail::http::{Method, Response, Result};

use super::{Call, Route, done, first, json, rows};
use crate::access::Tag::Management;
use crate::access::User;
use crate::broker::Owners;
use crate::broker::flows::close;
use crate::broker::port::{Client, Halt};
use crate::broker::reports::{self, ChannelInfo, ConnectionInfo, ConsumerInfo};
use crate::front::http::slices::aside;
use crate::model::{InVhost, QueueKey};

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
    (Method::GET, "/connections/{connection}", Management, |call| {
        json(first(connections(call)?, "connection", &call.name("connection")?)?)
    }),
    (Method::DELETE, "/connections/{connection}", Management, |call| {
        let (name, wanted) = (call.name("connection")?, call.name("connection")?);
        first(0..close(call, move |client| client.name == wanted)?, "connection", &name).map(done)
    }),
    (Method::GET, "/connections/{connection}/channels", Management, |call| {
        call.list(channels(call)?)
    }),
    (Method::GET, "/channels", Management, |call| call.list(channels(call)?)),
    (Method::GET, "/vhosts/{vhost}/channels", Management, |call| call.list(channels(call)?)),
    (Method::GET, "/channels/{name}", Management, |call| {
        let name = call.name("name")?;
        json(first(
            channels(call)?
                .into_iter()
                .find(|found| rows::channel_name(&found.thing.address) == name),
            "channel",
            &name,
        )?)
    }),
    (Method::GET, "/consumers", Management, list_consumers),
    (Method::GET, "/consumers/{vhost}", Management, list_consumers),
];

/// Those of the path's vhost or with its name, if it has either.
fn connections(call: &Call<'_, '_>) -> Result<Vec<InVhost<ConnectionInfo>>> {
    let (vhost, name) = (call.optional("vhost"), call.optional("connection"));
    let find = move |owners: &_, user: &_| {
        reports::connection_keys(owners, user, vhost.as_deref(), name.as_deref())
    };
    call.caller.gather(find, reports::connection_info)
}

fn channels(call: &Call<'_, '_>) -> Result<Vec<InVhost<ChannelInfo>>> {
    let (vhost, name) = (call.optional("vhost"), call.optional("connection"));
    let find = move |owners: &_, user: &_| {
        let keys = reports::connection_keys(owners, user, vhost.as_deref(), name.as_deref())?;
        Ok(reports::channel_keys(owners, keys))
    };
    call.caller.gather(find, reports::channel_info)
}

fn list_consumers(call: &mut Call<'_, '_>) -> Result<Response> {
    let vhost = call.optional("vhost");
    let mut found =
        consumers(call, move |owners, user| reports::queue_keys(owners, user, vhost.as_deref()))?;
    aside(found.len(), || {
        found
            .sort_by(|a, b| (&a.queue.vhost, &a.queue.thing).cmp(&(&b.queue.vhost, &b.queue.thing)))
    })?;
    call.list(found)
}

/// Of the queues that `find` gives. Those without a timeout of their own have the server's.
pub(super) fn consumers(
    call: &Call<'_, '_>,
    find: impl Fn(&Owners, &User) -> Result<Vec<QueueKey>, Halt> + Send + 'static,
) -> Result<Vec<ConsumerInfo>> {
    let find = move |owners: &_, user: &_| Ok(reports::consumer_keys(owners, find(owners, user)?));
    let mut all = call.caller.gather(find, reports::consumer_info)?;
    for consumer in &mut all {
        consumer.timeout_ms.get_or_insert(call.caller.api.config.consumer_timeout_ms);
    }
    Ok(all)
}

fn close(
    call: &Call<'_, '_>,
    is_chosen: impl Fn(&Client) -> bool + Send + 'static,
) -> Result<usize> {
    let reason =
        call.request.header("x-reason").unwrap_or("Closed via management plugin").to_owned();
    call.caller.ask(move |owners, user| close::close_connections(owners, user, &is_chosen, &reason))
}
