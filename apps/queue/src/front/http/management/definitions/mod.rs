//! RabbitMQ's definitions file: writing one, and reading one.

mod reader;

use std::collections::BTreeSet;

use anyhow::Context;
use plainsail::http::{Error, Method, Response, Result};
use serde::Serialize;
use serde_json::{Value, json};

use super::forms::Declaration;
use super::{
    Call, Route, accounts, bindings, done, json, json_text, limits, rows, server, topology,
};
use crate::access::PasswordHash;
use crate::access::Tag::Administrator;
use crate::broker::flows::import::{Definitions, Findings, ImportMode};
use crate::broker::flows::{import, policies};
use crate::broker::reports;
use crate::config::Config;
use crate::front::http::slices::aside;
use crate::model::{DestinationName, InVhost, Tier};
use reader::Reader;

pub(super) const FILE_BYTES_MAX: u64 = 64 << 20;

pub(super) const ROUTES: &[Route] = &[
    (Method::GET, "/definitions", Administrator, export),
    (Method::GET, "/definitions/{vhost}", Administrator, export),
    (Method::POST, "/definitions", Administrator, import),
    (Method::POST, "/definitions/{vhost}", Administrator, import),
];

/// The long lists are kept as they came, since as JSON they take many times the memory.
#[derive(Serialize)]
struct File {
    #[serde(flatten)]
    rest: Value,
    exchanges: Vec<InVhost<Declaration>>,
    queues: Vec<InVhost<Declaration>>,
    bindings: Vec<InVhost<rows::Binding>>,
}

/// It is gathered in parts while clients go on. The ends of bindings come after the bindings, and the
/// vhosts last, so that whatever it names is in it.
fn export(call: &mut Call<'_, '_>) -> Result<Response> {
    let [vhost, same] = [call.optional("vhost"), call.optional("vhost")];
    let mut bindings = bindings::find(call, move |owners, user| {
        reports::binding_keys(owners, user, vhost.as_deref())
    })?;
    let find = move |owners: &_, user: &_| reports::queue_keys(owners, user, same.as_deref());
    let queues =
        topology::by_name(call.caller.gather(find, reports::lasting_definition)?, |it| &it.name)?;
    let exchanges = topology::exchanges(call)?;
    let rest = settings(call)?;

    let settings_rows = rest.as_object().into_iter().flatten().filter_map(|(_, it)| it.as_array());
    let settings_rows: usize = settings_rows.map(Vec::len).sum();
    let text = aside(bindings.len() + exchanges.len() + settings_rows, || {
        let queue_names: BTreeSet<_> =
            queues.iter().map(|it| (&it.vhost, &it.thing.name)).collect();
        let exchange_names: BTreeSet<_> =
            exchanges.iter().map(|it| (&it.vhost, &it.thing.definition.name)).collect();
        bindings.retain(|InVhost { vhost, thing }| {
            let has_destination = match &thing.destination {
                DestinationName::Queue(name) => queue_names.contains(&(vhost, name)),
                DestinationName::Exchange(name) => exchange_names.contains(&(vhost, name)),
            };
            has_destination
                && !thing.source.is_empty()
                && exchange_names.contains(&(vhost, &thing.source))
        });
        let exchanges = exchanges.into_iter().map(|it| it.map(|info| info.definition));
        let declared =
            exchanges.filter(|it| !it.thing.name.is_empty() && !it.thing.name.starts_with("amq."));
        serde_json::to_string(&File {
            rest,
            exchanges: declared.map(|it| it.map(Declaration::from)).collect(),
            queues: queues.into_iter().map(|it| it.map(Declaration::from)).collect(),
            bindings: bindings.into_iter().map(|it| it.map(rows::Binding)).collect(),
        })
    })??;
    Ok(json_text(text))
}

/// All of an export but its queues, exchanges and bindings.
fn settings(call: &Call<'_, '_>) -> Result<Value> {
    let mut file = server::versions();
    file["policies"] = json!(accounts::policies(call, Tier::Plain)?);
    file["parameters"] = json!(limits::parameters(call)?);
    if call.optional("vhost").is_none() {
        file["global_parameters"] = json!(limits::global_parameters(call)?);
        let (permissions, topics) =
            (accounts::permissions(call)?, accounts::topic_permissions(call)?);
        let (vhosts, users) =
            (call.in_vhosts(reports::vhost_details)?, call.caller.api.users.all());
        aside(permissions.len() + topics.len() + vhosts.len() + users.len(), || {
            (file["permissions"], file["topic_permissions"]) = (json!(permissions), json!(topics));
            let vhosts = vhosts
                .iter()
                .map(|it| json!({"name": it.vhost, "metadata": rows::Metadata(&it.thing)}));
            file["vhosts"] = vhosts.collect();
            let locked_out = users.iter().filter(|user| user.password.is_slow());
            file["users_needing_new_password_on_rabbitmq"] =
                locked_out.map(|user| &*user.name).collect();
            file["users"] = json!(users);
        })?;
    }
    Ok(file)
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
    let (mut wanted, mut findings) = plainsail::blocking(read)?.map_err(Error::bad_request)??;
    let findings = call
        .caller
        .ask(move |owners, _| import::import(owners, &mut wanted, &mut findings, mode))?;

    if mode.goes_ahead(&findings) {
        findings.log();
        call.caller.ask(policies::await_changes)?;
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

/// The file that the settings name, for the broker to import as it starts. Parks.
pub(crate) fn read_definitions(config: &Config) -> anyhow::Result<Option<(Definitions, Findings)>> {
    let read = |path| {
        let reader = Reader::new(&plainsail::fs::read(path)?, None).map_err(anyhow::Error::msg)?;
        let (wanted, findings) =
            reader.read(|password| PasswordHash::slow(password, config.password_cost))?;
        anyhow::ensure!(
            findings.problems.is_empty(),
            "mend these: {}",
            findings.problems.join("; ")
        );
        Ok((wanted, findings))
    };
    let path = config.definitions.as_ref();
    path.map(|path| {
        read(path).with_context(|| format!("cannot import the definitions in {path:?}"))
    })
    .transpose()
}
