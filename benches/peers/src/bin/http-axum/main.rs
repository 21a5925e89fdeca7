//! `http-axum ADDRESS THREADS [LOG_FOLDER]`: the `hello` example and the order controller on axum. With
//! a folder, it has middleware.
//!
//! It drives hyper itself, because `axum::serve` cannot send pipelined responses together.

#[path = "../../../../src/http/document.rs"]
mod document;
mod layers;

use std::io;

use axum::routing::{get, post};
use axum::{Json, Router};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use serde::Serialize;
use tokio::net::TcpListener;

#[derive(Serialize)]
struct Greeting {
    message: &'static str,
}

fn main() -> io::Result<()> {
    plainsail_peers::serve_on_tokio(async |listener, more| serve(listener, more.first()).await)
}

async fn serve(listener: TcpListener, log_folder: Option<&String>) -> io::Result<()> {
    let mut router = Router::new()
        .route("/plaintext", get(async || "Hello, World!"))
        .route("/json", get(async || Json(Greeting { message: "Hello, World!" })))
        .route("/order", post(async |Json(order)| Json(document::add_up(order))));
    if let Some(folder) = log_folder {
        router = layers::add(router, folder);
    }
    // This turns the handlers into routes once, instead of for each request.
    let router: Router = router.with_state(());
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let (stream, service) = (TokioIo::new(stream), TowerToHyperService::new(router.clone()));
        tokio::spawn(http1::Builder::new().pipeline_flush(true).serve_connection(stream, service));
    }
}
