//! The calls behind the management API. What they return has RabbitMQ's field names.

mod accounts;
mod clients;
mod import;
mod inspection;
mod settings;
mod topology;
mod traffic;

pub(crate) use accounts::{InVhost, Permission, VhostDetails};
pub(crate) use clients::{ChannelInfo, ConnectionInfo};
pub(crate) use import::{Definitions, Findings, ImportMode, Stop, TopicLimit};
pub(crate) use inspection::{Browsing, Redriving, Seen};
pub(super) use settings::Configured;
pub(crate) use topology::{BindingInfo, Depths};
pub(crate) use traffic::Traffic;
pub(super) use traffic::{Rates, SyncWaits};

use super::{Broker, Refusal};
use crate::access::Tag;

/// Tools group things by node, and there is only this one.
pub(crate) const NODE: &str = "plainsail@localhost";

impl Broker {
    /// One vhost or all, as far as the caller may look into them, by name.
    fn visible_vhosts(&self, only: Option<&str>) -> Result<Vec<usize>, Refusal> {
        let sees_all = self.calls.user.has(Tag::Monitoring);
        let find =
            |name: &str| if sees_all { self.vhost_named(name) } else { self.open_vhost(name) };
        match only {
            Some(name) => Ok(vec![find(name)?]),
            None => Ok(self.vhosts_by_name.keys().filter_map(|name| find(name).ok()).collect()),
        }
    }

    /// One whose policies the caller may change.
    fn governed_vhost(&self, name: &str) -> Result<usize, Refusal> {
        match self.calls.user.has(Tag::Administrator) {
            true => self.vhost_named(name),
            false => self.open_vhost(name),
        }
    }
}
