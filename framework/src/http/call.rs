//! Calling a router without a socket.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use super::response::Body;
use super::{Head, Method, Request, Router, Whole, types};
use crate::server::Limits;

impl Router {
    /// Answers `request` in this process, through the middleware, as for a test. The peer is
    /// `127.0.0.1:0`, or a `SocketAddr` among the request's extensions, all of which the handler sees.
    /// A streamed body is collected, and an upgrade goes no further than its 101. Parks if the handler
    /// does, and needs a runtime only if the handler does.
    ///
    /// ```
    /// use plainsail::http::{Router, types::Request};
    ///
    /// let router = Router::new().post("/echo", |request| request.text());
    /// let response = router.call(Request::post("/echo").body("ahoy")?)?;
    /// assert_eq!((response.status().as_u16(), &response.body()[..]), (200, &b"ahoy"[..]));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn call(
        &self,
        request: types::Request<impl AsRef<[u8]>>,
    ) -> io::Result<types::Response<Vec<u8>>> {
        let (parts, bytes) = request.into_parts();
        let mut head = Head::default();
        head.method = parts.method;
        head.start(parts.uri.path_and_query().map_or("/", |path| path.as_str()));
        for (name, value) in &parts.headers {
            head.add_field(name.as_ref(), value.as_bytes());
        }
        let peer = parts.extensions.get().copied();
        let peer = peer.unwrap_or(SocketAddr::from((Ipv4Addr::LOCALHOST, 0)));
        let mut body = Whole::new(bytes.as_ref(), Limits::default().max_body_bytes, None);
        let length = Some(bytes.as_ref().len() as u64);
        let mut request = Request::new(&head, &mut body, length, Some(peer));
        request.extensions = parts.extensions;
        let trace = head.trace();
        let mut response = trace.enter(|| self.answer(&mut request, false));

        let mut answer = types::Response::new(Vec::new());
        *answer.status_mut() = response.status;
        *answer.headers_mut() = std::mem::take(response.headers_mut());
        match response.body {
            _ if head.method == Method::HEAD => {}
            Body::Bytes(bytes) => *answer.body_mut() = bytes.into_owned(),
            Body::Stream { write, .. } => trace.enter(|| write(answer.body_mut()))?,
            Body::Upgrade(_) => {}
        }
        Ok(answer)
    }
}
