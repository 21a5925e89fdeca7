//! One log line for each request.

use std::io::Write;

use log::Level;

use crate::http::group::Rank;
use crate::http::{HeaderName, Next, Request, Response, Router};
use crate::time;
use crate::trace::{self, Trace};

const ID_HEADER: HeaderName = HeaderName::from_static(trace::ID_HEADER);
const TARGET: &str = "access";
/// Room for the longest address.
const ADDRESS_BYTES_MAX: usize = 48;

impl Router {
    /// Logs each request when its response is ready, at `info` with the target `access` and the fields
    /// `method`, `path`, `route`, `status`, `bytes`, `micros` and `peer`. The query is left out, as it
    /// may hold secrets. The response gets the [request's id](Trace) as `x-request-id`. Wherever this is
    /// called, it goes outside all other middleware.
    pub fn access_log(self) -> Router {
        self.layer(Rank::AccessLog, log_request)
    }
}

fn log_request(request: &mut Request<'_>, next: Next<'_>) -> Response {
    let started = time::now();
    let mut response = next.run(request);
    if log::log_enabled!(target: TARGET, Level::Info) {
        write_line(request, &response, (time::now() - started).as_micros() as u64);
    }
    if let Some(id) = Trace::current().and_then(|trace| trace.request_id().parse().ok()) {
        response.headers_mut().insert(ID_HEADER, id);
    }
    response
}

/// Apart, so that a parked handler's stack does not hold its frame.
#[inline(never)]
fn write_line(request: &Request<'_>, response: &Response, micros: u64) {
    let mut address = std::io::Cursor::new([0; ADDRESS_BYTES_MAX]);
    let peer = request.peer().and_then(|peer| {
        write!(address, "{}", peer.ip().to_canonical()).ok()?;
        str::from_utf8(&address.get_ref()[..address.position() as usize]).ok()
    });
    log::info!(
        target: TARGET,
        method = request.method().as_str(),
        path = request.path(),
        route = request.route(),
        status = response.status().as_u16(),
        bytes = if request.method() == "HEAD" { Some(0) } else { response.length() },
        micros,
        peer;
        "request"
    );
}
