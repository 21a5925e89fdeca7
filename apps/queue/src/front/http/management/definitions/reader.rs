//! Reading a definitions file, each entry by itself, so that one bad entry does not hide the next.
//!
//! What it returns is what `--skip-unsupported` imports. So where a restriction cannot be read, or
//! messages would be lost, the import is blocked.

use std::collections::BTreeSet;

use plainsail::WaitError;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::access::{Limit, Limits, PasswordHash, Tag, User, check_name};
use crate::broker::flows::import::{Definitions, Findings, Stop};
use crate::front::http::management::forms::{self, BindingForm, Declaration, UserForm, VhostForm};
use crate::front::http::management::limits::{OPERATOR_POLICY, VHOST_LIMITS};
use crate::model::*;
use crate::tables;

const SECTIONS: [&str; 10] = [
    "users",
    "vhosts",
    "permissions",
    "topic_permissions",
    "policies",
    "parameters",
    "global_parameters",
    "exchanges",
    "queues",
    "bindings",
];
/// An import into one vhost leaves these out.
const SERVER_SECTIONS: [&str; 5] =
    ["users", "vhosts", "permissions", "topic_permissions", "global_parameters"];
/// RabbitMQ keeps these for itself.
const OWN_PARAMETERS: [&str; 3] =
    ["internal_cluster_id", "imported_definition_hash", "imported_definition_hash_value"];
/// RabbitMQ makes these for itself, yet some tools export them. A binding to one is reported.
const OWN_EXCHANGES: [&str; 4] =
    ["", "amq.rabbitmq.log", "amq.rabbitmq.event", "amq.rabbitmq.trace"];
/// Without one of these policy keys, a queue or an exchange would drop messages that it should keep.
const KEEPING_KEYS: [&str; 6] = [
    "alternate-exchange",
    "dead-letter-exchange",
    "dead-letter-routing-key",
    "dead-letter-strategy",
    "delivery-limit",
    "overflow",
];

pub(super) struct Reader {
    /// The lists that have not been read yet.
    file: Map<String, Value>,
    /// Where everything goes, whatever vhost it names.
    vhost: Option<String>,
    findings: Findings,
}

impl Reader {
    pub fn new(bytes: &[u8], vhost: Option<String>) -> Result<Reader, String> {
        let text =
            str::from_utf8(bytes).map_err(|_| "the file is not UTF-8; save it in that encoding")?;
        let mut file: Map<String, Value> =
            serde_json::from_str(text.trim_start_matches('\u{feff}'))
                .map_err(|error| format!("the file is not a JSON object: {error}"))?;
        if !SECTIONS.iter().any(|&section| file.contains_key(section)) {
            return Err(format!("the file has none of these lists: {}", SECTIONS.join(", ")));
        }
        if vhost.is_some() {
            file.retain(|name, _| !SERVER_SECTIONS.contains(&&**name));
        }
        Ok(Reader { file, vhost, findings: Findings::default() })
    }

    /// Parks while `hash` does.
    pub fn read(
        mut self,
        hash: impl Fn(&str) -> Result<PasswordHash, WaitError>,
    ) -> Result<(Definitions, Findings), WaitError> {
        self.drop_entries("exchanges", |it| OWN_EXCHANGES.iter().any(|&own| it["name"] == own));
        self.drop_entries("global_parameters", |it| {
            OWN_PARAMETERS.iter().any(|&own| it["name"] == own)
        });
        let vhost_limits = self.vhost_limits();
        let named_users = self.names("users");
        let users = self.users(hash)?;
        // Those of a user that is left out would go to its namesake on this server.
        let known = users.iter().map(|user| user.name.clone()).collect();
        let lost_users: BTreeSet<_> = named_users.difference(&known).collect();
        let permissions =
            self.in_vhosts("permissions", |permission: Permission, _| {
                match lost_users.contains(&permission.user) {
                    true => Err("no such user can be imported".into()),
                    false => Ok(permission),
                }
            });
        let mut wanted = Definitions {
            users,
            dead_ends: self.dead_ends(),
            vhosts: self.section("vhosts", |entry, _| {
                let form: VhostForm = parse(entry)?;
                check_name("name", &form.name)?;
                Ok(InVhost { vhost: form.name.clone(), thing: form.details()? })
            }),
            vhost_limits,
            permissions,
            topic_permissions: self.topic_permissions(),
            policies: self.policies(),
            operator_policies: self.operator_policies(),
            parameters: self.section("global_parameters", |entry, _| {
                let parameter: Parameter = parse(entry)?;
                check_name("name", &parameter.name)?;
                tables::check_nesting(&parameter.value).map(|()| parameter)
            }),
            exchanges: self.in_vhosts("exchanges", |form, _| Declaration::exchange(form)),
            queues: self.in_vhosts("queues", |form, _| Declaration::queue(form)),
            bindings: self.in_vhosts("bindings", |form, _| BindingForm::binding(form)),
            file_hash: None,
        };
        wanted.bindings.retain(|binding| !is_implicit(&binding.thing));
        // A list of plain values is a comment.
        for (name, _) in self.file.iter().filter(|(_, list)| entries(list).any(Value::is_object)) {
            self.findings.problems.push(format!("the list {name:?} is not supported"));
        }
        Ok((wanted, self.findings))
    }

