//! What the broker tells about itself. A report changes nothing that a client can see, and has only
//! what its user may look at.

mod clients;
mod definitions;
mod diagnosis;
mod inspection;
mod json_api;
mod routes;
mod survey;
mod topology;

pub use clients::*;
pub use definitions::*;
pub use inspection::*;
pub use json_api::*;
pub use survey::*;
pub use topology::*;

use super::flows::lookup;
use super::owners::Owners;
use super::port::Halt;
pub use super::queues::Traffic;
use crate::access::User;
use crate::model::{InVhost, Vhost, VhostKey};

/// Tools group things by node, and there is only this one.
pub const NODE: &str = "plainsail@localhost";

fn in_vhost<T>(vhost: &Vhost, thing: T) -> InVhost<T> {
    InVhost { vhost: vhost.name.to_string(), thing }
}

/// The things of one vhost, or of all that the user sees.
fn gather<T, Things: IntoIterator<Item = T>>(
    owners: &Owners,
    user: &User,
    only: Option<&str>,
    things_of: impl Fn(VhostKey) -> Things,
) -> Result<Vec<InVhost<T>>, Halt> {
    let label = |vhost: Vhost| things_of(vhost.key).into_iter().map(move |it| in_vhost(&vhost, it));
    Ok(lookup::visible_vhosts(owners, user, only)?.into_iter().flat_map(label).collect())
}
