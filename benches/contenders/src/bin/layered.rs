//! `layered ADDRESS LOG_FOLDER`: `hello`'s routes with the access log, route metrics and CORS.

use std::{env, io};

use plainsail::http::{Cors, Json, Router};
use plainsail::{logging, metrics::Registry, server::Server};

#[derive(serde::Serialize)]
struct Greeting {
    message: &'static str,
}

fn main() -> io::Result<()> {
    let Ok([_, address, log_folder]) = <[String; 3]>::try_from(Vec::from_iter(env::args())) else {
        return Err(io::Error::other("usage: layered ADDRESS LOG_FOLDER"));
    };
    let _log = logging::Builder::new().folder(log_folder).init()?;
    let router = Router::new()
        .get("/plaintext", |_| "Hello, World!")
        .get("/json", |_| Json(Greeting { message: "Hello, World!" }))
        .access_log()
        .route_metrics(&Registry::new())
        .cors(Cors::any_origin());
    plainsail::run(|| {
        let mut server = Server::default();
        println!("listening on {}", server.http(address, router)?);
        server.run()
    })
}
