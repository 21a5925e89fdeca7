//! What `contenders`' `layered` has: a line in a file for each request, with its id, counts and
//! latencies by route, and CORS. tower-http has no metrics, so those come from the `metrics` crate.

use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::Request;
use axum::middleware::{self, Next};
use axum::response::Response;
use metrics_exporter_prometheus::PrometheusBuilder;
use tower_http::cors::{Any, CorsLayer};
use tower_http::request_id::{MakeRequestUuid, PropagateRequestIdLayer, SetRequestIdLayer};
use tower_http::trace::{DefaultOnResponse, TraceLayer};
use tracing::Level;

const LATENCY_BOUNDS: &[f64] =
    &[0.0001, 0.00025, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0];

pub fn add(router: Router, log_folder: &str) -> Router {
    // Like ours, it writes from a thread of its own.
    let (writer, guard) =
        tracing_appender::non_blocking(tracing_appender::rolling::daily(log_folder, "log"));
    std::mem::forget(guard);
    tracing_subscriber::fmt().with_writer(writer).init();
    let recorder = PrometheusBuilder::new()
        .set_buckets(LATENCY_BOUNDS)
        .and_then(PrometheusBuilder::install_recorder);
    let recorder = recorder.expect("there is no other recorder");
    // Samples pile up until this sorts them into buckets.
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(Duration::from_secs(5));
            recorder.run_upkeep();
        }
    });

    let trace = TraceLayer::new_for_http()
        .make_span_with(|request: &Request| {
            let id = request.headers().get("x-request-id").and_then(|id| id.to_str().ok());
            tracing::info_span!("request", method = %request.method(), path = request.uri().path(), id)
        })
        .on_request(())
        .on_response(DefaultOnResponse::new().level(Level::INFO));
    router.layer((
        SetRequestIdLayer::x_request_id(MakeRequestUuid),
        trace,
        PropagateRequestIdLayer::x_request_id(),
        middleware::from_fn(measure),
        CorsLayer::new().allow_origin(Any),
    ))
}

/// The path stands for the route, as axum's `matched-path` feature would slow the plain peer too.
async fn measure(request: Request, next: Next) -> Response {
    let route = request.uri().path().to_owned();
    let (started, method) = (Instant::now(), request.method().to_string());
    let response = next.run(request).await;
    let labels =
        [("method", method), ("route", route), ("status", response.status().as_str().into())];
    metrics::counter!("http_requests_total", &labels).increment(1);
    metrics::histogram!("http_request_seconds", &labels[..2]).record(started.elapsed());
    response
}
