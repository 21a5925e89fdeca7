//! The JSON API: controllers that answer over HTTP and framed TCP. `docs/api.md` describes the calls.

mod input;
mod messages;
mod output;
mod queues;
mod rounds;
mod transactions;

use std::sync::Arc;

use plainsail::http::{Json, Request, Result, Router};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::caller::{Api, Caller};
use crate::client::types::{About, AskAbout};

pub(super) const OPENAPI_PATH: &str = "/openapi.json";

pub(super) fn router(api: &Arc<Api>) -> Router {
    let mut routes = Routes { api: api.clone(), router: Router::new() };
    routes.add("/v1/createqueue", "Create a queue, or find it as defined", queues::create_queue);
    routes.add("/v1/queryqueue", "Describe one queue or all", queues::query_queue);
    routes.add("/v1/dropqueue", "Delete a queue and its messages", queues::drop_queue);
    routes.add("/v1/createtransaction", "Define a transaction", transactions::create);
    routes.add("/v1/createworker", "Define one that ends when idle", transactions::create_worker);
    routes.add("/v1/altertransaction", "Change a definition, or seek", transactions::alter);
    routes.add("/v1/querytransaction", "Describe one transaction or all", transactions::query);
    routes.add("/v1/droptransaction", "Roll one back and delete it", transactions::remove);
    routes.add("/v1/push", "Store messages, or stage them in a round", rounds::push);
    routes.add("/v1/publish", "The same, through an exchange", rounds::publish);
    routes.add_waiting("/v1/pull", "Take messages into a round", rounds::pull);
    routes.add("/v1/touch", "Put a round's timeout off", rounds::touch);
    routes.add_waiting("/v1/commit", "End a round with all its effects", rounds::commit);
    routes.add("/v1/rollback", "End a round with none, or take over", rounds::roll_back);
    routes.add("/v1/about", "The server's version and ports", about);

    let mut document = routes.router.openapi_document("Plainsail queue", env!("CARGO_PKG_VERSION"));
    document["components"]["securitySchemes"] =
        json!({"basic": {"type": "http", "scheme": "basic"}});
    document["security"] = json!([{"basic": []}]);
    routes.router.get(OPENAPI_PATH, move |_| Json(document.clone()))
}

fn about(caller: &Caller<'_>, _: AskAbout) -> Result<About> {
    let listeners = caller.api.station.listeners();
    let [amqp_port, http_port, tcp_port] = [0, 1, 2].map(|index| listeners[index].port);
    let tls = caller.api.config.tls.is_some();
    let plain_amqp_port = listeners.iter().find(|it| it.protocol == "amqp").map(|it| it.port);
    let version = env!("CARGO_PKG_VERSION").into();
    Ok(About { version, amqp_port, http_port, tcp_port, tls, plain_amqp_port })
}

struct Routes {
    api: Arc<Api>,
    router: Router,
}

impl Routes {
    /// Adds a call to the router and to the OpenAPI document, which therefore cannot differ.
    fn add<In, Out>(&mut self, path: &str, summary: &str, call: fn(&Caller<'_>, In) -> Result<Out>)
    where
        In: DeserializeOwned + JsonSchema + 'static,
        Out: Serialize + JsonSchema + 'static,
    {
        self.add_waiting(path, summary, move |caller, _, input| call(caller, input));
    }

    /// For a call that may wait for long, and so has to notice that its client has gone.
    fn add_waiting<In, Out>(
        &mut self,
        path: &str,
        summary: &str,
        call: impl Fn(&Caller<'_>, &Request<'_>, In) -> Result<Out> + Send + Sync + 'static,
    ) where
        In: DeserializeOwned + JsonSchema + 'static,
        Out: Serialize + JsonSchema + 'static,
    {
        let api = self.api.clone();
        let controller = move |request: &Request<'_>, input: In| -> Result<Out> {
            call(&Caller::of(&api, request), request, input)
        };
        self.router = std::mem::take(&mut self.router).documented(path, summary, controller);
    }
}
