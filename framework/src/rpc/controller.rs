//! Turning a typed function into a handler.
//!
//! The function's shape, its input and its output are checked apart, so that the compiler names the
//! one that is wrong.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::http::{Endpoint, IntoResponse, Json, Request, Response, Router};

/// A function that can be a controller: `Fn(In) -> Out`, or `Fn(&Request, In) -> Out` to see the
/// headers, the peer and the state. `In` is any `Deserialize`, and `Out` any `Serialize` or a `Result` of
/// one whose error is [`IntoResponse`]. `Shape` only tells these apart, and is inferred.
#[diagnostic::on_unimplemented(
    message = "this function's parameters do not suit a controller",
    label = "expected `fn(In) -> Out` or `fn(&Request, In) -> Out`",
    note = "a controller takes `&Request`, not `&mut Request`, and exactly one owned input; use `()` for none",
    note = "a closure has to name its parameters' types, and must not change or give away what it captures",
    note = "for a plain handler, `fn(&mut Request) -> impl IntoResponse`, use `post` in place of `controller`"
)]
pub trait Controller<Shape>: Send + Sync + 'static {
    /// What the request's JSON becomes.
    type In;
    /// What the function returns.
    type Out;

    #[doc(hidden)]
    fn call(&self, request: &Request<'_>, input: Self::In) -> Self::Out;
}

impl<F: Fn(In) -> Out + Send + Sync + 'static, In, Out> Controller<(In, Out)> for F {
    type In = In;
    type Out = Out;

    fn call(&self, _: &Request<'_>, input: In) -> Out {
        self(input)
    }
}

impl<F, In, Out> Controller<((), In, Out)> for F
where
    F: Fn(&Request<'_>, In) -> Out + Send + Sync + 'static,
{
    type In = In;
    type Out = Out;

    fn call(&self, request: &Request<'_>, input: In) -> Out {
        self(request, input)
    }
}

/// What a controller may return. `Kind` is inferred.
#[diagnostic::on_unimplemented(
    message = "a controller cannot return `{Self}`",
    label = "its output has to be `Serialize`, or a `Result` of such a type",
    note = "add `#[derive(serde::Serialize)]` to the output's type",
    note = "the error of a `Result` has to be `plainsail::http::Error`, or implement `IntoResponse`, as `plainsail::answer_error!` does for it"
)]
pub trait Output<Kind> {
    /// What a successful call's JSON is made from.
    type Value;

    #[doc(hidden)]
    fn respond(self) -> Response;
}

#[doc(hidden)]
#[derive(Debug)]
pub enum Plain {}

#[doc(hidden)]
#[derive(Debug)]
pub enum Fallible {}

#[doc(hidden)]
#[derive(Debug)]
pub enum Wrapped {}

impl<T: Serialize> Output<Plain> for T {
    type Value = T;

    fn respond(self) -> Response {
        Json(self).into_response()
    }
}

impl<T: Serialize, E: IntoResponse> Output<Fallible> for Result<T, E> {
    type Value = T;

    fn respond(self) -> Response {
        self.map(Json).into_response()
    }
}

/// For an error that is `Serialize` too, which makes a plain `Result` fit both of the above.
impl<T: Serialize, E: IntoResponse> Output<Wrapped> for Result<Json<T>, E> {
    type Value = T;

    fn respond(self) -> Response {
        self.into_response()
    }
}

pub(super) fn handler<Shape, Kind>(
    controller: impl Controller<Shape, In: DeserializeOwned, Out: Output<Kind>>,
) -> impl Fn(&mut Request<'_>) -> Response + Send + Sync + 'static
where
    Shape: 'static,
    Kind: 'static,
{
    move |request| match request.json() {
        Ok(input) => controller.call(request, input).respond(),
        Err(refusal) => refusal.into_response(),
    }
}

impl Router {
    /// Adds a [`Controller`], which answers `POST path` over HTTP and calls to `path` over framed TCP.
    /// An empty body counts as `null`, or else as `{}`.
    #[track_caller]
    pub fn controller<Shape: 'static, Kind: 'static>(
        self,
        path: &str,
        controller: impl Controller<Shape, In: DeserializeOwned, Out: Output<Kind>>,
    ) -> Router {
        self.with_endpoint(path, Endpoint::controller(handler(controller)))
    }
}
