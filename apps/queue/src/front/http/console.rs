//! The web console's files, which are compiled in. They hold nothing secret, and need no login.

use plainsail::http::{IntoResponse, Response, Router, header};

const PREFIX: &str = "/console/";
/// Only our own scripts run, they reach only this server, and no string can become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; base-uri 'none'; form-action 'none'; \
                      frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! embed {
    ($($name:literal,)*) => {
        [$(($name, include_str!(concat!("../../../console/assets/", $name))),)*]
    };
}

const PAGE: &str = include_str!("../../../console/assets/index.html");
const FILES: &[(&str, &str)] = &embed![
    "actions.js",
    "api.js",
    "chart.js",
    "dom.js",
    "format.js",
    "frame.js",
    "icon.svg",
    "live.js",
    "main.js",
    "message.js",
    "pages/bindings.js",
    "pages/cluster.js",
    "pages/connections.js",
    "pages/coroutines.js",
    "pages/definitions.js",
    "pages/exchanges.js",
    "pages/messages.js",
    "pages/overview.js",
    "pages/policies.js",
    "pages/preview.js",
    "pages/queue.js",
    "pages/queues.js",
    "pages/routing.js",
    "pages/transaction.js",
    "pages/transactions.js",
    "pages/users.js",
    "picture.js",
    "round.js",
    "session.js",
    "style.css",
    "tables.js",
    "widgets.js",
];

pub(super) fn has(path: &str) -> bool {
    path == "/" || path.starts_with(PREFIX)
}

pub(super) fn router() -> Router {
    FILES.iter().fold(
        Router::new().get("/", |_| respond("index.html", PAGE)),
        |router, &(name, text)| {
            router.get(&format!("{PREFIX}{name}"), move |_| respond(name, text))
        },
    )
}

fn respond(name: &str, text: &'static str) -> Response {
    let kind = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    text.into_response()
        .with_header(header::CONTENT_TYPE, kind)
        .with_header(header::CONTENT_SECURITY_POLICY, POLICY)
        .with_header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
        .with_header(header::CACHE_CONTROL, "no-cache")
}
