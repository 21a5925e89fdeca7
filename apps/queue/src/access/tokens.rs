//! Login tokens, which stand in for a password for some hours. They are kept in memory only.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use plainsail::time;
use sha2::{Digest, Sha256};

use super::{GUEST, PasswordHash, User, Users};
use crate::model::generate_name;

/// One more ends the user's token that would expire first.
const TOKENS_PER_USER_MAX: usize = 100;

pub(crate) struct Tokens {
    users: Users,
    /// By the token's digest, so that the time a search takes tells nothing about a token.
    issued: Mutex<BTreeMap<[u8; 32], Issued>>,
}

struct Issued {
    user: String,
    /// The token ends when this changes.
    password: PasswordHash,
    expiry: Instant,
}

fn digest(token: &str) -> [u8; 32] {
    Sha256::digest(token).into()
}

impl Tokens {
    pub const LIFETIME_MAX: Duration = Duration::from_secs(8 * 3600);

    pub fn new(users: Users) -> Tokens {
        Tokens { users, issued: Mutex::default() }
    }

    pub fn issue(&self, user: &User, lifetime: Duration) -> String {
        let (token, now, mut issued) = (generate_name(""), time::now(), self.issued.lock());
        issued.retain(|_, it| it.expiry > now);
        let own = || issued.iter().filter(|(_, it)| it.user == user.name);
        if own().count() >= TOKENS_PER_USER_MAX
            && let Some((&first, _)) = own().min_by_key(|(_, it)| it.expiry)
        {
            issued.remove(&first);
        }
        let (user, password) = (user.name.clone(), user.password.clone());
        issued.insert(digest(&token), Issued { user, password, expiry: now + lifetime });
        token
    }

    /// The user as it is now. `is_local` says that the client is known to be on this machine.
    pub fn user(&self, token: &str, is_local: bool) -> Option<Arc<User>> {
        let issued = self.issued.lock();
        let found = issued.get(&digest(token)).filter(|it| it.expiry > time::now())?;
        let user = self.users.get(&found.user)?;
        (user.password == found.password && (is_local || user.name != GUEST)).then_some(user)
    }

    pub fn revoke(&self, token: &str) {
        self.issued.lock().remove(&digest(token));
    }
}
