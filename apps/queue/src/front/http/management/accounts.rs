//! Users, virtual hosts, permissions and policies.

use std::collections::BTreeSet;
use std::sync::Arc;

use plainsail::http::{Error, Method, Response, Result, StatusCode};
use serde_json::json;

use super::forms::{UserForm, VhostForm};
use super::{Call, Route, done, first, json, stored};
use crate::access::Tag::{Administrator, Management, Policymaker};
use crate::access::{Tag, User, audit};
use crate::broker::flows::{accounts, policies, vhosts};
use crate::broker::reports;
use crate::model::{InVhost, Permission, PolicyDefinition, Tier, TopicPermission};

pub(super) const ROUTES: &[Route] = &[
    (Method::GET, "/whoami", Management, |call| {
        json(json!({"name": call.caller.user.name, "tags": call.caller.user.tags}))
    }),
    (Method::GET, "/users", Administrator, |call| call.list(call.caller.api.users.all())),
    (Method::GET, "/users/without-permissions", Administrator, |call| {
        let admitted: BTreeSet<_> =
            permissions(call)?.into_iter().map(|it| it.thing.user).collect();
        let users = call.caller.api.users.all().into_iter();
        call.list(users.filter(|user| !admitted.contains(&user.name)).collect::<Vec<_>>())
    }),
    (Method::GET, "/users/{user}", Administrator, |call| json(&*user(call)?)),
    (Method::PUT, "/users/{user}", Administrator, put_user),
    (Method::DELETE, "/users/{user}", Administrator, |call| {
        let name = call.name("user")?;
        let names = [name.clone()];
        let count = call.caller.ask(move |owners, _| accounts::delete_users(owners, &names))?;
        first(0..count, "user", &name).map(done)
    }),
    (Method::POST, "/users/bulk-delete", Administrator, delete_users),
    (Method::GET, "/users/{user}/permissions", Administrator, |call| {
        user(call).and_then(|_| call.list(permissions(call)?))
    }),
    (Method::GET, "/users/{user}/topic-permissions", Administrator, |call| {
        user(call).and_then(|_| call.list(topic_permissions(call)?))
    }),
    (Method::GET, "/vhosts", Management, |call| {
        call.list(call.caller.ask(|owners, user| reports::vhost_infos(owners, user, None))?)
    }),
    (Method::GET, "/vhosts/{vhost}", Management, |call| {
        let name = call.name("vhost")?;
        json(
            call.caller
                .ask(move |owners, user| reports::vhost_infos(owners, user, Some(&name)))?
                .pop(),
        )
    }),
    (Method::PUT, "/vhosts/{vhost}", Administrator, |call| {
        let (name, details) = (call.name("vhost")?, call.body::<VhostForm>()?.details());
        let details = details.map_err(Error::bad_request)?;
        call.caller
            .ask(move |owners, user| vhosts::put_vhost(owners, user, &name, &details))
            .map(stored)
    }),
    (Method::DELETE, "/vhosts/{vhost}", Administrator, |call| {
        let name = call.name("vhost")?;
        let outcome = call.caller.ask(move |owners, _| vhosts::delete_vhost(owners, &name));
        outcome.map(done).map_err(|error| match error.status() {
            StatusCode::CONFLICT => {
                Error::new(StatusCode::PRECONDITION_FAILED, "protected", error.message().to_owned())
            }
            _ => error,
        })
    }),
    (Method::POST, "/vhosts/{vhost}/deletion/protection", Administrator, protect_vhost),
    (Method::DELETE, "/vhosts/{vhost}/deletion/protection", Administrator, protect_vhost),
    (Method::GET, "/vhosts/{vhost}/permissions", Administrator, |call| {
        call.list(permissions(call)?)
    }),
    (Method::GET, "/permissions", Administrator, |call| call.list(permissions(call)?)),
    (Method::GET, "/permissions/{vhost}/{user}", Administrator, |call| {
        json(first(permissions(call)?, "permission for the user", &call.name("user")?)?)
    }),
    (Method::PUT, "/permissions/{vhost}/{user}", Administrator, |call| {
        let (vhost, permission) =
            (call.name("vhost")?, Permission { user: call.name("user")?, grant: call.body()? });
        granted(
            call.caller.ask(move |owners, _| accounts::put_permission(owners, &vhost, &permission)),
        )
    }),
    (Method::DELETE, "/permissions/{vhost}/{user}", Administrator, |call| {
        let (vhost, user) = (call.name("vhost")?, call.name("user")?);
        call.caller
            .ask(move |owners, _| accounts::delete_permission(owners, &vhost, &user))
            .map(done)
    }),
    (Method::GET, "/topic-permissions", Administrator, |call| call.list(topic_permissions(call)?)),
    (Method::GET, "/vhosts/{vhost}/topic-permissions", Administrator, |call| {
        call.list(topic_permissions(call)?)
    }),
    (Method::GET, "/topic-permissions/{vhost}/{user}", Administrator, |call| {
        let found = topic_permissions(call)?;
        first(&found, "topic permission for the user", &call.name("user")?)?;
        json(found)
    }),
    (Method::PUT, "/topic-permissions/{vhost}/{user}", Administrator, |call| {
        let (vhost, permission) =
            (call.name("vhost")?, TopicPermission { user: call.name("user")?, ..call.body()? });
        granted(
            call.caller
                .ask(move |owners, _| accounts::put_topic_permission(owners, &vhost, &permission)),
        )
    }),
    (Method::DELETE, "/topic-permissions/{vhost}/{user}", Administrator, delete_topic_permissions),
    (
        Method::DELETE,
        "/topic-permissions/{vhost}/{user}/{exchange}",
        Administrator,
        delete_topic_permissions,
    ),
    (Method::GET, "/policies", Management, list_policies),
    (Method::GET, "/policies/{vhost}", Management, list_policies),
    (Method::GET, "/policies/{vhost}/{name}", Management, get_policy),
    (Method::PUT, "/policies/{vhost}/{name}", Policymaker, put_policy),
    (Method::DELETE, "/policies/{vhost}/{name}", Policymaker, delete_policy),
    (Method::GET, "/operator-policies", Management, list_policies),
    (Method::GET, "/operator-policies/{vhost}", Management, list_policies),
    (Method::GET, "/operator-policies/{vhost}/{name}", Management, get_policy),
    (Method::PUT, "/operator-policies/{vhost}/{name}", Administrator, put_policy),
    (Method::DELETE, "/operator-policies/{vhost}/{name}", Administrator, delete_policy),
];