    fn users(
        &mut self,
        hash: impl Fn(&str) -> Result<PasswordHash, WaitError>,
    ) -> Result<Vec<User>, WaitError> {
        let forms = self.section("users", |entry, _| {
            let form: UserForm = parse(entry)?;
            check_name("name", &form.name)?;
            let limits = forms::limits(&entry["limits"], Limit::OF_USERS)?;
            Ok((form.password()?.ok_or("it needs a password or a password_hash")?, limits, form))
        });
        let mut users = Vec::new();
        for (password, limits, UserForm { name, tags, .. }) in forms {
            let tags = tags.map(Vec::from).unwrap_or_default();
            self.findings
                .notices
                .extend(Tag::find_unknown(&tags).map(|it| format!("user {name:?}: {it}")));
            users.push(User { name, password: password.hashed(&hash)?, tags, limits });
        }
        Ok(users)
    }

    /// A file may have them with the vhost, or as a parameter.
    fn vhost_limits(&mut self) -> Vec<InVhost<Limits>> {
        let own = self.list("vhosts").map(|entry| (entry["name"].as_str(), &entry["limits"]));
        let parameters = self.list("parameters").filter(|entry| entry["component"] == VHOST_LIMITS);
        let parameters = parameters
            .map(|entry| (self.vhost.as_deref().or(entry["vhost"].as_str()), &entry["value"]));
        let read = |(vhost, given): (Option<&str>, _)| {
            (vhost.unwrap_or_default().to_owned(), forms::limits(given, Limit::OF_VHOSTS))
        };
        let mut all = Vec::new();
        for (vhost, limits) in own.chain(parameters).map(read).collect::<Vec<_>>() {
            match limits {
                Ok(thing) if thing.is_empty() => {}
                Ok(thing) => all.push(InVhost { vhost, thing }),
                Err(problem) => self.findings.block(format!("vhost {vhost:?}: {problem}")),
            }
        }
        self.drop_entries("parameters", |entry| entry["component"] == VHOST_LIMITS);
        all
    }

    fn topic_permissions(&mut self) -> Vec<InVhost<TopicPermission>> {
        let count = self.list("topic_permissions").count();
        let mut read = self.in_vhosts("topic_permissions", |it: TopicPermission, _| {
            check_name("user", &it.user).map(|()| it)
        });
        read.retain(|InVhost { vhost, thing }| {
            let describe = |error| {
                format!("topic permission for {:?} in vhost {vhost:?}: {error}", thing.user)
            };
            thing
                .compile(vhost)
                .map_err(|error| self.findings.problems.push(describe(error)))
                .is_ok()
        });
        if read.len() < count {
            self.findings.block("without a topic permission, its user could use any routing key");
        }
        read
    }

    /// They are the only parameters that are left to follow.
    fn operator_policies(&mut self) -> Vec<InVhost<PolicyDefinition>> {
        self.in_vhosts("parameters", |entry: Value, problems| {
            if entry["component"] != OPERATOR_POLICY {
                return Err(format!("{} parameters are not supported", entry["component"]));
            }
            let name = entry["name"].as_str().unwrap_or_default().into();
            sound_keys(
                Tier::Operator,
                PolicyDefinition { name, ..parse(&entry["value"])? },
                problems,
            )
        })
    }

    fn policies(&mut self) -> Vec<InVhost<PolicyDefinition>> {
        let is_keeping = |key: &&String| KEEPING_KEYS.contains(&key.as_str());
        let keys = self.list("policies").filter_map(|entry| entry["definition"].as_object());
        let keeping_keys = keys.flat_map(Map::keys).filter(is_keeping).count();
        let mut policies = self
            .in_vhosts("policies", |policy, problems| sound_keys(Tier::Plain, policy, problems));
        let keys = policies.iter().flat_map(|policy| policy.thing.definition.keys());
        if keys.filter(is_keeping).count() < keeping_keys {
            let keys = KEEPING_KEYS.join(", ");
            self.findings.block(format!("messages could be lost without a policy's {keys}"));
        }
        for InVhost { vhost, thing } in &policies {
            let describe = |notice| format!("policy {:?} in vhost {vhost:?}: {notice}", thing.name);
            self.findings.notices.extend(thing.notice().map(describe));
        }
        // One with no keys left still has to keep other policies, and their limits, off its queues.
        // It gets a key that changes nothing, here or on RabbitMQ.
        let is_empty = |policy: &InVhost<PolicyDefinition>| policy.thing.definition.is_empty();
        let governed: BTreeSet<_> =
            policies.iter().filter(|it| !is_empty(it)).map(|it| it.vhost.clone()).collect();
        policies.retain(|policy| governed.contains(&policy.vhost));
        for policy in policies.iter_mut().filter(|policy| is_empty(policy)) {
            policy.thing.definition.insert("queue-leader-locator".into(), "client-local".into());
        }
        policies
    }

