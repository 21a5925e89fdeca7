//! The calls that create, describe and drop queues.

use super::calls::{Halt, Refusal};
use super::rules::Rules;
use super::{Broker, Burials, QueueDefinition, QueueKey};
use crate::access::Right;

pub(crate) struct QueueReport {
    pub name: String,
    pub rules: Rules,
    pub is_durable: bool,
    pub messages: u64,
    pub delayed: u64,
    pub consumers: usize,
    /// A stream's.
    pub offsets: Option<std::ops::Range<u64>>,
}

impl Broker {
    pub(super) fn queue_named(&self, vhost: usize, name: &[u8]) -> Result<QueueKey, Refusal> {
        let found = self.vhosts[vhost].queues.get(name).copied();
        found.ok_or_else(|| Refusal::NoSuchQueue(String::from_utf8_lossy(name).into()))
    }

    /// If the caller has `right` to it.
    pub(super) fn queue_for(
        &self,
        vhost: &str,
        right: Right,
        name: &str,
    ) -> Result<QueueKey, Refusal> {
        let vhost = self.open_vhost(vhost)?;
        self.require_right(vhost, right, name)?;
        self.queue_named(vhost, name.as_bytes())
    }

    pub(crate) fn create_queue(
        &mut self,
        vhost: &str,
        name: &str,
        rules: &Rules,
    ) -> Result<QueueReport, Halt> {
        let vhost = self.open_vhost(vhost)?;
        self.require_right(vhost, Right::Configure, name)?;
        if let Ok(key) = self.queue_named(vhost, name.as_bytes()) {
            let queue = &self.queues[key];
            if Rules::parse(&queue.definition.arguments)? != *rules
                || !queue.is_stored
                || queue.definition.auto_delete
            {
                let text = format!(
                    "queue {name:?} exists with another definition; drop it first, or use another name"
                );
                return Err(Refusal::Conflict(text).into());
            }
            return Ok(self.report_queue(key));
        }
        if name.starts_with("amq.") {
            return Err(Refusal::Invalid(format!(
                "the name {name:?} is reserved, as it starts with amq."
            ))
            .into());
        }
        self.require_room_for_definitions(1)?;
        let arguments = rules.to_arguments();
        let definition = QueueDefinition {
            name: name.into(),
            durable: true,
            exclusive: false,
            auto_delete: false,
            arguments,
        };
        let key = self.create_new_queue(vhost, None, definition)?;
        Ok(self.report_queue(key))
    }

    /// One queue, or all by name.
    pub(crate) fn query_queues(
        &self,
        vhost: &str,
        name: Option<&str>,
    ) -> Result<Vec<QueueReport>, Halt> {
        let vhost = self.open_vhost(vhost)?;
        if let Some(name) = name {
            return Ok(vec![self.report_queue(self.queue_named(vhost, name.as_bytes())?)]);
        }
        Ok(self.queues_of(vhost).into_iter().map(|key| self.report_queue(key)).collect())
    }

    fn report_queue(&self, key: QueueKey) -> QueueReport {
        let queue = &self.queues[key];
        QueueReport {
            name: queue.definition.name.clone(),
            rules: queue.rules.clone(),
            is_durable: queue.is_stored,
            messages: queue.depth(),
            delayed: queue.delays.count,
            consumers: queue.consumers.len(),
            offsets: queue.rules.is_stream().then(|| self.offsets(key)),
        }
    }

    pub(crate) fn drop_queue(
        &mut self,
        vhost: &str,
        name: &str,
        awaited: &mut Burials,
    ) -> Result<(), Halt> {
        let key = self.queue_for(vhost, Right::Configure, name)?;
        self.check_owner(key, None)?;
        self.check_not_named(key)?;
        if awaited.are_pending(key, &self.queues[key]) {
            return Err(Halt::AwaitsStore);
        }
        self.remove_queue(key);
        Ok(())
    }
}
