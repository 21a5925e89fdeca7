//! Servers, HTTP, controllers and clients, over loopback sockets and in the simulator.

mod bodies;
mod content;
mod context;
mod controllers;
mod errors;
mod framing;
mod generic_pool;
mod groups;
mod grpc;
mod hints;
mod http2;
mod http2_client;
mod http_client;
mod jobs;
mod json;
mod layers;
mod locality;
mod pool;
mod proxies;
mod routes;
mod server;
mod sockets;
mod tls;
mod websockets;
mod wire;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use plainsail::http::{Json, Request, Router};
use plainsail::server::{Limits, Server, Stopper};
use plainsail::{JoinHandle, Runtime, sim, time};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const SECOND: Duration = Duration::from_secs(1);
const MOMENT: Duration = Duration::from_millis(10);
const HANG_LIMIT: Duration = Duration::from_secs(90);
const ANY_PORT: &str = "127.0.0.1:0";

fn on_loopback(test: fn() -> Result) {
    let runtime = Runtime::builder().threads(2).build().unwrap();
    runtime.run(move || time::timeout(HANG_LIMIT, test)).unwrap();
}

fn simulated(test: fn() -> Result) {
    sim::check(0..5, test);
}

fn everywhere(test: fn() -> Result) {
    simulated(test);
    on_loopback(test);
}

/// A server with one router on both transports. Dropping it stops it.
struct Site {
    http: SocketAddr,
    framed: SocketAddr,
    running: Running,
}

impl Site {
    fn start(router: Router) -> Result<Site> {
        Site::limited(router, Limits::default())
    }

    fn limited(router: Router, limits: Limits) -> Result<Site> {
        let mut server = Server::new(limits);
        let (http, framed) = (server.http(ANY_PORT, &router)?, server.framed(ANY_PORT, &router)?);
        Ok(Site { http, framed, running: Running::start(server)? })
    }

    fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.http)
    }

    fn stats(&self) -> plainsail::server::Stats {
        self.running.stopper.stats()
    }
}

struct Running {
    stopper: Stopper,
    served: JoinHandle<io::Result<()>>,
}

impl Running {
    fn start(server: Server) -> Result<Running> {
        Ok(Running { stopper: server.stopper(), served: plainsail::spawn(|| server.serve())? })
    }

    fn stop(&self) -> Result {
        self.stopper.stop();
        Ok(self.served.wait()?)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stopper.stop();
    }
}

/// The routes that most tests use.
fn routes() -> Router {
    Router::new()
        .get("/", |_| "home")
        .post("/echo", |request| request.bytes())
        .post("/ignore", |_| "ignored")
        .get("/target/{*rest}", |request| request.target().to_owned())
        .get("/json", |_| Json([1, 2]))
        .controller("/double", |number: i64| number * 2)
        .controller("/sleep", |seconds: u32| time::sleep(seconds * SECOND).map(|()| seconds))
        .controller("/time-left", |_: &Request<'_>, (): ()| {
            time::deadline().map(|deadline| (deadline - time::now()).as_secs_f64().round() as u64)
        })
}

/// Calls `router` in process.
fn ask(router: &Router, method: &str, target: &str, headers: &[(&str, &str)]) -> wire::Reply {
    let request = plainsail::http::types::Request::builder().method(method).uri(target);
    let request =
        headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
    let (parts, body) = router.call(request.body("").unwrap()).unwrap().into_parts();
    let lines =
        parts.headers.iter().map(|(name, value)| format!("{name}: {}\n", value.to_str().unwrap()));
    wire::Reply {
        status: parts.status.as_u16(),
        head: lines.collect(),
        body: String::from_utf8(body).unwrap(),
    }
}

fn wait_until(condition: impl Fn() -> bool) -> Result {
    while !condition() {
        time::sleep(MOMENT)?;
    }
    Ok(())
}

/// For the simulator, where time is exact.
fn seconds_since(start: Instant) -> u64 {
    (time::now() - start).as_secs_f64().round() as u64
}

fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|index| b'a' + (index % 23) as u8).collect()
}

#[derive(Clone, Default)]
struct Counter(Arc<AtomicUsize>);

impl Counter {
    fn get(&self) -> usize {
        self.0.load(Ordering::SeqCst)
    }

    /// Returns the new count.
    fn add(&self) -> usize {
        self.0.fetch_add(1, Ordering::SeqCst) + 1
    }
}
