//! The bindings of a headers exchange, indexed by the headers that they ask for.
//!
//! A binding that needs all of its headers is listed under just one, the least crowded when it came. One
//! that needs any is listed under each. So a message is tried only against bindings that it partly meets.

use std::collections::{BTreeMap, BTreeSet};

use plainsail_amqp::wire::{self, FieldTable, PropertiesView, ShortString, Value};

use crate::model::{Error, Message, NameMap, arguments};
use crate::store::Id;

pub struct HeaderMatch {
    needs_all: bool,
    wanted: Vec<(ShortString, Value)>,
}

impl HeaderMatch {
    pub fn new(binding: &FieldTable) -> Result<HeaderMatch, Error> {
        let (needs_all, counts_x) = match arguments::get(binding, "x-match").map(arguments::text) {
            None | Some(Some(b"all")) => (true, false),
            Some(Some(b"any")) => (false, false),
            Some(Some(b"all-with-x")) => (true, true),
            Some(Some(b"any-with-x")) => (false, true),
            Some(_) => {
                let text =
                    "Invalid x-match field value; expected all, any, all-with-x, or any-with-x";
                return Err(Error::precondition(text));
            }
        };
        let counts = |name: &str| name != "x-match" && (counts_x || !name.starts_with("x-"));
        let wanted = binding.into_iter().filter(|(name, _)| counts(name.as_str()));
        Ok(HeaderMatch {
            needs_all,
            wanted: wanted.map(|(name, value)| (name.clone(), value.clone())).collect(),
        })
    }

    /// A void value in the binding asks only that the header be there.
    fn accepts(&self, headers: &FieldTable) -> bool {
        let is_met = |(name, wanted): &(ShortString, Value)| {
            arguments::get(headers, name.as_str())
                .is_some_and(|value| *wanted == Value::Void || arguments::are_equal(wanted, value))
        };
        if self.needs_all { self.wanted.iter().all(is_met) } else { self.wanted.iter().any(is_met) }
    }

    /// One for each header that it asks for.
    fn keys(&self) -> impl Iterator<Item = Vec<u8>> {
        self.wanted.iter().map(|(name, value)| {
            let mut key = Vec::new();
            write_key(&mut key, name, value);
            key
        })
    }
}

/// Equal values get the same key. So do some that differ, and `accepts` tells those apart.
fn write_key(key: &mut Vec<u8>, name: &ShortString, value: &Value) {
    key.clear();
    key.extend_from_slice(name.as_str().as_bytes());
    key.push(0);
    match (value, arguments::integer(value)) {
        (Value::Void, _) => drop(key.pop()),
        (_, Some(number)) => key.extend(number.to_le_bytes()),
        (Value::Boolean(flag), _) => key.push((*flag).into()),
        (Value::Timestamp(seconds), _) => key.extend(seconds.to_le_bytes()),
        // Adding zero makes the two zeros one.
        (Value::Float(number), _) => key.extend((number + 0.0).to_le_bytes()),
        (Value::Double(number), _) => key.extend((number + 0.0).to_le_bytes()),
        (Value::ByteArray(bytes), _) => key.extend_from_slice(bytes.as_slice()),
        _ => key.extend_from_slice(arguments::text(value).unwrap_or_default()),
    }
}

pub struct HeaderIndex<V> {
    bindings: BTreeMap<Id, (HeaderMatch, V)>,
    by_header: NameMap<BTreeSet<Id>>,
    /// They ask for all of no headers, so every message meets them.
    unconditional: BTreeSet<Id>,
    /// A buffer that every `find` reuses.
    key: Vec<u8>,
}

impl<V> HeaderIndex<V> {
    pub fn new() -> Self {
        let (bindings, by_header, unconditional, key) = Default::default();
        HeaderIndex { bindings, by_header, unconditional, key }
    }

    pub fn add(&mut self, id: Id, rule: HeaderMatch, value: V) {
        let mut keys: Vec<_> = rule.keys().collect();
        if rule.needs_all {
            self.unconditional.extend(keys.is_empty().then_some(id));
            keys.sort_by_key(|key| self.by_header.get(key).map_or(0, BTreeSet::len));
            keys.truncate(1);
        }
        for key in keys {
            self.by_header.entry(key).or_default().insert(id);
        }
        self.bindings.insert(id, (rule, value));
    }

