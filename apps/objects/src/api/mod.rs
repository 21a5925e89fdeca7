//! The HTTP API: its routes, and what every call goes through.

mod access;
mod backup;
mod batch;
mod content;
mod descriptions;
mod digests;
mod meters;
mod objects;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use plainsail::config::Live;
use plainsail::http::{
    self, HeaderValue, IntoResponse, Json, Method, Next, Request, Response, Router, StatusCode,
    header,
};
use plainsail::metrics::Registry;
use plainsail::sync::{Permit, Semaphore};
use plainsail::time;
use serde_json::{Value, json};

use self::access::{Need, Rights};
use self::meters::{Meters, Reading};
use crate::backend::served::PARTITIONS_PATH;
use crate::config::{ALL_GROUPS, Config, Group};
use crate::error::{Error, Result};
use crate::id::Id;
use crate::shelf::{Fetch, Object};
use crate::store::{Store, Use};

const METRICS_PATH: &str = "/metrics";
const HEALTH_PATH: &str = "/health";
/// With less free space than this, a put may be refused.
const HEALTHY_FREE_BYTES_MIN: u64 = 32 << 20;
/// A body up to this size does not count against `max_transfers`.
const SMALL_BYTES_MAX: u64 = 64 << 10;
/// The largest request that is not an object.
pub const JSON_BYTES_MAX: u64 = 64 << 10;

pub struct Api {
    store: Arc<Store>,
    config: Live<Config>,
    registry: Registry,
    meters: Meters,
    transfers: Semaphore,
    /// It stays set until a restart, so that revoking the last key does not open the store.
    has_had_keys: AtomicBool,
}

/// One request by a caller that has been let in.
#[derive(Clone)]
struct Call {
    api: Arc<Api>,
    config: Arc<Config>,
    rights: Arc<Rights>,
    operation: &'static str,
    /// For the metrics. Empty until it is known, so that callers cannot make up labels.
    group: String,
}

