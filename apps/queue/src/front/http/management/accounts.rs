//! Users, virtual hosts, permissions and policies.

use plainsail::http::{Error, Method, Response, Result, StatusCode};
use serde_json::json;

use super::forms::{UserForm, VhostForm};
use super::{Call, Route, done, first, json, stored};
use crate::access::Tag::{Administrator, Management, Policymaker};
use crate::broker::flows::{accounts, vhosts};
use crate::broker::reports;
use crate::model::{InVhost, Permission, PolicyDefinition};

pub(super) const ROUTES: &[Route] = &[
    (Method::GET, "/whoami", Management, |call| {
        json(json!({"name": call.caller.user.name, "tags": call.caller.user.tags}))
    }),
    (Method::GET, "/users", Administrator, |call| call.list(call.caller.api.users.all())),
    (Method::GET, "/users/{user}", Administrator, |call| {
        let name = call.name("user")?;
        json(&*first(call.caller.api.users.get(&name), "user", &name)?)
    }),
    (Method::PUT, "/users/{user}", Administrator, put_user),
    (Method::DELETE, "/users/{user}", Administrator, |call| {
        let name = call.name("user")?;
        let names = [name.clone()];
        let count = call.caller.ask(move |owners, _| accounts::delete_users(owners, &names))?;
        first(0..count, "user", &name).map(done)
    }),
    (Method::POST, "/users/bulk-delete", Administrator, delete_users),
    (Method::GET, "/users/{user}/permissions", Administrator, |call| {
        let name = call.name("user")?;
        first(call.caller.api.users.get(&name), "user", &name)?;
        call.list(permissions(call)?)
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
        let outcome =
            call.caller.ask(move |owners, _| accounts::put_permission(owners, &vhost, &permission));
        outcome.map(stored).map_err(|error| match error.status() {
            StatusCode::NOT_FOUND => Error::bad_request(error.message().to_owned()),
            _ => error,
        })
    }),
    (Method::DELETE, "/permissions/{vhost}/{user}", Administrator, |call| {
        let (vhost, user) = (call.name("vhost")?, call.name("user")?);
        call.caller
            .ask(move |owners, _| accounts::delete_permission(owners, &vhost, &user))
            .map(done)
    }),
    (Method::GET, "/policies", Management, |call| call.list(policies(call)?)),
    (Method::GET, "/policies/{vhost}", Management, |call| call.list(policies(call)?)),
    (Method::GET, "/policies/{vhost}/{name}", Management, |call| {
        let name = call.name("name")?;
        json(first(
            policies(call)?.into_iter().find(|policy| policy.thing.name == name),
            "policy",
            &name,
        )?)
    }),
    (Method::PUT, "/policies/{vhost}/{name}", Policymaker, |call| {
        let (vhost, policy) =
            (call.name("vhost")?, PolicyDefinition { name: call.name("name")?, ..call.body()? });
        call.caller
            .ask(move |owners, user| vhosts::put_policy(owners, user, &vhost, &policy))
            .map(stored)
    }),
    (Method::DELETE, "/policies/{vhost}/{name}", Policymaker, |call| {
        let (vhost, name) = (call.name("vhost")?, call.name("name")?);
        call.caller
            .ask(move |owners, user| vhosts::delete_policy(owners, user, &vhost, &name))
            .map(done)
    }),
];

fn put_user(call: &mut Call<'_, '_>) -> Result<Response> {
    let (name, form) = (call.name("user")?, call.body::<UserForm>()?);
    let password = form.password().map_err(Error::bad_request)?;
    let hash = |password: &str| call.caller.api.logins.hash(password);
    let password = password.map(|password| password.hashed(hash)).transpose()?;
    let tags = form.tags.map(Vec::from);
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
    call.caller.ask(move |owners, _| accounts::delete_users(owners, &users)).map(done)
}

fn protect_vhost(call: &mut Call<'_, '_>) -> Result<Response> {
    let (name, is_protected) = (call.name("vhost")?, call.request.method() == Method::POST);
    call.caller.ask(move |owners, _| vhosts::protect_vhost(owners, &name, is_protected)).map(done)
}

/// Those of the path's vhost and user, as far as it has them.
fn permissions(call: &Call<'_, '_>) -> Result<Vec<InVhost<Permission>>> {
    let (vhost, user) = (call.optional("vhost"), call.optional("user"));
    let mut found = call
        .caller
        .ask(move |owners, user| reports::permissions(owners, user, vhost.as_deref()))?;
    found.retain(|permission| user.as_ref().is_none_or(|user| permission.thing.user == *user));
    Ok(found)
}

fn policies(call: &Call<'_, '_>) -> Result<Vec<InVhost<PolicyDefinition>>> {
    let vhost = call.optional("vhost");
    call.caller.ask(move |owners, user| reports::policies(owners, user, vhost.as_deref()))
}