    /// Of the entries that cannot be read. The broker adds those that cannot be made.
    fn dead_ends(&self) -> BTreeSet<Stop> {
        let place = |entry: &Value, key: &str| {
            let vhost = self.vhost.as_deref().or(entry["vhost"].as_str())?;
            Some((vhost.to_owned(), entry[key].as_str()?.to_owned()))
        };
        let queues =
            self.list("queues").filter(|it| parse(it).and_then(Declaration::queue).is_err());
        let queues = queues.filter_map(|entry| place(entry, "name"));
        let bindings =
            self.list("bindings").filter(|it| parse(it).and_then(BindingForm::binding).is_err());
        let sources = bindings.filter_map(|entry| place(entry, "source"));
        let queues = queues.map(|(vhost, name)| Stop::Queue(vhost, name));
        queues.chain(sources.map(|(vhost, name)| Stop::Exchange(vhost, name))).collect()
    }

    fn list(&self, section: &str) -> impl Iterator<Item = &Value> {
        self.file.get(section).into_iter().flat_map(entries)
    }

    fn names(&self, section: &str) -> BTreeSet<String> {
        self.list(section).filter_map(|entry| Some(entry["name"].as_str()?.into())).collect()
    }

    /// They become nulls, so that the others keep the positions by which problems name them.
    fn drop_entries(&mut self, section: &str, is_harmless: impl Fn(&Value) -> bool) {
        let list = self.file.get_mut(section).and_then(Value::as_array_mut);
        for entry in list.into_iter().flatten().filter(|entry| is_harmless(entry)) {
            *entry = Value::Null;
        }
    }

    /// Takes a list out of the file. `read` may add problems that do not cost the whole entry.
    fn section<T>(
        &mut self,
        name: &str,
        read: impl Fn(&Value, &mut Vec<String>) -> Result<T, String>,
    ) -> Vec<T> {
        let list = self.file.remove(name).unwrap_or_default();
        if !list.is_array() && !list.is_null() {
            self.findings.block(format!("{name} has to be a list"));
        }
        let mut sound = Vec::new();
        for (index, entry) in entries(&list).enumerate().filter(|(_, entry)| !entry.is_null()) {
            let mut problems = Vec::new();
            match read(entry, &mut problems) {
                Ok(thing) => sound.push(thing),
                Err(problem) => problems.push(problem),
            }
            for problem in problems {
                let keys = ["name", "user", "source", "vhost"].into_iter();
                let keys = keys.filter(|key| entry[key].is_string());
                let label: String = keys.map(|key| format!(", {key} {}", entry[key])).collect();
                self.findings.problems.push(format!("{name}[{index}]{label}: {problem}"));
            }
        }
        sound
    }

    fn in_vhosts<Form: DeserializeOwned, T>(
        &mut self,
        name: &str,
        convert: impl Fn(Form, &mut Vec<String>) -> Result<T, String>,
    ) -> Vec<InVhost<T>> {
        let chosen = self.vhost.clone();
        self.section(name, |entry, problems| {
            let vhost = chosen.as_deref().or(entry["vhost"].as_str());
            let vhost = vhost.ok_or("it names no vhost; import the file into one")?;
            Ok(InVhost { vhost: vhost.into(), thing: convert(parse(entry)?, problems)? })
        })
    }
}

fn entries(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A key that cannot be followed is left out, and the rest of its policy stays.
fn sound_keys(
    tier: Tier,
    mut policy: PolicyDefinition,
    problems: &mut Vec<String>,
) -> Result<PolicyDefinition, String> {
    check_name("name", &policy.name)?;
    policy.definition.retain(|key, value| {
        PolicyDefinition::check_key(tier, key, value).map_err(|it| problems.push(it)).is_ok()
    });
    Ok(policy)
}

/// Every queue has this binding, from the default exchange.
fn is_implicit(binding: &BindingDefinition) -> bool {
    binding.source.is_empty()
        && matches!(&binding.destination, DestinationName::Queue(name) if *name == binding.key)
}

fn parse<T: DeserializeOwned>(entry: &Value) -> Result<T, String> {
    serde_path_to_error::deserialize(entry).map_err(|error| error.to_string())
}