type Handler = fn(&mut Call, &mut Request<'_>) -> Result<Response>;

impl Api {
    pub fn new(store: Arc<Store>, config: Live<Config>, registry: Registry) -> Arc<Api> {
        let settings = config.get();
        Arc::new(Api {
            store,
            config,
            meters: Meters::new(registry.clone()),
            registry,
            transfers: Semaphore::new(settings.max_transfers),
            has_had_keys: (!settings.access_keys.is_empty()).into(),
        })
    }

    pub fn router(self: &Arc<Self>) -> Router {
        let entries_path = format!("{PARTITIONS_PATH}/{{partition}}");
        let routes: [(Method, &str, &str, Handler); _] = [
            (Method::POST, "/v1/groups/{group}/objects", "put", objects::put),
            (Method::GET, "/v1/objects/{id}", "get", content::get),
            (Method::GET, "/v1/objects/{id}/description", "describe", descriptions::describe),
            (Method::DELETE, "/v1/objects/{id}", "delete", objects::delete),
            (Method::GET, "/v1/groups/{group}/objects", "list", descriptions::list),
            (Method::POST, "/v1/objects/batch", "batch", batch::get),
            (Method::PUT, "/v1/objects/{id}/lock", "lock", objects::lock),
            (Method::DELETE, "/v1/objects/{id}/lock", "unlock", objects::unlock),
            (Method::GET, PARTITIONS_PATH, "backup", backup::partitions),
            (Method::GET, &entries_path, "backup", backup::entries),
        ];
        let (api, store) = (self.clone(), self.store.clone());
        let mut router = Router::new()
            .metrics(METRICS_PATH, &self.registry)
            .get(HEALTH_PATH, move |_| health(&store))
            .access_log()
            .wrap(add_advice)
            .wrap(move |request, next| api.admit(request, next));
        for (method, path, operation, handler) in routes {
            router = router.route(method, path, move |request| {
                let call = request.extensions_mut().remove::<Call>().expect("`admit` left it");
                Call { operation, ..call }.answer(request, handler)
            });
        }
        router
    }

    fn admit(
        self: &Arc<Self>,
        request: &mut Request<'_>,
        next: Next<'_>,
    ) -> http::Result<Response> {
        // Load balancers have no key, and the answer tells nothing about any object.
        if request.path() == HEALTH_PATH {
            return Ok(next.run(request));
        }
        let config = self.config.get();
        let has_keys = !config.access_keys.is_empty();
        let needs_key = self.has_had_keys.fetch_or(has_keys, Ordering::SeqCst) || has_keys;
        let rights = Arc::new(Rights::of(request, &config, needs_key)?);
        if request.path() == METRICS_PATH {
            rights.require(Need::Read, ALL_GROUPS)?;
            let (name, help) = ("plainsail_objects_disk_free_bytes", "On the data folder's disk.");
            let free_bytes = self.store.free_bytes().unwrap_or(0);
            self.registry.gauge(name, help, &[]).set(free_bytes.try_into().unwrap_or(i64::MAX));
        }
        let call = Call { api: self.clone(), config, rights, operation: "", group: String::new() };
        request.extensions_mut().insert(call);
        Ok(next.run(request))
    }
}

/// For an object that fails within a reply of many.
fn error_json(refusal: &http::Error) -> Value {
    if refusal.code() == "internal" {
        log::error!("{refusal}");
    }
    json!({"code": refusal.code(), "message": refusal.message()})
}

fn health(store: &Store) -> http::Result<Response> {
    let (code, message) = if !store.takes(Use::Write) {
        ("backend_unreachable", "the back end takes no writes, so puts go to the spool")
    } else if !store.free_bytes().is_ok_and(|free| free >= HEALTHY_FREE_BYTES_MIN) {
        ("disk_full", "the data folder's disk is nearly full, or does not answer")
    } else {
        return Ok(Json(json!({"status": "ok"})).into_response());
    };
    Err(http::Error::new(StatusCode::SERVICE_UNAVAILABLE, code, message))
}

fn add_advice(request: &mut Request<'_>, next: Next<'_>) -> Response {
    const NO_SNIFFING: HeaderValue = HeaderValue::from_static("nosniff");
    let response = next.run(request).with_header(header::X_CONTENT_TYPE_OPTIONS, NO_SNIFFING);
    match response.status() {
        StatusCode::SERVICE_UNAVAILABLE => response.with_header(header::RETRY_AFTER, "1"),
        _ => response,
    }
}

impl Call {
    fn answer(mut self, request: &mut Request<'_>, handler: Handler) -> Response {
        let started = time::now();
        let response = handler(&mut self, request).map_err(Error::into_refusal).into_response();
        self.record(Reading::Reply(response.status()));
        self.record(Reading::Seconds((time::now() - started).as_secs_f64()));
        response
    }

    fn record(&self, reading: Reading) {
        self.api.meters.record(self.operation, &self.group, reading);
    }

    /// The group that the request names, if the caller may use it.
    fn group_in_path(&mut self, request: &Request<'_>, need: Need) -> Result<Group> {
        let name = request.parse_param::<String>("group")?;
        self.rights.require(need, &name)?;
        let group = self.config.group_named(&name).ok_or_else(|| {
            let message = format!("there is no group {name:?}; the config file lists the groups");
            http::Error::new(StatusCode::NOT_FOUND, "no_such_group", message)
        })?;
        self.group = name;
        Ok(group.clone())
    }

    /// The object, if the caller may have it. Its group goes by the name that its number has now, or
    /// else by the one that it had. Parks.
    fn find(&mut self, id: Id, need: Need, fetch: Fetch) -> Result<Object> {
        self.group.clear();
        if let Some(group) = self.config.group_numbered(id.group()) {
            self.group.clone_from(&group.name);
            self.rights.require(need, &self.group)?;
        }
        let object = self.api.store.find(id, fetch)?;
        if self.group.is_empty() {
            self.group.clone_from(&object.record.group);
            self.rights.require(need, &self.group)?;
        }
        Ok(object)
    }

    /// A place among `max_transfers`, which bounds the memory that slow clients hold.
    fn begin_transfer(&self, length: Option<u64>) -> Result<Option<Permit>> {
        if length.is_some_and(|length| length <= SMALL_BYTES_MAX) {
            return Ok(None);
        }
        let message = "too many large transfers are in progress; try again later";
        let busy =
            || http::Error::new(StatusCode::SERVICE_UNAVAILABLE, "too_many_transfers", message);
        Ok(Some(self.api.transfers.try_acquire().ok_or_else(busy)?))
    }
}
