//! What each command needs of its user. The rules are RabbitMQ's.

use super::arguments::{self, ALTERNATE_EXCHANGE};
use super::rules::DEAD_LETTER_EXCHANGE;
use super::{
    Broker, Command, DestinationName, Error, Fault, LinkKey, Origin, Request, SessionKey, replies,
};
use crate::access::{DEFAULT_EXCHANGE, Right};

/// Stands for any name that the broker would generate for a queue.
const GENERATED_NAME: &str = "amq.gen-AAAAAAAAAAAAAAAAAAAAAA";

#[derive(Clone, Copy)]
enum Resource<'a> {
    Queue(&'a str),
    Exchange(&'a str),
}

impl Broker {
    fn require(&self, link: LinkKey, right: Right, resource: Resource<'_>) -> Result<(), Error> {
        let (kind, name) = match resource {
            Resource::Queue(name) => ("queue", name),
            Resource::Exchange("") => ("exchange", DEFAULT_EXCHANGE),
            Resource::Exchange(name) => ("exchange", name),
        };
        let link = &self.links[link];
        if link.grant.allows(right, name) {
            return Ok(());
        }
        let (vhost, user) = (&self.vhosts[link.vhost].name, &link.client.user);
        let text = format!(
            "{right} access to {kind} '{name}' in vhost '{vhost}' refused for user '{user}'"
        );
        Err(Error::new(Fault::AccessRefused, text))
    }

    /// A link mostly publishes to the exchange that it last did, so that one is not matched again.
    #[inline]
    pub(super) fn check_publish(&mut self, key: LinkKey, exchange: &[u8]) -> Result<(), Error> {
        let link = &self.links[key];
        if !link.grant.write.is_everything() && link.last_exchange.as_deref() != Some(exchange) {
            self.require(
                key,
                Right::Write,
                Resource::Exchange(&String::from_utf8_lossy(exchange)),
            )?;
            self.links[key].last_exchange = Some(exchange.into());
        }
        Ok(())
    }

    pub(super) fn check_request(&self, key: SessionKey, request: &Request) -> Result<(), Error> {
        use Resource::{Exchange, Queue};
        let require = |right, resource| self.require(self.sessions[key].link, right, resource);
        let queue = |name| self.queue_name(key, name).map(Queue);
        // Whoever declares something that passes messages on has to be allowed to do that by hand.
        let declare = |resource, table, outlet| {
            require(Right::Configure, resource)?;
            arguments::text_of(table, outlet)?.map_or(Ok(()), |target| {
                require(Right::Read, resource)
                    .and_then(|()| require(Right::Write, Exchange(target)))
            })
        };
        match request {
            Request::DeclareQueue { definition, passive: false }
                if !replies::is_address(&definition.name) =>
            {
                let name =
                    if definition.name.is_empty() { GENERATED_NAME } else { &definition.name };
                declare(Queue(name), &definition.arguments, DEAD_LETTER_EXCHANGE)
            }
            Request::DeclareExchange { definition, passive: false } => {
                declare(Exchange(&definition.name), &definition.arguments, ALTERNATE_EXCHANGE)
            }
            Request::DeleteQueue { name, .. } => require(Right::Configure, queue(name)?),
            Request::DeleteExchange { name, .. } => require(Right::Configure, Exchange(name)),
            Request::Bind(binding) | Request::Unbind(binding) => {
                let destination = match &binding.destination {
                    DestinationName::Queue(name) => queue(name)?,
                    DestinationName::Exchange(name) => Exchange(name),
                };
                require(Right::Write, destination)?;
                require(Right::Read, Exchange(&binding.source))
            }
            Request::Consume(consumer) if consumer.queue != replies::PSEUDO_QUEUE => {
                require(Right::Read, queue(&consumer.queue)?)
            }
            Request::PurgeQueue { name } | Request::Get { queue: name, .. } => {
                require(Right::Read, queue(name)?)
            }
            _ => Ok(()),
        }
    }

    /// Brings the user's links in this vhost in line with its permissions, which have changed.
    /// That can end the store's batch, so it has to come after all that must be atomic.
    pub(super) fn review_links(&mut self, vhost: usize, user: &str) {
        let affected =
            self.links.iter().filter(|(_, link)| link.vhost == vhost && link.client.user == user);
        for key in affected.map(|(key, _)| key).collect::<Vec<_>>() {
            let Some((_, grant)) = self.vhosts[vhost].grants.get(user) else {
                let text = format!("user '{user}' no longer has access to this vhost");
                self.fail_link(key, 0, Origin::default(), &Error::new(Fault::Forced, text));
                continue;
            };
            let link = &mut self.links[key];
            (link.grant, link.last_exchange) = (grant.clone(), None);
            for session in link.session_keys() {
                let consumers = self.sessions[session].state.consumers.values();
                let names =
                    consumers.map(|&key| &self.queues[self.consumers[key].queue].definition.name);
                let refusal = names
                    .filter(|name| !replies::is_address(name))
                    .find_map(|name| self.require(key, Right::Read, Resource::Queue(name)).err());
                refusal.into_iter().for_each(|error| self.submit(session, Command::fail(error)));
            }
        }
    }
}
