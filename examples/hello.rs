//! The smallest HTTP service, and the one that the benchmarks measure.
//!
//! ```text
//! cargo run --release --example hello -- 127.0.0.1:8080
//! curl 127.0.0.1:8080/json      # {"message":"Hello, World!"}
//! curl 127.0.0.1:8080/json --http2-prior-knowledge
//! ```

use plainsail::http::{Json, Router};
use plainsail::server::Server;
use serde::Serialize;

#[derive(Serialize)]
struct Greeting {
    message: &'static str,
}

fn main() -> std::io::Result<()> {
    let _log = plainsail::logging::init()?;
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:8080".into());
    let router = Router::new()
        .get("/plaintext", |_| "Hello, World!")
        .get("/json", |_| Json(Greeting { message: "Hello, World!" }))
        .post("/echo", |request| request.bytes());
    plainsail::run(|| {
        let mut server = Server::default();
        server.http(address, router)?;
        server.run()
    })
}
