//! The broker's documents in a damaged folder: naming what they own, and making them fit each other
//! again after some were lost or came back.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use crate::model::documents::{Definition, Document};
use crate::model::{
    BindingDefinition, DestinationName, Permission, QueueDefinition, TopicPermission,
};
use crate::store::{Id, LaneId};

/// Those that mending does not change keep their bytes, and so do those that cannot be parsed.
#[derive(Default)]
pub struct Documents(BTreeMap<Id, Bytes>);

/// Two documents of one vhost with the same identity cannot both exist.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Identity {
    Queue(String),
    Exchange(String),
    /// All of it, as JSON.
    Binding(String),
}

fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("a decoded document can be encoded again")
}

impl Documents {
    /// From the store's definitions.
    pub fn new(stored: &BTreeMap<Id, Bytes>) -> Documents {
        Documents(stored.clone())
    }

    /// As the store's definitions.
    pub fn stored(&self) -> BTreeMap<Id, Bytes> {
        self.0.clone()
    }

    /// Names a lane for an operator.
    pub fn describe(&self, lane: LaneId) -> String {
        let owner = match self.get(lane.owner()) {
            Some(Document { vhost: Some(vhost), definition: Definition::Queue(queue) }) => {
                format!("queue {:?} in vhost {vhost:?}", queue.name)
            }
            _ => format!("the queue with id {}", lane.owner()),
        };
        match lane.level() {
            0 => owner,
            level => format!("{owner}, lane {level}"),
        }
    }

    /// Also gives a document to each of the `owners` of messages. Returns what it changed.
    pub fn mend(&mut self, owners: &BTreeSet<Id>) -> Vec<String> {
        // With each owner, its vhost if only another document tells that.
        let mut homes: BTreeMap<_, _> = owners.iter().map(|&id| (id, None)).collect();
        for document in owners.iter().filter_map(|&id| self.get(id)) {
            if let Definition::Bucket(bucket) = document.definition {
                homes.insert(bucket.owner, document.vhost);
            }
        }
        // The users of one vhost must not get what may have been another's.
        let has_others =
            self.all().iter().any(|(_, it)| it.vhost.as_ref().is_some_and(|it| it != "/"));
        let shelter = if has_others { "salvaged" } else { "/" };

        let mut changes = self.mend_topology(|id| homes.contains_key(&id));
        for (id, vhost) in homes {
            if !self.0.contains_key(&id) {
                let (name, vhost) = (format!("salvaged-{id}"), vhost.unwrap_or(shelter.into()));
                changes.push(format!(
                    "a queue whose name is lost is now {name:?} in vhost {vhost:?}; `user grant` lets a user in there"
                ));
                let queue = QueueDefinition { name, durable: true, ..Default::default() };
                self.put(id, Some(vhost), Definition::Queue(queue));
            }
        }
        changes.extend(self.mend_accounts());
        changes
    }

    fn mend_topology(&mut self, has_messages: impl Fn(Id) -> bool) -> Vec<String> {
        let (mut changes, mut newest) = (Vec::new(), BTreeMap::new());
        // Of two with one identity, the older was deleted.
        for (id, document) in self.all().into_iter().rev() {
            let identity = match &document.definition {
                Definition::Queue(queue) => Identity::Queue(queue.name.clone()),
                Definition::Exchange(exchange) => Identity::Exchange(exchange.name.clone()),
                Definition::Binding(binding) => Identity::Binding(to_json(binding)),
                _ => continue,
            };
            if *newest.entry((document.vhost.clone(), identity)).or_insert(id) == id {
                continue;
            }
            match document.definition {
                Definition::Queue(queue) if has_messages(id) => {
                    let name = format!("salvaged-{id}");
                    changes
                        .push(format!("an earlier queue named {:?} is now {name:?}", queue.name));
                    self.put(
                        id,
                        document.vhost,
                        Definition::Queue(QueueDefinition { name, ..queue }),
                    );
                }
                _ => changes.push(self.leave_out(id, "a later one replaced it")),
            }
        }

        for (id, Document { vhost, definition }) in self.all() {
            let Definition::Binding(BindingDefinition { source, destination, .. }) = definition
            else {
                continue;
            };
            let exists = |end: Identity| {
                matches!(&end, Identity::Exchange(name) if name.starts_with("amq."))
                    || newest.get(&(vhost.clone(), end)).is_some_and(|&end| end < id)
            };
            let destination = match destination {
                DestinationName::Queue(name) => Identity::Queue(name),
                DestinationName::Exchange(name) => Identity::Exchange(name),
            };
            if !(exists(Identity::Exchange(source)) && exists(destination)) {
                changes.push(self.leave_out(id, "one of its ends is lost"));
            }
        }
        changes
    }

    /// A lost user's permissions must not pass to a namesake, and the settings have to be able to
    /// bring back the users that they list.
    fn mend_accounts(&mut self) -> Vec<String> {
        let name_of = |(_, document): (Id, Document)| match document.definition {
            Definition::User(user) => Some(user.name),
            _ => None,
        };
        let users: BTreeSet<_> = self.all().into_iter().filter_map(name_of).collect();
        let mut changes = Vec::new();
        for (id, document) in self.all() {
            match document.definition {
                Definition::Permission(Permission { user, .. })
                | Definition::TopicPermission(TopicPermission { user, .. })
                    if !users.contains(&user) =>
                {
                    changes.push(self.leave_out(id, "its user is lost"));
                }
                Definition::Configured(_) if users.is_empty() => {
                    changes.push(
                        "all users are lost, so the next start makes those of a new folder".into(),
                    );
                    self.0.remove(&id);
                }
                Definition::Configured(mut listed)
                    if listed.users.keys().any(|it| !users.contains(it)) =>
                {
                    listed.users.retain(|name, _| users.contains(name));
                    changes
                        .push("the next start adds the users that only the settings have".into());
                    self.put(id, None, Definition::Configured(listed));
                }
                _ => {}
            }
        }
        changes
    }

    fn get(&self, id: Id) -> Option<Document> {
        serde_json::from_slice(self.0.get(&id)?).ok()
    }

    fn all(&self) -> Vec<(Id, Document)> {
        self.0.keys().filter_map(|&id| Some((id, self.get(id)?))).collect()
    }

    fn put(&mut self, id: Id, vhost: Option<String>, definition: Definition) {
        self.0.insert(id, to_json(&Document { vhost, definition }).into());
    }

    /// The line that it returns quotes the document, so that must hold no secret.
    fn leave_out(&mut self, id: Id, reason: &str) -> String {
        let document = self.0.remove(&id).unwrap_or_default();
        format!("left out, as {reason}: {}", String::from_utf8_lossy(&document))
    }
}
