//! What the broker tells about itself, as plain data. A report changes nothing that a client can see,
//! and has only what its user may look at.
//!
//! A long listing takes several calls, so that it holds up nobody: one for the keys, and then one for
//! each slice of them. A key whose thing has gone meanwhile gives no row.

mod clients;
mod definitions;
mod diagnosis;
mod inspection;
mod json_api;
mod queues;
mod routes;
mod server;
mod survey;
mod topology;

pub use clients::*;
pub use definitions::*;
pub use inspection::*;
pub use json_api::*;
pub use queues::*;
pub use server::*;
pub use survey::*;
pub use topology::*;

use super::flows::lookup;
use super::owners::Owners;
use super::port::Halt;
pub use super::queues::{MessageStats, Traffic};
use crate::access::User;
use crate::model::{InVhost, Vhost, VhostKey};

/// For a slice that is not the last, and so need not wait for the disk.
pub fn answer_at_once(owners: &mut Owners) {
    owners.env.batch.answer_after(Default::default());
}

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
