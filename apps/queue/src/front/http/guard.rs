//! Who may call: a user with a password or a token, and no web page but our own.

use std::net::IpAddr;
use std::sync::Arc;

use plainsail::http::{Error, IntoResponse, Next, Request, Response, Result, StatusCode, header};

use crate::access::{Attempt, Denial, Logins, Tag, User};

/// A browser names the page that makes a request, and a page cannot lie about that.
pub(super) fn refuse_other_origins(request: &mut Request<'_>, next: Next<'_>) -> Result<Response> {
    let is_ours = |origin: &str| {
        let host = origin.strip_prefix("http://").or(origin.strip_prefix("https://"));
        host.zip(request.header("host"))
            .is_some_and(|(theirs, ours)| theirs.eq_ignore_ascii_case(ours))
    };
    let is_embedded = request
        .header("sec-fetch-site")
        .is_some_and(|site| !matches!(site, "same-origin" | "none"))
        && !(request.method().is_safe() && request.header("sec-fetch-dest") == Some("document"));
    if is_embedded || request.header("origin").is_some_and(|origin| !is_ours(origin)) {
        let message = "a web page from another origin may not use this API";
        return Err(Error::new(StatusCode::FORBIDDEN, "cross_origin", message));
    }
    Ok(next.run(request))
}

/// Leaves the user in the request's extensions.
pub(super) fn log_in(logins: &Logins, request: &mut Request<'_>, next: Next<'_>) -> Response {
    if let Some(token) = request.bearer_token() {
        let Some(user) = logins.tokens.user(token, request.is_local()) else {
            let (message, peer) =
                ("the token has expired or ended; log in again", client_address(request));
            crate::access::refused!(peer:?; "a request is refused: {message}");
            let refusal = Error::new(StatusCode::UNAUTHORIZED, "unauthorized", message);
            return refusal.into_response().with_header(header::WWW_AUTHENTICATE, "Bearer");
        };
        request.extensions_mut().insert(user);
        return next.run(request);
    }
    if let Some((name, password)) = request.basic_auth() {
        let attempt = Attempt {
            name: name.as_bytes(),
            password: password.as_bytes(),
            peer: client_address(request),
            is_local: request.is_local(),
        };
        match logins.log_in(&attempt) {
            Ok(user) => {
                request.extensions_mut().insert(user);
                return next.run(request);
            }
            Err(busy @ Denial::Busy) => {
                let status = StatusCode::SERVICE_UNAVAILABLE;
                return Error::new(status, "overloaded", busy.to_string()).into_response();
            }
            Err(_) => {}
        }
    }
    let message = "give a user and a password with HTTP Basic; \
                   guest works only through a loopback address, and through no proxy";
    let response = Error::new(StatusCode::UNAUTHORIZED, "unauthorized", message).into_response();
    response.with_header(header::WWW_AUTHENTICATE, "Basic realm=\"Plainsail\", charset=\"UTF-8\"")
}

/// It has to run inside [`log_in`].
pub(super) fn require(request: &Request<'_>, tag: Tag) -> Result<()> {
    let user = request.extensions().get::<Arc<User>>().expect("the guard has logged it in");
    if user.has(tag) {
        return Ok(());
    }
    let (user, tag) = (&user.name, tag.names()[0]);
    let message = format!("this needs the tag {tag}, which user {user:?} does not have");
    Err(Error::new(StatusCode::FORBIDDEN, "forbidden", message))
}

/// A proxy on this host adds its client last. What comes before that is the client's own claim.
pub(super) fn client_address(request: &Request<'_>) -> Option<IpAddr> {
    const HEADER: &str = "x-forwarded-for";
    let peer = request.peer()?.ip().to_canonical();
    let forwarded = || {
        request.header(HEADER).filter(|_| peer.is_loopback())?;
        let headers = request.headers();
        let list = headers.get_all(HEADER).iter().next_back()?.to_str().ok()?;
        list.rsplit(',').next()?.trim().parse().ok()
    };
    forwarded().or(Some(peer))
}