/// The one that the path names.
pub(super) fn user(call: &Call<'_, '_>) -> Result<Arc<User>> {
    let name = call.name("user")?;
    first(call.caller.api.users.get(&name), "user", &name)
}

fn put_user(call: &mut Call<'_, '_>) -> Result<Response> {
    let (name, form) = (call.name("user")?, call.body::<UserForm>()?);
    let password = form.password().map_err(Error::bad_request)?;
    let hash = |password: &str| call.caller.api.logins.hash(password);
    let password = password.map(|password| password.hashed(hash)).transpose()?;
    let tags = form.tags.map(Vec::from);
    if let Some(notice) = tags.as_deref().and_then(Tag::find_unknown) {
        log::warn!("user {name:?}: {notice}");
    }
    call.caller
        .ask(move |owners, _| accounts::put_user(owners, &name, password.as_ref(), tags.as_deref()))
        .map(stored)
}

/// Those that do not exist are passed over.
fn delete_users(call: &mut Call<'_, '_>) -> Result<Response> {
    #[derive(serde::Deserialize)]
    struct Names {
        users: Vec<String>,
    }
    let Names { users } = call.body()?;
    let names = users.clone();
    call.caller.ask(move |owners, _| accounts::delete_users(owners, &names))?;
    let user = &*call.caller.user.name;
    audit!(user; "the users {users:?} are deleted");
    Ok(done(()))
}

fn protect_vhost(call: &mut Call<'_, '_>) -> Result<Response> {
    let (name, is_protected) = (call.name("vhost")?, call.request.method() == Method::POST);
    call.caller.ask(move |owners, _| vhosts::protect_vhost(owners, &name, is_protected)).map(done)
}

/// RabbitMQ answers a missing user or vhost with 400 here.
fn granted(is_new: Result<bool>) -> Result<Response> {
    is_new.map(stored).map_err(|error| match error.status() {
        StatusCode::NOT_FOUND => Error::bad_request(error.message().to_owned()),
        _ => error,
    })
}

/// Those of the path's vhost and user, as far as it has them.
pub(super) fn permissions(call: &Call<'_, '_>) -> Result<Vec<InVhost<Permission>>> {
    let (mut found, user) = (call.in_vhosts(reports::permissions)?, call.optional("user"));
    found.retain(|it| user.as_ref().is_none_or(|user| it.thing.user == *user));
    Ok(found)
}

/// Likewise.
pub(super) fn topic_permissions(call: &Call<'_, '_>) -> Result<Vec<InVhost<TopicPermission>>> {
    let (mut found, user) = (call.in_vhosts(reports::topic_permissions)?, call.optional("user"));
    found.retain(|it| user.as_ref().is_none_or(|user| it.thing.user == *user));
    Ok(found)
}

fn delete_topic_permissions(call: &mut Call<'_, '_>) -> Result<Response> {
    let (vhost, user, exchange) =
        (call.name("vhost")?, call.name("user")?, call.optional("exchange"));
    call.caller
        .ask(move |owners, _| {
            accounts::delete_topic_permissions(owners, &vhost, &user, exchange.as_deref())
        })
        .map(done)
}

fn tier(call: &Call<'_, '_>) -> Tier {
    if call.route.starts_with("/operator-policies") { Tier::Operator } else { Tier::Plain }
}

pub(super) fn policies(call: &Call<'_, '_>, tier: Tier) -> Result<Vec<InVhost<PolicyDefinition>>> {
    call.in_vhosts(move |owners, user, vhost| reports::policies(owners, user, vhost, tier))
}

fn list_policies(call: &mut Call<'_, '_>) -> Result<Response> {
    call.list(policies(call, tier(call))?)
}

fn get_policy(call: &mut Call<'_, '_>) -> Result<Response> {
    let (name, tier) = (call.name("name")?, tier(call));
    json(first(
        policies(call, tier)?.into_iter().find(|it| it.thing.name == name),
        tier.noun(),
        &name,
    )?)
}

fn put_policy(call: &mut Call<'_, '_>) -> Result<Response> {
    let (vhost, tier) = (call.name("vhost")?, tier(call));
    let policy = PolicyDefinition { name: call.name("name")?, ..call.body()? };
    let is_new = call
        .caller
        .ask(move |owners, user| vhosts::put_policy(owners, user, &vhost, tier, &policy))?;
    call.caller.ask(policies::await_changes).map(|()| stored(is_new))
}

fn delete_policy(call: &mut Call<'_, '_>) -> Result<Response> {
    let (vhost, tier, name) = (call.name("vhost")?, tier(call), call.name("name")?);
    call.caller
        .ask(move |owners, user| vhosts::delete_policy(owners, user, &vhost, tier, &name))?;
    call.caller.ask(policies::await_changes).map(done)
}
