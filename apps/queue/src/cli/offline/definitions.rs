//! The broker's stored documents, as far as the tools have to understand them. Kinds and fields
//! that are not named here pass through untouched.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use plainsail_queue::store::{Id, LaneId};
use serde::Deserialize;
use serde_json::{Value, json};

/// An AMQP table with no fields, in base64.
const NO_ARGUMENTS: &str = "AAAAAA==";

#[derive(Default)]
pub struct Definitions(BTreeMap<Id, Bytes>);

fn parse(document: &[u8]) -> Value {
    serde_json::from_slice(document).unwrap_or_default()
}

impl Definitions {
    pub fn new(stored: &BTreeMap<Id, Bytes>) -> Definitions {
        Definitions(stored.clone())
    }

    pub fn stored(&self) -> BTreeMap<Id, Bytes> {
        self.0.clone()
    }

    pub fn describe(&self, lane: LaneId) -> String {
        let document =
            self.0.get(&lane.owner()).map(|document| parse(document)).unwrap_or_default();
        let owner = match (document["queue"]["name"].as_str(), document["vhost"].as_str()) {
            (Some(name), Some(vhost)) => format!("queue {name:?} in vhost {vhost:?}"),
            _ => format!("the queue with id {}", lane.owner()),
        };
        match lane.level() {
            0 => owner,
            level => format!("{owner}, lane {level}"),
        }
    }

    /// Makes the definitions fit each other after some were lost or came back, and gives each of
    /// the `owners` of messages one. Returns what it changed.
    pub fn mend(&mut self, owners: &BTreeSet<Id>) -> Vec<String> {
        let mut changes = Vec::new();
        let mut documents: BTreeMap<_, _> =
            self.0.iter().map(|(&id, bytes)| (id, parse(bytes))).collect();
        // Delayed messages have a document of their own, which names their queue or exchange.
        let mut owners: BTreeMap<Id, Option<String>> =
            owners.iter().map(|&id| (id, None)).collect();
        for (id, document) in &documents {
            if owners.contains_key(id)
                && let Ok(owner) = Id::deserialize(&document["bucket"]["owner"])
            {
                owners.insert(owner, document["vhost"].as_str().map(String::from));
            }
        }
        let key = |document: &Value, kind: &str, name: &Value| {
            json!([document["vhost"], kind, name]).to_string()
        };

        // Of two with one name, the older was deleted.
        let mut newest = BTreeMap::new();
        for (&id, document) in documents.iter_mut().rev() {
            let kinds = ["queue", "exchange", "binding"];
            let Some(kind) = kinds.into_iter().find(|kind| document.get(kind).is_some()) else {
                continue;
            };
            let name = document[kind].get("name").unwrap_or(&document[kind]);
            if *newest.entry(key(document, kind, name)).or_insert(id) == id {
                continue;
            }
            if kind == "queue" && owners.contains_key(&id) {
                changes.push(format!("an earlier queue named {name} is now \"salvaged-{id}\""));
                document[kind]["name"] = format!("salvaged-{id}").into();
                self.0.insert(id, document.to_string().into());
            } else {
                changes.push(format!("left out, as a later one replaced it: {document}"));
                self.0.remove(&id);
            }
        }

        for (&id, document) in &documents {
            let Some(binding) = document.get("binding") else { continue };
            let exists = |kind: &str, name: &Value| {
                (kind == "exchange" && name.as_str().is_some_and(|name| name.starts_with("amq.")))
                    || newest.get(&key(document, kind, name)).is_some_and(|&end| end < id)
            };
            let mut destination = binding["destination"].as_object().into_iter().flatten();
            if !(exists("exchange", &binding["source"])
                && destination.all(|(kind, name)| exists(kind, name)))
                && self.0.remove(&id).is_some()
            {
                changes.push(format!("left out, as one of its ends is lost: {document}"));
            }
        }

        // The users of one vhost must not get what may have been another's.
        let mut vhosts = documents.values().filter_map(|document| document["vhost"].as_str());
        let shelter = if vhosts.all(|name| name == "/") { "/" } else { "salvaged" };
        for (id, vhost) in owners {
            let Entry::Vacant(place) = self.0.entry(id) else { continue };
            let vhost = vhost.as_deref().unwrap_or(shelter);
            let queue = json!({
                "name": format!("salvaged-{id}"),
                "durable": true,
                "exclusive": false,
                "auto_delete": false,
                "arguments": NO_ARGUMENTS,
            });
            place.insert(json!({"vhost": vhost, "queue": queue}).to_string().into());
            changes.push(format!(
                "a queue whose name is lost is now \"salvaged-{id}\" in vhost {vhost:?}; `user grant` lets a user in there"
            ));
        }
        self.mend_accounts(documents, &mut changes);
        changes
    }

    /// A lost user's permissions must not pass to a namesake, and the settings have to be able to
    /// bring back the users that they list.
    fn mend_accounts(&mut self, documents: BTreeMap<Id, Value>, changes: &mut Vec<String>) {
        let names = documents.values().filter_map(|document| document["user"]["name"].as_str());
        let users: BTreeSet<String> = names.map(String::from).collect();
        for (id, mut document) in documents {
            if let Some(user) = document["permission"]["user"].as_str()
                && !users.contains(user)
            {
                changes.push(format!("left out, as its user is lost: {document}"));
                self.0.remove(&id);
            }
            let Some(Value::Object(listed)) = document.pointer_mut("/configured/users") else {
                continue;
            };
            if users.is_empty() {
                changes.push(
                    "all users are lost, so the next start makes those of a new folder".into(),
                );
                self.0.remove(&id);
            } else if listed.keys().any(|name| !users.contains(name)) {
                listed.retain(|name, _| users.contains(name));
                changes.push("the next start adds the users that only the settings have".into());
                self.0.insert(id, document.to_string().into());
            }
        }
    }
}
