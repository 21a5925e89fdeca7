//! A client's URL: one login and one vhost, on one host or on several with commas between them.

use std::fmt::Display;
use std::io;

use percent_encoding::percent_decode_str;
use url::Url;

pub(super) struct Address {
    /// A URL for each host.
    pub hosts: Vec<Url>,
    pub user: String,
    pub password: String,
    pub vhost: Option<String>,
}

/// The URL itself is not repeated, as it holds a password.
fn invalid(problem: impl Display) -> io::Error {
    let text = format!(
        "the URL has to be like http://USER:PASSWORD@HOST:PORT[,HOST:PORT...], or start with https://, tcp:// or tls://: {problem}"
    );
    io::Error::new(io::ErrorKind::InvalidInput, text)
}

impl Address {
    pub fn parse(text: &str) -> io::Result<Address> {
        let (scheme, rest) =
            text.trim().split_once("://").ok_or_else(|| invalid("it has no ://"))?;
        if rest.contains("://") {
            return Err(invalid("give several hosts in one URL, not several URLs"));
        }
        let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        // Part of the password would be taken for the host, and appear in errors.
        if path.contains('@') {
            return Err(invalid("in a password or a vhost, write / ? # @ as %2F %3F %23 %40"));
        }
        let (login, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        let parse = |host: &str| {
            let url =
                Url::parse(&format!("{scheme}://{login}{}{path}", host.trim())).map_err(invalid)?;
            match url.scheme() {
                _ if host.trim().is_empty() => Err(invalid("a host is missing")),
                "http" | "https" | "tcp" | "tls" => Ok(url),
                other => Err(invalid(format!("the scheme is {other:?}"))),
            }
        };
        let hosts = hosts.split(',').map(parse).collect::<io::Result<Vec<_>>>()?;

        let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let (user, password) = match hosts[0].username() {
            "" => ("guest".into(), "guest".into()),
            user => (decode(user), decode(hosts[0].password().unwrap_or_default())),
        };
        let vhost = hosts[0].path().strip_prefix('/').filter(|path| !path.is_empty()).map(decode);
        Ok(Address { hosts, user, password, vhost })
    }
}

#[cfg(test)]
mod tests {
    use super::Address;

    #[test]
    fn hosts_share_a_login_and_a_vhost_that_may_have_commas_too() {
        let address = Address::parse("tcp://ann:a,b@one:1, [::1]:2,three/x,y").unwrap();
        let hosts: Vec<_> =
            address.hosts.iter().map(|url| (url.host_str().unwrap(), url.port())).collect();
        assert_eq!(hosts, [("one", Some(1)), ("[::1]", Some(2)), ("three", None)]);
        assert_eq!((&*address.password, address.vhost.as_deref()), ("a,b", Some("x,y")));

        for wrong in ["http://a,", "http://a,http://b", "ftp://a", "a:1", "http://ann:se/cret@a"] {
            let error = Address::parse(wrong).err().expect(wrong).to_string();
            assert!(!error.contains("cret"), "{error}");
        }
    }
}
