//! The JSON API: controllers that answer over HTTP and framed TCP. `docs/api.md` describes the calls.

mod calls;
mod input;
mod messages;
mod output;

use std::sync::Arc;

use plainsail::http::{Json, Request, Result, Router};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::caller::{Api, Caller};

pub(super) const OPENAPI_PATH: &str = "/openapi.json";

pub(super) fn router(api: &Arc<Api>) -> Router {
    let mut routes = Routes { api: api.clone(), router: Router::new() };
    routes.add("/v1/createqueue", "Create a queue, or find it as defined", calls::create_queue);
    routes.add("/v1/queryqueue", "Describe one queue or all", calls::query_queue);
    routes.add("/v1/dropqueue", "Delete a queue and its messages", calls::drop_queue);
    routes.add("/v1/createtransaction", "Define a transaction", calls::create_transaction);
    routes.add("/v1/querytransaction", "Describe one transaction or all", calls::query_transaction);
    routes.add(
        "/v1/droptransaction",
        "Roll a transaction back and delete it",
        calls::drop_transaction,
    );
    routes.add("/v1/push", "Store messages, or stage them in a round", calls::push);
    routes.add("/v1/pull", "Take messages into a round", calls::pull);
    routes.add("/v1/commit", "End a round with all its effects", calls::commit);
    routes.add(
        "/v1/rollback",
        "End a round with none, or take the transaction over",
        calls::roll_back,
    );
    routes.add("/v1/about", "The server's version and ports", calls::about);

    let mut document = routes.router.openapi_document("Plainsail queue", env!("CARGO_PKG_VERSION"));
    document["components"]["securitySchemes"] =
        json!({"basic": {"type": "http", "scheme": "basic"}});
    document["security"] = json!([{"basic": []}]);
    routes.router.get(OPENAPI_PATH, move |_| Json(document.clone()))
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
        let api = self.api.clone();
        let controller = move |request: &Request<'_>, input: In| -> Result<Out> {
            call(&Caller::of(&api, request), input)
        };
        self.router = std::mem::take(&mut self.router).documented(path, summary, controller);
    }
}
