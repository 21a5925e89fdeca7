//! The rule of one binding of a headers exchange.

use plainsail_amqp::wire::{self, FieldTable, PropertiesView, ShortString, Value};

use crate::model::{Error, Message, arguments};

pub struct HeaderMatch {
    needs_all: bool,
    wanted: Vec<(ShortString, Value)>,
}

/// Headers that cannot be decoded, for a name that is not UTF-8, match nothing.
pub(super) fn of(message: &Message<'_>) -> FieldTable {
    let entries = PropertiesView::scan(message.properties).ok().and_then(|view| view.headers);
    entries.and_then(|entries| wire::decode_fields(entries).ok()).unwrap_or_default()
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
    pub fn accepts(&self, headers: &FieldTable) -> bool {
        let is_met = |(name, wanted): &(ShortString, Value)| {
            arguments::get(headers, name.as_str())
                .is_some_and(|value| *wanted == Value::Void || arguments::are_equal(wanted, value))
        };
        if self.needs_all { self.wanted.iter().all(is_met) } else { self.wanted.iter().any(is_met) }
    }
}
