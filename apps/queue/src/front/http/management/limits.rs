//! The limits of vhosts and users, and RabbitMQ's parameters, as which it lists some of those.

use plainsail::http::{Error, Method, Response, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Call, Route, accounts, done, first, json, stored};
use crate::access::Limit;
use crate::access::Tag::{Administrator, Management};
use crate::broker::flows::{limits, vhosts};
use crate::broker::reports;
use crate::model::{InVhost, Parameter, Tier};
use crate::tables;

pub(super) const VHOST_LIMITS: &str = "vhost-limits";
pub(super) const OPERATOR_POLICY: &str = "operator_policy";
pub(super) const CLUSTER_NAME: &str = "cluster_name";

pub(super) const ROUTES: &[Route] = &[
    (Method::GET, "/vhost-limits", Management, |call| call.list(vhost_limits(call)?)),
    (Method::GET, "/vhost-limits/{vhost}", Management, |call| call.list(vhost_limits(call)?)),
    (Method::PUT, "/vhost-limits/{vhost}/{limit}", Administrator, set_vhost_limit),
    (Method::DELETE, "/vhost-limits/{vhost}/{limit}", Administrator, set_vhost_limit),
    (Method::GET, "/user-limits", Administrator, user_limits),
    (Method::GET, "/user-limits/{user}", Administrator, user_limits),
    (Method::PUT, "/user-limits/{user}/{limit}", Administrator, set_user_limit),
    (Method::DELETE, "/user-limits/{user}/{limit}", Administrator, set_user_limit),
    (Method::GET, "/parameters", Management, |call| call.list(parameters(call)?)),
    (Method::GET, "/parameters/{component}", Management, |call| call.list(parameters(call)?)),
    (Method::GET, "/parameters/{component}/{vhost}", Management, |call| {
        call.list(parameters(call)?)
    }),
    (Method::GET, "/parameters/{component}/{vhost}/{name}", Management, |call| {
        let name = call.name("name")?;
        json(first(
            parameters(call)?.into_iter().find(|it| it["name"] == *name),
            "parameter",
            &name,
        )?)
    }),
    (Method::PUT, "/parameters/{component}/{vhost}/{name}", Management, refuse_parameter),
    (Method::DELETE, "/parameters/{component}/{vhost}/{name}", Management, refuse_parameter),
    (Method::GET, "/global-parameters", Management, |call| call.list(global_parameters(call)?)),
    (Method::GET, "/global-parameters/{name}", Management, |call| {
        let name = call.name("name")?;
        json(first(
            global_parameters(call)?.into_iter().find(|it| it.name == name),
            "parameter",
            &name,
        )?)
    }),
    (Method::PUT, "/global-parameters/{name}", Administrator, |call| {
        let parameter = Parameter { name: call.name("name")?, ..call.body()? };
        put_parameter(call, parameter).map(stored)
    }),
    (Method::DELETE, "/global-parameters/{name}", Administrator, |call| {
        let name = call.name("name")?;
        call.caller.ask(move |owners, _| vhosts::delete_parameter(owners, &name)).map(done)
    }),
    (Method::PUT, "/cluster-name", Administrator, |call| {
        #[derive(Deserialize)]
        struct Named {
            name: String,
        }
        let value = call.body::<Named>()?.name.into();
        put_parameter(call, Parameter { name: CLUSTER_NAME.into(), value }).map(done)
    }),
];

/// The limit that the path names, and its new value.
fn change(call: &mut Call<'_, '_>, allowed: [Limit; 2]) -> Result<(Limit, Option<i64>)> {
    #[derive(Deserialize)]
    struct Form {
        value: i64,
    }
    let limit = Limit::named(&call.name("limit")?, allowed).map_err(Error::bad_request)?;
    let form = (call.request.method() == Method::PUT).then(|| call.body::<Form>()).transpose()?;
    Ok((limit, form.map(|form| form.value)))
}

fn set_vhost_limit(call: &mut Call<'_, '_>) -> Result<Response> {
    let (name, (limit, value)) = (call.name("vhost")?, change(call, Limit::OF_VHOSTS)?);
    call.caller.ask(move |owners, _| limits::set_vhost_limit(owners, &name, limit, value)).map(done)
}

fn set_user_limit(call: &mut Call<'_, '_>) -> Result<Response> {
    let (name, (limit, value)) = (call.name("user")?, change(call, Limit::OF_USERS)?);
    call.caller.ask(move |owners, _| limits::set_user_limit(owners, &name, limit, value)).map(done)
}

fn vhost_limits(call: &Call<'_, '_>) -> Result<Vec<Value>> {
    let limited = call
        .in_vhosts(reports::vhost_details)?
        .into_iter()
        .filter(|it| !it.thing.limits.is_empty());
    let row = |it: InVhost<crate::model::VhostDetails>| json!({"vhost": it.vhost, "component": VHOST_LIMITS, "name": "limits", "value": it.thing.limits});
    Ok(limited.map(row).collect())
}

fn user_limits(call: &mut Call<'_, '_>) -> Result<Response> {
    let users = match call.optional("user") {
        Some(_) => vec![(*accounts::user(call)?).clone()],
        None => call.caller.api.users.all(),
    };
    let limited = users.iter().filter(|user| !user.limits.is_empty());
    call.list(
        limited.map(|user| json!({"user": user.name, "value": user.limits})).collect::<Vec<_>>(),
    )
}

/// Of the path's component and vhost, as far as it has them.
pub(super) fn parameters(call: &Call<'_, '_>) -> Result<Vec<Value>> {
    let mut all = vhost_limits(call)?;
    for InVhost { vhost, thing } in accounts::policies(call, Tier::Operator)? {
        let mut value = json!(thing);
        value.as_object_mut().map(|fields| fields.remove("name"));
        all.push(json!({"vhost": vhost, "component": OPERATOR_POLICY, "name": thing.name, "value": value}));
    }
    let component = call.optional("component");
    all.retain(|it| component.as_ref().is_none_or(|component| it["component"] == **component));
    Ok(all)
}

fn refuse_parameter(call: &mut Call<'_, '_>) -> Result<Response> {
    Err(Error::bad_request(format!(
        "{:?} parameters cannot be changed here: there are no shovels and no federation, and limits \
         and operator policies have routes of their own",
        call.name("component")?
    )))
}

pub(super) fn global_parameters(call: &Call<'_, '_>) -> Result<Vec<Parameter>> {
    call.caller.ask(|owners, _| Ok(reports::parameters(owners)))
}

fn put_parameter(call: &Call<'_, '_>, parameter: Parameter) -> Result<bool> {
    tables::check_nesting(&parameter.value).map_err(Error::bad_request)?;
    call.caller.ask(move |owners, _| vhosts::put_parameter(owners, &parameter))
}