    pub fn remove(&mut self, id: Id) {
        let (rule, _) = self.bindings.remove(&id).expect("the binding was added");
        self.unconditional.remove(&id);
        for key in rule.keys() {
            if self.by_header.get_mut(&key).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
                self.by_header.remove(&key);
            }
        }
    }

    /// Calls `found` at least once for each binding that the message meets. Returns how many headers
    /// and bindings it has looked at.
    pub fn find(&mut self, message: &Message<'_>, mut found: impl FnMut(&V)) -> usize {
        // Headers that cannot be decoded, for a name that is not UTF-8, match nothing.
        let entries = PropertiesView::scan(message.properties).ok().and_then(|view| view.headers);
        let headers = entries.and_then(|it| wire::decode_fields(it).ok()).unwrap_or_default();
        let mut looks = headers.inner().len();
        let mut try_each = |ids: &BTreeSet<Id>| {
            looks += ids.len();
            for (rule, value) in ids.iter().map(|id| &self.bindings[id]) {
                if rule.accepts(&headers) {
                    found(value);
                }
            }
        };
        try_each(&self.unconditional);
        for (name, value) in &headers {
            for value in [value, &Value::Void] {
                write_key(&mut self.key, name, value);
                self.by_header.get(&self.key).map(&mut try_each);
            }
        }
        looks
    }
}

#[cfg(test)]
mod tests {
    use plainsail_amqp::wire::BasicProperties;

    use super::*;
    use crate::broker::testing::with_env;

    fn table(entries: impl IntoIterator<Item = (&'static str, Value)>) -> FieldTable {
        let named = entries.into_iter().map(|(name, value)| (ShortString::from(name), value));
        named.collect::<BTreeMap<_, _>>().into()
    }

    fn find(index: &mut HeaderIndex<Id>, headers: &FieldTable) -> (BTreeSet<Id>, usize) {
        let properties = BasicProperties::default().with_headers(headers.clone());
        let properties = wire::encode_properties(&properties).unwrap();
        let message = Message { properties: &properties, ..Message::default() };
        let mut found = BTreeSet::new();
        let looks = index.find(&message, |&id| _ = found.insert(id));
        (found, looks)
    }

    #[test]
    fn agrees_with_trying_every_binding_while_bindings_come_and_go() {
        with_env(|env, _| {
            let values = [
                Value::Void,
                Value::ShortInt(1),
                Value::LongLongInt(1),
                Value::Boolean(true),
                Value::Double(0.0),
                Value::Double(-0.0),
                Value::LongString("".into()),
                Value::LongString("\u{1}".into()),
                Value::FieldTable(FieldTable::default()),
            ];
            let (mut random, mut index) = (fastrand::Rng::with_seed(1), HeaderIndex::new());
            for round in 0..1000 {
                let mut headers = || {
                    let value = |name| Some((name, values.get(random.usize(..14))?.clone()));
                    table(["a", "b", "x-c"].into_iter().filter_map(value))
                };
                let (mut binding, headers, id) = (headers(), headers(), env.batch.new_id());
                let mode = ["all", "any", "all-with-x", "any-with-x"][round % 4];
                binding.insert("x-match".into(), Value::LongString(mode.into()));
                index.add(id, HeaderMatch::new(&binding).unwrap(), id);
                if round > 60 {
                    index.remove(*random.choice(index.bindings.keys()).unwrap());
                }
                let met = index.bindings.values().filter(|(rule, _)| rule.accepts(&headers));
                let expected: BTreeSet<_> = met.map(|&(_, id)| id).collect();
                assert_eq!(find(&mut index, &headers).0, expected, "round {round}");
            }
            index
                .bindings
                .keys()
                .copied()
                .collect::<Vec<_>>()
                .iter()
                .for_each(|&id| index.remove(id));
            assert!(index.by_header.is_empty() && index.unconditional.is_empty());
        });
    }

    #[test]
    fn a_header_that_all_bindings_share_does_not_have_them_all_tried() {
        with_env(|env, _| {
            let of = |tenant| {
                table([("kind", Value::Boolean(true)), ("tenant", Value::LongInt(tenant))])
            };
            let mut index = HeaderIndex::new();
            for tenant in 0..5000 {
                let id = env.batch.new_id();
                index.add(id, HeaderMatch::new(&of(tenant)).unwrap(), id);
            }
            let (found, looks) = find(&mut index, &of(7));
            assert!(found.len() == 1 && looks < 10, "{looks} looks");
        });
    }
}
