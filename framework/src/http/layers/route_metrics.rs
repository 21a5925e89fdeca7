//! Counts and latencies by route.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;

use crate::http::group::Rank;
use crate::http::{Method, Request, Router, StatusCode};
use crate::metrics::{Counter, Histogram, LATENCY_BOUNDS, Registry};
use crate::time;

/// Clients choose paths and methods, and must not be able to make up labels.
const OTHER: &str = "other";
/// What the framework itself answers when it fails. A series that begins at 1 shows no increase, so
/// an alarm would miss the first of them.
const FAILURES: [StatusCode; 3] = [
    StatusCode::INTERNAL_SERVER_ERROR,
    StatusCode::SERVICE_UNAVAILABLE,
    StatusCode::GATEWAY_TIMEOUT,
];

struct Series {
    method: &'static str,
    status: StatusCode,
    requests: Counter,
    seconds: Histogram,
}

pub(in crate::http) struct RouteMetrics {
    registry: Registry,
    /// By route. The registry's own look-up formats the labels each time.
    known: RwLock<BTreeMap<String, Vec<Series>>>,
}

impl Router {
    /// Adds `plainsail_http_requests_total`, by `method`, `route` and `status`, and the histogram
    /// `plainsail_http_request_seconds`, by `method` and `route`, to `registry`. The time ends when the
    /// response is ready. Each route's counts of 500, 503 and 504 exist from when the router is given to
    /// a server. Wherever this is called, it goes outside your own middleware.
    pub fn route_metrics(mut self, registry: &Registry) -> Router {
        let metrics =
            Arc::new(RouteMetrics { registry: registry.clone(), known: RwLock::default() });
        self.group.metrics = Some(metrics.clone());
        self.layer(Rank::Metrics, move |request, next| {
            let started = time::now();
            let response = next.run(request);
            metrics.record(request, response.status(), (time::now() - started).as_secs_f64());
            response
        })
    }

    pub(crate) fn start_counting_failures(&self) {
        for (route, endpoint) in self.endpoints() {
            if let Some(metrics) = endpoint.group.metrics.as_ref().or(self.group.metrics.as_ref()) {
                metrics.start_counting_failures(route, method_label(&endpoint.method));
            }
        }
    }
}

fn method_label(method: &Method) -> &'static str {
    crate::http::STANDARD_METHODS.into_iter().find(|name| method == name).unwrap_or(OTHER)
}

impl RouteMetrics {
    fn record(&self, request: &Request<'_>, status: StatusCode, seconds: f64) {
        let (route, method) = (request.route().unwrap_or(OTHER), method_label(request.method()));
        let is_wanted = |series: &&Series| series.status == status && series.method == method;
        let count = |series: &Series| {
            series.requests.increment();
            series.seconds.observe(seconds);
        };
        if let Some(series) =
            self.known.read().get(route).and_then(|all| all.iter().find(is_wanted))
        {
            return count(series);
        }
        // Two threads may both get here. They then hold the same metrics.
        let series = self.register(route, method, status);
        count(&series);
        self.known.write().entry(route.into()).or_default().push(series);
    }

    #[cold]
    fn register(&self, route: &str, method: &'static str, status: StatusCode) -> Series {
        self.start_counting_failures(route, method);
        let requests = self.counter(route, method, status);
        let labels = [("method", method), ("route", route)];
        let (name, help) = ("plainsail_http_request_seconds", "Time until a response is ready.");
        let seconds = self.registry.histogram(name, help, &labels, LATENCY_BOUNDS);
        Series { method, status, requests, seconds }
    }

    fn start_counting_failures(&self, route: &str, method: &str) {
        for status in FAILURES {
            self.counter(route, method, status);
        }
    }

    fn counter(&self, route: &str, method: &str, status: StatusCode) -> Counter {
        let labels = [("method", method), ("route", route), ("status", status.as_str())];
        self.registry.counter("plainsail_http_requests_total", "Answers.", &labels)
    }
}
