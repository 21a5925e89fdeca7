//! `http2-hyper ADDRESS THREADS`: the `/json` of the `hello` example on hyper, with no router.

use std::io;

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde::Serialize;

#[derive(Serialize)]
struct Greeting {
    message: &'static str,
}

async fn greet(_: Request<Incoming>) -> io::Result<Response<Full<Bytes>>> {
    let json = serde_json::to_vec(&Greeting { message: "Hello, World!" })?;
    let mut response = Response::new(Full::from(json));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    Ok(response)
}

fn main() -> io::Result<()> {
    plainsail_peers::serve_on_tokio(async |listener, _| {
        let settings = http2::Builder::new(TokioExecutor::new());
        loop {
            let (stream, _) = listener.accept().await?;
            stream.set_nodelay(true)?;
            tokio::spawn(settings.serve_connection(TokioIo::new(stream), service_fn(greet)));
        }
    })
}
