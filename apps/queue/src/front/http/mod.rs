//! All that answers over HTTP and framed TCP: two APIs and the console, behind one guard.

mod caller;
mod console;
mod guard;
mod management;
mod v1;

use std::sync::Arc;

use plainsail::http::Router;

pub(crate) use caller::{Api, Listener};

pub(crate) fn router(api: &Arc<Api>) -> Router {
    let routes = v1::router(api).merge(management::router(api)).merge(console::router());
    let api = api.clone();
    routes.wrap(guard::refuse_other_origins).wrap(management::reword_refusals).wrap(
        move |request, next| match request.path() {
            path if path == v1::OPENAPI_PATH || console::has(path) => next.run(request),
            _ => guard::log_in(&api.logins, request, next),
        },
    )
}
