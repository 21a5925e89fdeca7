//! What a router applies to all of its routes: middleware, state, limits and answers to errors.

use std::any::Any;
use std::error::Error as StdError;
use std::sync::Arc;
use std::time::Duration;

use super::layers::RouteMetrics;
use super::{IntoResponse, Next, Request, Response, Router};

type Middleware = Arc<dyn Fn(&mut Request<'_>, Next<'_>) -> Response + Send + Sync>;
type ErrorMap = Arc<dyn Fn(&(dyn StdError + 'static)) -> Option<Response> + Send + Sync>;

/// Where a layer goes, from the outside in, so that the order of calls cannot hide a refusal from the
/// log or put a login in front of a preflight.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    AccessLog,
    Metrics,
    Cors,
    #[cfg(feature = "compression")]
    Compression,
    /// It may be slow or have effects, so it is skipped for a request that is shed.
    Custom,
}

#[derive(Clone)]
pub(super) struct Layer {
    pub rank: Rank,
    pub run: Middleware,
}

/// Keeps `layers` in the order of their ranks. One of the framework's own replaces an earlier one.
fn add_layer(layers: &mut Vec<Layer>, new: Layer) {
    layers.retain(|layer| layer.rank != new.rank || new.rank == Rank::Custom);
    layers.insert(layers.partition_point(|layer| layer.rank <= new.rank), new);
}

/// In each list the outermost comes first.
#[derive(Clone, Default)]
pub(crate) struct Group {
    pub(super) layers: Vec<Layer>,
    pub states: Vec<Arc<dyn Any + Send + Sync>>,
    pub error_maps: Vec<ErrorMap>,
    pub max_body_bytes: Option<u64>,
    pub deadline: Option<Duration>,
    /// Those of its layer of that rank.
    pub(super) metrics: Option<Arc<RouteMetrics>>,
}

impl Group {
    /// What applies to a route of `inner` once that is within this group.
    pub fn around(&self, inner: &Group) -> Group {
        let mut layers = self.layers.clone();
        inner.layers.iter().for_each(|layer| add_layer(&mut layers, layer.clone()));
        Group {
            layers,
            states: [&self.states[..], &inner.states].concat(),
            error_maps: [&self.error_maps[..], &inner.error_maps].concat(),
            max_body_bytes: inner.max_body_bytes.or(self.max_body_bytes),
            deadline: inner.deadline.or(self.deadline),
            metrics: inner.metrics.clone().or(self.metrics.clone()),
        }
    }
}

/// These apply to all of a router's routes, whether those are added before or after. When the router is
/// [nested](Router::nest) in another, they stay with its own routes, and the innermost setting wins.
impl Router {
    /// Puts `middleware` around every request, framed calls included. The first one added is the
    /// outermost. That of the outermost router also sees requests that match no route.
    ///
    /// It sees the 500 of a panic and the refusal of a body as ordinary responses. It does not run for
    /// a request that is shed during overload.
    pub fn wrap<R: IntoResponse>(
        self,
        middleware: impl Fn(&mut Request<'_>, Next<'_>) -> R + Send + Sync + 'static,
    ) -> Router {
        self.layer(Rank::Custom, move |request, next| middleware(request, next).into_response())
    }

    pub(super) fn layer(
        mut self,
        rank: Rank,
        run: impl Fn(&mut Request<'_>, Next<'_>) -> Response + Send + Sync + 'static,
    ) -> Router {
        add_layer(&mut self.group.layers, Layer { rank, run: Arc::new(run) });
        self
    }

    /// Shares `value` with handlers and middleware, which get it from [`Request::state`] by its type.
    pub fn state(mut self, value: impl Any + Send + Sync) -> Router {
        self.group.states.push(Arc::new(value));
        self
    }

    /// Replaces [`Limits::max_body_bytes`](crate::server::Limits::max_body_bytes), upwards or
    /// downwards. A framed call, which is read whole before it is routed, cannot pass the server's.
    pub fn max_body_bytes(mut self, bytes: u64) -> Router {
        self.group.max_body_bytes = Some(bytes);
        self
    }

    /// Gives middleware and the handler this long, or less if the caller's `timeout-ms` says so. It
    /// covers the children of a scope, but not what [`spawn`](crate::spawn) starts, a streamed body or an
    /// upgraded connection.
    pub fn deadline(mut self, limit: Duration) -> Router {
        self.group.deadline = Some(limit);
        self
    }

    /// Answers with `answer` where `?` has met an `E`, or an error that an `E` caused. It may be
    /// another crate's type. `None` leaves the usual 500.
    ///
    /// ```
    /// use plainsail::http::{Error, Result, Router};
    /// use std::num::ParseIntError;
    ///
    /// let router = Router::new()
    ///     .post("/half", |request| -> Result<String> {
    ///         Ok((request.text()?.parse::<i32>()? / 2).to_string())
    ///     })
    ///     .map_error(|error: &ParseIntError| Some(Error::bad_request(error.to_string())));
    /// ```
    pub fn map_error<E: StdError + 'static, R: IntoResponse>(
        mut self,
        answer: impl Fn(&E) -> Option<R> + Send + Sync + 'static,
    ) -> Router {
        let map = move |error: &(dyn StdError + 'static)| {
            answer(error.downcast_ref()?).map(R::into_response)
        };
        self.group.error_maps.push(Arc::new(map));
        self
    }
}
