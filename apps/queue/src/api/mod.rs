//! The JSON API: controllers that answer over HTTP and framed TCP. `docs/api.md` describes the calls.

mod calls;
mod guard;
mod input;
mod messages;
mod openapi;
mod output;
pub mod types;

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use plainsail::http::{Json, Request, Result, Router};
use plainsail::metrics::Registry;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use output::refusal;

use crate::access::{Logins, User, Users};
use crate::broker::{Broker, BrokerHandle, Halt};
use crate::config::Config;
use crate::management;
use openapi::Document;

/// Like the console's files, it needs no login.
const OPENAPI_PATH: &str = "/openapi.json";

/// What the handlers of both APIs share.
pub(crate) struct Api {
    pub broker: BrokerHandle,
    pub users: Users,
    pub logins: Logins,
    pub config: Arc<Config>,
    /// The framework's own metrics.
    pub registry: Registry,
    pub started: Instant,
    /// Known once all are bound. AMQP, HTTP and framed TCP come first, in that order.
    pub listeners: OnceLock<Vec<Listener>>,
}

#[derive(Serialize)]
pub(crate) struct Listener {
    /// As RabbitMQ calls it.
    pub protocol: &'static str,
    pub ip_address: std::net::IpAddr,
    pub port: u16,
    pub tls: bool,
}

/// The user behind a request.
pub(crate) struct Caller<'a> {
    pub api: &'a Api,
    pub user: Arc<User>,
}

impl<'a> Caller<'a> {
    pub fn of(api: &'a Api, request: &Request<'_>) -> Caller<'a> {
        Caller {
            api,
            user: request.extensions().get().cloned().expect("the guard has logged it in"),
        }
    }

    /// Parks until the broker has done `work` and its effects are on disk.
    pub fn ask<T: Send + 'static>(
        &self,
        work: impl FnMut(&mut Broker) -> Result<T, Halt> + Send + 'static,
    ) -> Result<T> {
        self.api.broker.call(self.user.clone(), work)?.map_err(refusal)
    }
}

impl Api {
    pub fn listeners(&self) -> &[Listener] {
        self.listeners.get().expect("they are bound before they serve")
    }

    pub fn router(self: &Arc<Self>) -> Router {
        let mut routes =
            Routes { api: self.clone(), router: Router::new(), document: Document::new() };
        routes.add("/v1/createqueue", "Create a queue, or find it as defined", calls::create_queue);
        routes.add("/v1/queryqueue", "Describe one queue or all", calls::query_queue);
        routes.add("/v1/dropqueue", "Delete a queue and its messages", calls::drop_queue);
        routes.add("/v1/createtransaction", "Define a transaction", calls::create_transaction);
        routes.add(
            "/v1/querytransaction",
            "Describe one transaction or all",
            calls::query_transaction,
        );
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

        let document = routes.document.finish();
        let api = self.clone();
        let router = routes.router.get(OPENAPI_PATH, move |_| Json(document.clone()));
        crate::console::add_routes(router)
            .merge(management::router(self))
            .wrap(guard::refuse_other_origins)
            .wrap(management::reword_refusals)
            .wrap(move |request, next| guard::log_in(&api.logins, request, next))
    }
}

struct Routes {
    api: Arc<Api>,
    router: Router,
    document: Document,
}

impl Routes {
    /// Adds a call to the router and to the OpenAPI document, which therefore cannot differ.
    fn add<In, Out>(&mut self, path: &str, summary: &str, call: fn(&Caller<'_>, In) -> Result<Out>)
    where
        In: DeserializeOwned + JsonSchema + 'static,
        Out: Serialize + JsonSchema + 'static,
    {
        self.document.add::<In, Out>(path, summary);
        let api = self.api.clone();
        let controller = move |request: &Request<'_>, input: In| -> Result<Out> {
            call(&Caller::of(&api, request), input)
        };
        self.router = std::mem::take(&mut self.router).controller(path, controller);
    }
}
