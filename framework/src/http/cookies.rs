//! Cookies, through the `cookie` crate.

use cookie::{Cookie, SameSite};

use super::{Error, IntoResponse, Request, Response, header};

impl Request<'_> {
    /// The value of the first cookie of this name, decoded. Never parks.
    pub fn cookie(&self, name: &str) -> Option<String> {
        // Another program's cookie that is not UTF-8 must not hide ours.
        let pairs = self.head.values("cookie").flat_map(|all| all.split(|&byte| byte == b';'));
        let mut cookies =
            pairs.filter_map(|pair| Cookie::parse_encoded(str::from_utf8(pair).ok()?).ok());
        cookies.find(|cookie| cookie.name() == name).map(|found| found.value().to_owned())
    }
}

impl Response {
    /// Sets a cookie, given as `(name, value)` or built in full. Its name and value are
    /// percent-encoded. Unless it says otherwise it gets `HttpOnly`, `SameSite=Lax` and `Path=/`; add
    /// `Secure` where the site has TLS. Never parks.
    ///
    /// ```
    /// use plainsail::http::{IntoResponse, cookie::Cookie};
    ///
    /// let response = ().into_response().with_cookie(Cookie::build(("cart", "a b")).secure(true));
    /// let expected = "cart=a%20b; HttpOnly; SameSite=Lax; Secure; Path=/";
    /// assert_eq!(response.header("set-cookie"), Some(expected));
    /// ```
    pub fn with_cookie<'a>(self, cookie: impl Into<Cookie<'a>>) -> Response {
        let mut cookie = cookie.into();
        cookie.set_http_only(cookie.http_only().unwrap_or(true));
        cookie.set_same_site(cookie.same_site().unwrap_or(SameSite::Lax));
        if cookie.path().is_none() {
            cookie.set_path("/");
        }
        if [cookie.path(), cookie.domain()].iter().flatten().any(|text| text.contains(';')) {
            return Error::internal("a cookie's path or domain has a semicolon").into_response();
        }
        self.with_header(header::SET_COOKIE, cookie.encoded().to_string())
    }
}
