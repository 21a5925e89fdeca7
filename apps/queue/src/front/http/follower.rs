//! HTTP on a node that does not lead. It answers what is about itself, and forwards the rest.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use plainsail::http::{Error, IntoResponse, Next, Request, Response, Result, Router, StatusCode};
use plainsail::metrics::Registry;
use plainsail::net::Stream;
use plainsail::server::Connection;

use super::{Station, cluster, console, forward, guard, management};
use crate::access::{Logins, Users};
use crate::cluster::{Expiry, Node};
use crate::model::documents::{Definition, Document};

/// A client's address, and whether it uses TLS.
pub(crate) type Origin = (Option<SocketAddr>, bool);
/// Parks until the leader serves HTTP for that client.
type Dial = Box<dyn Fn(Origin) -> io::Result<(Stream, Expiry)> + Send + Sync>;

pub(crate) struct Follower {
    router: Router,
    prometheus: Router,
    relays: Arc<Relays>,
}

struct Relays {
    dial: Dial,
    /// The leader takes a connection's requests for those of one client.
    idle: Mutex<BTreeMap<Origin, (Stream, Expiry)>>,
}

impl Follower {
    pub fn new(
        node: &Arc<Node>,
        station: &Arc<Station>,
        registry: &Registry,
        password_cost: u8,
        dial: Dial,
    ) -> Follower {
        let relays = Arc::new(Relays { dial, idle: Default::default() });
        let (users, registry) = (Users::default(), registry.clone());
        let logins = Logins::new(users.clone(), password_cost);
        let metrics =
            Router::new().get("/metrics", move |_| cluster::exposition(registry.render()));
        let prometheus = prometheus_router(node.clone(), metrics.clone());
        let (router, shared) = (metrics.merge(management::station_router(station)), relays.clone());
        let own = node.clone();
        let pass_on_the_rest = move |request: &mut Request<'_>, next: Next<'_>| {
            let (path, has_leader) = (request.path(), own.has_leader());
            if !has_leader && cluster::is_health_check(path) {
                return cluster::check_failed("there is no leader");
            } else if !has_leader && console::has(path) {
                return next.run(request);
            } else if request.basic_auth().is_none() || !cluster::is_answered_here(request, &own) {
                return shared.pass_on(request).into_response();
            }
            match (load_users(&own, &users), path == cluster::STATUS) {
                (1.., _) => next.run(request),
                // There is nobody to log in as, and a new cluster most needs to be looked at.
                (0, true) if request.is_local() => cluster::describe(&own),
                (0, true) if has_leader => shared.pass_on(request).into_response(),
                (0, _) => cluster::check_failed("this node has no data yet"),
            }
        };
        let guarded = (router.merge(console::router()).max_body_bytes(u64::MAX))
            .wrap(super::keep_room_for_operators)
            .wrap(pass_on_the_rest)
            .wrap(guard::refuse_other_origins)
            .wrap(management::reword_refusals)
            .wrap(move |request, next| match console::has(request.path()) {
                true => next.run(request),
                false => guard::log_in(&logins, request, next),
            });
        Follower { router: cluster::amend(guarded, node), prometheus, relays }
    }

    /// Parks until the client is gone.
    pub fn serve_prometheus(&self, connection: &mut Connection) -> io::Result<()> {
        self.prometheus.serve(connection)
    }

    /// Parks until the client is gone.
    pub fn serve(&self, connection: &mut Connection) -> io::Result<()> {
        let served = self.router.serve(connection);
        self.relays.idle.lock().remove(&(connection.peer(), connection.is_tls()));
        served
    }
}

impl Relays {
    fn pass_on(&self, request: &mut Request<'_>) -> Result<Response> {
        let origin = (request.peer(), request.is_tls());
        let idle = self.idle.lock().remove(&origin);
        let is_usable = |(stream, expiry): &(Stream, Expiry)| {
            stream.is_quiet() && expiry.try_recv() == Err(plainsail::sync::TryRecvError::Empty)
        };
        let (leader, expiry) =
            idle.filter(is_usable).map_or_else(|| (self.dial)(origin), Ok).map_err(|_| {
                let message =
                    "the cluster has no leader, so nothing was done; /api/cluster tells more";
                Error::new(StatusCode::SERVICE_UNAVAILABLE, "no_leader", message)
            })?;
        let (response, stays_open) = forward::forward(request, &leader, &expiry)?;
        if stays_open {
            self.idle.lock().insert(origin, (leader, expiry));
        }
        Ok(response)
    }
}

/// Only the leader has figures of queues, so that a sum over all nodes counts each once.
fn prometheus_router(node: Arc<Node>, metrics: Router) -> Router {
    let none = |_: &mut Request<'_>| cluster::exposition(String::new());
    let routes = metrics.get("/metrics/per-object", none).get("/metrics/detailed", none);
    routes.wrap(move |request, next| match management::needs_no_login(request.path()) {
        true if node.has_leader() => cluster::check_passed(),
        true => cluster::check_failed("there is no leader"),
        false => cluster::add_metrics(&node, request, next),
    })
}

/// Makes `users` those of the node's catalog, and returns how many they are.
fn load_users(node: &Node, users: &Users) -> usize {
    let mut stored = BTreeMap::new();
    node.each_definition(|bytes| {
        if bytes.starts_with(b"{\"user\"")
            && let Ok(Document { definition: Definition::User(user), .. }) =
                serde_json::from_slice(bytes)
        {
            stored.insert(user.name.clone(), user);
        }
    });
    for known in users.all() {
        match stored.get(&known.name) {
            // It remembers the passwords that it has checked.
            Some(user) if user.password == known.password && user.tags == known.tags => {
                stored.remove(&known.name);
            }
            _ => users.remove(&known.name),
        }
    }
    stored.into_values().for_each(|user| users.insert(user));
    users.all().len()
}
