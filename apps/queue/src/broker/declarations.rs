//! Declaring a queue: whether it is sound, and whether it is the queue that exists already.

use plainsail_amqp::wire::Value;

use super::arguments::Comparison;
use super::definitions::Definition;
use super::queues::{Role, generate_name};
use super::rules::{ARGUMENTS, CONSUMER_TIMEOUT, Kind, QUEUE_TYPE, Rules};
use super::{Broker, Error, LinkKey, QueueDefinition, QueueKey, Reply, SessionKey, replies};

/// Checks a definition by itself.
pub(super) fn rules_for(definition: &QueueDefinition) -> Result<Rules, Error> {
    let rules = Rules::parse(&definition.arguments)?;
    if rules.kind != Kind::Classic && !definition.is_plainly_durable() {
        return Err(Error::precondition(format!(
            "a {} queue has to be named and durable, and neither exclusive nor auto-delete",
            rules.kind.name()
        )));
    }
    Ok(rules)
}

/// `usual` is the kind that `wanted` would get if it were new and asked for none.
pub(super) fn compare(
    comparison: &Comparison,
    wanted: &QueueDefinition,
    current: &QueueDefinition,
    usual: Kind,
) -> Result<(), Error> {
    comparison.flag("durable", wanted.durable, current.durable)?;
    comparison.flag("auto_delete", wanted.auto_delete, current.auto_delete)?;
    let kind = Kind::asked_for(&current.arguments)?.unwrap_or_default();
    let unsaid = if kind == usual { usual } else { Kind::Classic };
    let asked_for = Kind::asked_for(&wanted.arguments)?.unwrap_or(unsaid);
    comparison.flag(QUEUE_TYPE, asked_for.name(), kind.name())?;
    let names =
        ARGUMENTS.iter().filter(|known| known.kinds.contains(&kind)).map(|known| known.name);
    let names = names.filter(|&name| name != CONSUMER_TIMEOUT);
    comparison.arguments(names, &wanted.arguments, &current.arguments)
}

impl QueueDefinition {
    fn is_plainly_durable(&self) -> bool {
        self.durable && !self.exclusive && !self.auto_delete && !self.name.is_empty()
    }

    /// With its vhost's usual kind, if it asks for none and can have that.
    pub(super) fn of_kind(&self, usual: Kind) -> QueueDefinition {
        let mut definition = self.clone();
        let is_open = Kind::asked_for(&self.arguments) == Ok(None) && self.is_plainly_durable();
        if is_open && usual != Kind::Classic {
            definition.arguments.insert(QUEUE_TYPE.into(), Value::LongString(usual.name().into()));
        }
        definition
    }
}

impl Broker {
    pub(super) fn declare_queue(
        &mut self,
        key: SessionKey,
        wanted: &QueueDefinition,
        passive: bool,
    ) -> Result<Reply, Error> {
        if replies::is_address(&wanted.name) {
            return self.probe_reply_address(key, &wanted.name);
        }
        let queue = if passive {
            self.usable_queue(key, &wanted.name)?
        } else if wanted.name.starts_with("amq.") {
            return Err(Error::reserved_name("queue", &wanted.name));
        } else {
            let session = &self.sessions[key];
            self.find_or_create_queue(
                session.vhost,
                wanted.exclusive.then_some(session.link),
                wanted,
            )?
        };
        self.note_used(queue);
        let queue = &self.queues[queue];
        let name = queue.definition.name.clone();
        self.sessions[key].state.last_queue.clone_from(&name);
        Ok(Reply::Queue { name, messages: queue.depth(), consumers: queue.consumers.len() })
    }

    pub(super) fn find_or_create_queue(
        &mut self,
        vhost: usize,
        owner: Option<LinkKey>,
        wanted: &QueueDefinition,
    ) -> Result<QueueKey, Error> {
        match self.find_equivalent(vhost, owner, wanted)? {
            Some(found) => {
                self.queues[found].is_abandoned = false;
                Ok(found)
            }
            None => {
                let definition = wanted.of_kind(self.vhosts[vhost].details.default_queue_type);
                self.create_new_queue(vhost, owner, definition)
            }
        }
    }

    /// Fails if a queue has that name and is different.
    fn find_equivalent(
        &self,
        vhost: usize,
        owner: Option<LinkKey>,
        wanted: &QueueDefinition,
    ) -> Result<Option<QueueKey>, Error> {
        let vhost = &self.vhosts[vhost];
        let Some(&found) = vhost.queues.get(wanted.name.as_bytes()) else { return Ok(None) };
        if self.queues[found].owner != owner {
            return Err(self.locked(found));
        }
        let (comparison, usual) =
            (Comparison(self.describe_queue(found)), vhost.details.default_queue_type);
        compare(&comparison, wanted, &self.queues[found].definition, usual).map(|()| Some(found))
    }

    pub(super) fn create_new_queue(
        &mut self,
        vhost: usize,
        owner: Option<LinkKey>,
        mut definition: QueueDefinition,
    ) -> Result<QueueKey, Error> {
        rules_for(&definition)?;
        if definition.name.is_empty() {
            definition.name = generate_name("amq.gen-");
        }
        let id = self.holdings.store.new_id();
        let queue = self.add_queue(id, vhost, definition.clone(), owner, Role::Plain)?;
        if self.queues[queue].is_stored {
            self.store_definition(id, vhost, Definition::Queue(definition));
        }
        Ok(queue)
    }
}
