//! Who may call: the bearer of an access key or, if there are none, programs on this machine.

use plainsail::http::{Error, Request, Result, StatusCode};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::config::{ALL_GROUPS, AccessKey, Config};

/// What a caller may do. `None` is everything.
pub struct Rights(Option<AccessKey>);

#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Read,
    Write,
}

impl Rights {
    /// A server that `needs_key` lets nobody in without one, even if none is left.
    pub fn of(request: &Request<'_>, config: &Config, needs_key: bool) -> Result<Rights> {
        if comes_from_another_origin(request) {
            return Err(forbidden("cross_origin", "a web page may not use this API"));
        }
        if !needs_key {
            let message = "without access_keys in its config file, this server answers only \
                           loopback clients that call it localhost or by its address, and no proxy";
            return request
                .is_local()
                .then_some(Rights(None))
                .ok_or_else(|| forbidden("loopback_only", message));
        }
        // Digests have one length, so comparing them tells nothing about a key's.
        let offered = offered_key(request).map(Sha256::digest);
        let is_offered = |known: &&AccessKey| {
            offered.is_some_and(|offered| offered.ct_eq(&Sha256::digest(&known.key)).into())
        };
        let key = config.access_keys.iter().find(is_offered).ok_or_else(|| {
            let message = "give a valid access key, as a bearer token or as HTTP Basic's password";
            Error::new(StatusCode::UNAUTHORIZED, "unauthorized", message)
        })?;
        Ok(Rights(Some(key.clone())))
    }

    pub fn require(&self, need: Need, group: &str) -> Result<()> {
        let Some(key) = &self.0 else { return Ok(()) };
        if !key.groups.iter().any(|name| name == group || name == ALL_GROUPS) {
            return Err(forbidden("forbidden", format!("this access key's groups lack {group:?}")));
        }
        if need == Need::Write && key.read_only {
            return Err(forbidden("forbidden", "this access key is read-only"));
        }
        Ok(())
    }
}

fn forbidden(code: &'static str, message: impl Into<String>) -> Error {
    Error::new(StatusCode::FORBIDDEN, code, message)
}

fn offered_key(request: &Request<'_>) -> Option<String> {
    request
        .bearer_token()
        .map(str::to_owned)
        .or_else(|| request.basic_auth().map(|(_, password)| password))
}

/// This server has no pages, so any page is another origin's. An address that was typed in is fine.
fn comes_from_another_origin(request: &Request<'_>) -> bool {
    request.header("origin").is_some()
        || request.header("sec-fetch-site").is_some_and(|site| site != "none")
}
