//! Trading a password for a token, asking what that allows, and ending it.

use std::time::Duration;

use plainsail::http::{Error, Method, Response, Result, header};
use serde::Deserialize;
use serde_json::json;

use super::{Call, Route, done, json};
use crate::access::Tag::Management;
use crate::access::Tokens;
use crate::broker::reports;

pub(super) const ROUTES: &[Route] = &[
    (Method::POST, "/login", Management, log_in),
    (Method::GET, "/login", Management, describe),
    (Method::DELETE, "/login", Management, |call| {
        let token = call.request.bearer_token();
        let token = token.ok_or_else(|| Error::bad_request("give the token that is to end"))?;
        call.caller.api.logins.tokens.revoke(token);
        Ok(done(()))
    }),
];

#[derive(Deserialize)]
struct Wish {
    lifetime_ms: Option<u64>,
}

fn log_in(call: &mut Call<'_, '_>) -> Result<Response> {
    // Or a token would never expire.
    if call.request.bearer_token().is_some() {
        return Err(Error::bad_request("a new token takes the password, not another token"));
    }
    let wished = call.request.query::<Wish>()?.lifetime_ms.map(Duration::from_millis);
    let lifetime = wished.unwrap_or(Duration::MAX).min(Tokens::LIFETIME_MAX);
    let token = call.caller.api.logins.tokens.issue(&call.caller.user, lifetime);
    let reply = json(json!({"token": token, "lifetime_ms": lifetime.as_millis() as u64}))?;
    Ok(reply.with_header(header::CACHE_CONTROL, "no-store"))
}

fn describe(call: &mut Call<'_, '_>) -> Result<Response> {
    let (user, mut permissions) = (
        &call.caller.user,
        call.caller.ask(|owners, user| reports::permissions(owners, user, None))?,
    );
    permissions.retain(|permission| permission.thing.user == user.name);
    json(json!({"name": user.name, "tags": user.tags, "permissions": permissions}))
}
