//! RabbitMQ's definitions file: writing one, and reading one.

mod reader;

use plainsail::http::{Error, Method, Response, Result};
use serde_json::json;

use super::forms::Declaration;
use super::{Call, Route, done, json, server};
use crate::access::PasswordHash;
use crate::access::Tag::Administrator;
use crate::broker::flows::import;
use crate::broker::flows::import::ImportMode;
use crate::broker::reports;
use crate::model::InVhost;
use reader::Reader;

pub(super) const FILE_BYTES_MAX: u64 = 64 << 20;

pub(super) const ROUTES: &[Route] = &[
    (Method::GET, "/definitions", Administrator, export),
    (Method::GET, "/definitions/{vhost}", Administrator, export),
    (Method::POST, "/definitions", Administrator, import),
    (Method::POST, "/definitions/{vhost}", Administrator, import),
];

fn declarations<T: Into<Declaration>>(all: Vec<InVhost<T>>) -> Vec<InVhost<Declaration>> {
    all.into_iter().map(|InVhost { vhost, thing }| InVhost { vhost, thing: thing.into() }).collect()
}

fn export(call: &mut Call<'_, '_>) -> Result<Response> {
    let (vhost, is_whole) = (call.optional("vhost"), call.optional("vhost").is_none());
    let found =
        call.caller.ask(move |owners, user| reports::export(owners, user, vhost.as_deref()))?;
    let mut file = server::versions();
    file["policies"] = json!(found.policies);
    file["exchanges"] = json!(declarations(found.exchanges));
    file["queues"] = json!(declarations(found.queues));
    file["bindings"] = json!(found.bindings);
    file["parameters"] = json!([]);
    if is_whole {
        let vhosts = found.vhosts.iter().map(|it| json!({"name": it.vhost, "metadata": it.thing}));
        file["vhosts"] = vhosts.collect();
        let locked_out = found.users.iter().filter(|user| user.password.is_slow());
        file["users_needing_new_password_on_rabbitmq"] =
            locked_out.map(|user| &*user.name).collect();
        (file["users"], file["permissions"]) = (json!(found.users), json!(found.permissions));
        (file["topic_permissions"], file["global_parameters"]) = (json!([]), json!([]));
    }
    json(file)
}

fn import(call: &mut Call<'_, '_>) -> Result<Response> {
    let mode = match (call.is_set("dry_run"), call.is_set("skip_unsupported")) {
        (true, _) => ImportMode::OnlyCheck,
        (false, true) => ImportMode::WhatIsSound,
        (false, false) => ImportMode::AllOrNothing,
    };
    let (file, vhost) = (call.request.bytes()?, call.optional("vhost"));
    let logins = &call.caller.api.logins;
    let hash = |password: &str| match mode {
        ImportMode::OnlyCheck => PasswordHash::fast(password),
        _ => logins.hash(password),
    };
    // A large file would hold up this thread's other clients.
    let read = || Reader::new(&file, vhost).map(|reader| reader.read(hash));
    let (wanted, findings) = plainsail::blocking(read)?.map_err(Error::bad_request)??;
    let findings = call
        .caller
        .ask(move |owners, _| import::import(owners, wanted.clone(), findings.clone(), mode))?;

    if mode.goes_ahead(&findings) {
        findings.notices.iter().for_each(|notice| log::info!("import: {notice:?}"));
        findings.problems.iter().for_each(|problem| log::warn!("import skipped: {problem:?}"));
    } else if mode != ImportMode::OnlyCheck {
        let way_out = match findings.is_blocked {
            true => "",
            false => ", or add ?skip_unsupported=true to import the rest",
        };
        let problems = findings.problems.join("; ");
        let message = format!("nothing was imported; mend these{way_out}: {problems}");
        let refusal = Error::bad_request(message).with("is_blocked", findings.is_blocked);
        return Err(refusal.with("problems", findings.problems));
    }
    match mode == ImportMode::AllOrNothing && !call.is_set("report") {
        true => Ok(done(())),
        false => json(findings),
    }
}
