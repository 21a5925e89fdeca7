//! Totals for each virtual host, and for the whole server.

use slotmap::SecondaryMap;

use super::clients::open_channels;
use super::{Depths, MessageStats};
use crate::access::{Limit, User};
pub use crate::broker::accounts::Churn;
pub use crate::broker::clients::Totals;
use crate::broker::env::SyncWaits;
use crate::broker::flows::lookup;
use crate::broker::owners::Owners;
use crate::broker::port::Halt;
use crate::model::{Vhost, VhostDetails};

pub struct VhostInfo {
    pub name: String,
    pub details: VhostDetails,
    pub depths: Depths,
    pub stats: MessageStats,
}

/// The counts cover what the user sees.
#[derive(Default)]
pub struct Overview {
    pub depths: Depths,
    pub stats: MessageStats,
    pub connections: usize,
    pub blocked_connections: usize,
    pub channels: usize,
    pub consumers: usize,
    pub queues: u64,
    pub exchanges: usize,
}

/// The state of the server itself, which takes no work to find.
pub struct Vitals {
    /// Less the reserve.
    pub disk_free_bytes: u64,
    pub is_disk_full: bool,
    /// What is left of the memory for messages on their way in.
    pub inbound_free_bytes: u64,
    /// Connections have been told that they are blocked for want of that.
    pub is_memory_short: bool,
    pub totals: Totals,
    pub sync_waits: SyncWaits,
    pub connections: Churn,
    pub channels: Churn,
    pub queues: Churn,
    pub queue_declarations: u64,
}

/// Over the queues of one vhost.
#[derive(Default)]
struct Sums {
    depths: Depths,
    stats: MessageStats,
    consumers: usize,
}

/// Of each of these vhosts. It takes one turn, as counters that were read over several could go back.
fn sums_of(Owners { queues, clients, env, .. }: &mut Owners, vhosts: &[Vhost]) -> Vec<Sums> {
    let mut all: SecondaryMap<_, _> = vhosts.iter().map(|it| (it.key, Sums::default())).collect();
    queues.each_with_stats(&env.timers, |key, queue, stats| {
        if let Some(sums) = all.get_mut(queue.vhost.key) {
            sums.depths += &Depths::of(queue);
            sums.stats += &stats;
            sums.consumers += clients.consumer_count(key);
        }
    });
    let complete = |vhost: &Vhost| {
        let sums = std::mem::take(&mut all[vhost.key]);
        Sums { stats: queues.stats_of_vhost(vhost.key, sums.stats, &env.timers), ..sums }
    };
    vhosts.iter().map(complete).collect()
}

pub fn vhost_infos(
    owners: &mut Owners,
    user: &User,
    only: Option<&str>,
) -> Result<Vec<VhostInfo>, Halt> {
    let vhosts = lookup::visible_vhosts(owners, user, only)?;
    let sums = sums_of(owners, &vhosts);
    let describe = |(Vhost { key, name }, Sums { depths, stats, .. })| VhostInfo {
        name: name.to_string(),
        details: owners.topology.details(key).clone(),
        depths,
        stats,
    };
    Ok(vhosts.into_iter().zip(sums).map(describe).collect())
}

pub fn overview(owners: &mut Owners, user: &User) -> Result<Overview, Halt> {
    let mut overview = Overview::default();
    let vhosts = lookup::visible_vhosts(owners, user, None)?;
    for (&Vhost { key, .. }, Sums { depths, stats, consumers }) in
        vhosts.iter().zip(sums_of(owners, &vhosts))
    {
        overview.depths += &depths;
        overview.stats += &stats;
        overview.exchanges += 1 + owners.topology.exchange_keys(key).len();
        overview.queues += owners.accounts.usage.of_vhost(key, Limit::Queues);
        overview.consumers += consumers;
    }
    for key in lookup::visible_connections(owners, user, None)? {
        overview.connections += 1;
        overview.channels += open_channels(&owners.clients, key).count();
        overview.blocked_connections += usize::from(owners.clients[key].is_blocked());
    }
    Ok(overview)
}

pub fn vitals(Owners { accounts, clients, env, inbound, .. }: &Owners) -> Vitals {
    Vitals {
        disk_free_bytes: env.batch.usable_bytes(),
        is_disk_full: env.batch.is_disk_full(),
        inbound_free_bytes: inbound.bytes_max().saturating_sub(inbound.bytes()) as u64,
        is_memory_short: clients.is_memory_alarm_on(),
        totals: *clients.totals(),
        sync_waits: env.sync_waits.clone(),
        connections: accounts.usage.churn(Limit::Connections),
        channels: accounts.usage.churn(Limit::Channels),
        queues: accounts.usage.churn(Limit::Queues),
        queue_declarations: accounts.usage.declarations(),
    }
}
