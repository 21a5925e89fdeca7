//! Middleware that is ready to use. Each is added by a method of `Router`.

mod access_log;
#[cfg(feature = "compression")]
mod compression;
mod cors;
mod rate_limit;
mod route_metrics;

pub use cors::Cors;
pub(super) use route_metrics::RouteMetrics;
