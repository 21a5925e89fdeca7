//! The table of routes.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::group::Group;
use super::{IntoResponse, Method, Request, Response};

type Handler = Arc<dyn Fn(&mut Request<'_>) -> Response + Send + Sync>;

/// Handlers by method and path. In a path, `{name}` matches one segment and `{*name}` the rest. Adding
/// routes or middleware never parks.
///
/// A handler runs on its connection's coroutine, and may park. If it panics the client gets a 500.
/// A `GET` handler also answers `HEAD`. Responses to pipelined requests go out together, so one that
/// parks holds back those before it.
#[derive(Clone, Default)]
pub struct Router {
    pub(super) matcher: matchit::Router<usize>,
    pub(super) routes: Vec<Route>,
    route_numbers: BTreeMap<String, usize>,
    pub(super) group: Group,
}

#[derive(Clone)]
pub(super) struct Route {
    pub path: String,
    pub endpoints: Vec<Endpoint>,
}

/// One method of a route.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub method: Method,
    pub handler: Handler,
    /// From the routers that it was in before this one.
    pub group: Group,
    /// Framed calls reach these only.
    pub is_controller: bool,
    #[cfg(feature = "openapi")]
    pub description: Option<crate::rpc::openapi::Description>,
    #[cfg(feature = "grpc")]
    pub service: Option<crate::grpc::Description>,
}

impl Endpoint {
    pub fn new<R: IntoResponse>(
        method: Method,
        handler: impl Fn(&mut Request<'_>) -> R + Send + Sync + 'static,
    ) -> Endpoint {
        let handler: Handler = Arc::new(move |request| handler(request).into_response());
        Endpoint {
            method,
            handler,
            group: Group::default(),
            is_controller: false,
            #[cfg(feature = "openapi")]
            description: None,
            #[cfg(feature = "grpc")]
            service: None,
        }
    }

    pub fn controller(
        handler: impl Fn(&mut Request<'_>) -> Response + Send + Sync + 'static,
    ) -> Endpoint {
        Endpoint { is_controller: true, ..Endpoint::new(Method::POST, handler) }
    }
}

impl Route {
    #[inline]
    pub fn find(&self, method: &Method) -> Option<&Endpoint> {
        let find = |wanted: &Method| self.endpoints.iter().find(|known| known.method == wanted);
        find(method).or_else(|| find(&Method::GET).filter(|_| method == Method::HEAD))
    }

    /// As `Allow` lists them.
    pub fn allowed_methods(&self) -> String {
        let mut names: Vec<_> = self.endpoints.iter().map(|known| known.method.as_str()).collect();
        if let Some(place) = names.iter().position(|name| *name == "GET")
            && !names.contains(&"HEAD")
        {
            names.insert(place + 1, "HEAD");
        }
        names.join(", ")
    }
}

macro_rules! shorthands {
    ($($name:ident $method:ident,)*) => {$(
        #[doc = concat!("[`route`](Self::route) for `", stringify!($method), "`.")]
        #[track_caller]
        pub fn $name<R: IntoResponse>(
            self,
            path: &str,
            handler: impl Fn(&mut Request<'_>) -> R + Send + Sync + 'static,
        ) -> Router {
            self.route(Method::$method, path, handler)
        }
    )*};
}

impl Router {
    /// With no routes.
    pub fn new() -> Router {
        Router::default()
    }

    /// Adds a handler.
    ///
    /// # Panics
    /// If `path` is malformed, or conflicts with an earlier route.
    #[track_caller]
    pub fn route<R: IntoResponse>(
        self,
        method: Method,
        path: &str,
        handler: impl Fn(&mut Request<'_>) -> R + Send + Sync + 'static,
    ) -> Router {
        self.with_endpoint(path, Endpoint::new(method, handler))
    }

    shorthands! { get GET, post POST, put PUT, patch PATCH, delete DELETE, }

    /// Adds the routes of `other`. Its middleware, state and limits go on applying to them alone,
    /// within this router's.
    ///
    /// # Panics
    /// If two routes conflict.
    #[track_caller]
    pub fn merge(self, other: Router) -> Router {
        self.nest("", other)
    }

    /// Like [`merge`](Self::merge), with `prefix` before each of the other's paths. The prefix may have
    /// parameters. The other's `/` answers at the prefix, with or without a slash after it.
    #[track_caller]
    pub fn nest(mut self, prefix: &str, other: Router) -> Router {
        let prefix = prefix.trim_end_matches('/');
        for route in other.routes {
            for endpoint in route.endpoints {
                let endpoint = Endpoint { group: other.group.around(&endpoint.group), ..endpoint };
                if route.path == "/" && !prefix.is_empty() {
                    self = self.with_endpoint(prefix, endpoint.clone());
                }
                self = self.with_endpoint(&format!("{prefix}{}", route.path), endpoint);
            }
        }
        self
    }

    #[track_caller]
    pub(crate) fn with_endpoint(mut self, path: &str, endpoint: Endpoint) -> Router {
        assert!(path.starts_with('/'), "the route {path:?} has to start with /");
        let number = *self.route_numbers.entry(path.into()).or_insert(self.routes.len());
        if number == self.routes.len() {
            if let Err(error) = self.matcher.insert(path, number) {
                panic!("cannot add the route {path:?}: {error}");
            }
            self.routes.push(Route { path: path.into(), endpoints: Vec::new() });
        }
        let (endpoints, method) = (&mut self.routes[number].endpoints, &endpoint.method);
        assert!(
            endpoints.iter().all(|known| known.method != method),
            "{method} {path} has a handler already"
        );
        endpoints.push(endpoint);
        self
    }

    #[cfg(feature = "grpc")]
    pub(crate) fn has_route(&self, method: &Method, path: &str) -> bool {
        self.matcher.at(path).is_ok_and(|found| self.routes[*found.value].find(method).is_some())
    }

    /// Each with its path.
    pub(crate) fn endpoints(&self) -> impl Iterator<Item = (&str, &Endpoint)> {
        self.routes.iter().flat_map(|route| route.endpoints.iter().map(|each| (&*route.path, each)))
    }
}

impl From<&Router> for Router {
    fn from(router: &Router) -> Router {
        router.clone()
    }
}

impl fmt::Debug for Router {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_set().entries(self.route_numbers.keys()).finish()
    }
}
