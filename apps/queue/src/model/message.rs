//! A message as one run of bytes, the same in a command, in memory and in the log.
//!
//! ```text
//! | exchange length u8 | key length u8 | flags u8 | properties length u32 | exchange | key |
//! | if flagged: length u32, more keys | properties | body |
//! ```

use plainsail_amqp::wire::{PropertiesEditor, PropertiesView, Value};

use super::arguments;
use super::error::Error;

const LENGTHS_BYTES: usize = 7;
const FLAGS_AT: usize = 2;
/// RabbitMQ's limit, ten years.
pub const TTL_MS_MAX: u64 = 315_360_000_000;
const DELAY_HEADER: &str = "x-delay";
/// The pseudo-queue of direct reply-to.
pub const REPLY_TO: &str = "amq.rabbitmq.reply-to";

/// Whether it is the pseudo-queue, or the hidden queue of one of its consumers.
pub fn is_reply_address(name: &str) -> bool {
    name.strip_prefix(REPLY_TO).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// What the broker would otherwise have to look for in the properties of every message.
pub mod flags {
    pub const HAS_MORE_KEYS: u8 = 1;
    pub const HAS_TTL: u8 = 2;
    /// Its `x-death` header is the broker's own.
    pub const HAS_DIED: u8 = 4;
    pub const WANTS_DIRECT_REPLY: u8 = 8;
}

#[derive(Clone, Copy, Default)]
pub struct Message<'a> {
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    pub flags: u8,
    /// The keys from the `CC` and `BCC` headers, each after its length.
    pub more_keys: &'a [u8],
    /// In AMQP's encoding, as they arrived, less a `BCC` header.
    pub properties: &'a [u8],
    pub body: &'a [u8],
}

impl<'a> Message<'a> {
    /// Starts a message in `output`. Add the properties with `set_properties`, then the body.
    #[inline]
    pub fn begin(output: &mut Vec<u8>, exchange: &[u8], routing_key: &[u8]) {
        let length = |name: &[u8]| u8::try_from(name.len()).expect("names are short strings");
        output.clear();
        output.extend_from_slice(&[length(exchange), length(routing_key), 0, 0, 0, 0, 0]);
        output.extend_from_slice(exchange);
        output.extend_from_slice(routing_key);
    }

    /// For properties that come from a publisher. `view` has to be theirs.
    #[inline]
    pub fn set_properties(
        output: &mut Vec<u8>,
        properties: &[u8],
        view: &PropertiesView<'_>,
    ) -> Result<(), Error> {
        let mut flags = 0;
        if let Some(expiration) = view.expiration {
            parse_ttl(expiration).ok_or_else(|| {
                Error::precondition(format!(
                    "invalid expiration '{}': it has to be from 0 to {TTL_MS_MAX} milliseconds",
                    String::from_utf8_lossy(expiration)
                ))
            })?;
            flags |= flags::HAS_TTL;
        }
        if view.reply_to == Some(REPLY_TO.as_bytes()) {
            flags |= flags::WANTS_DIRECT_REPLY;
        }
        if view.headers.is_some_and(|headers| memchr::memmem::find(headers, b"CC").is_some()) {
            let mut editor = PropertiesEditor::new(properties).expect("they have been scanned");
            let more_keys = [copy_keys(&editor, "CC")?, copy_keys(&editor, "BCC")?].concat();
            editor.remove_header("BCC");
            write_middle(output, flags, &more_keys, &editor.encode());
        } else {
            write_middle(output, flags, &[], properties);
        }
        Ok(())
    }

    pub fn encode(&self) -> Vec<u8> {
        let parts = [self.exchange, self.routing_key, self.more_keys, self.properties, self.body];
        let mut output = Vec::with_capacity(
            LENGTHS_BYTES + 4 + parts.iter().map(|part| part.len()).sum::<usize>(),
        );
        Message::begin(&mut output, self.exchange, self.routing_key);
        write_middle(&mut output, self.flags, self.more_keys, self.properties);
        output.extend_from_slice(self.body);
        output
    }

    /// `bytes` must have been built by the calls above.
    #[inline]
    pub fn view(bytes: &'a [u8]) -> Self {
        let (&[exchange, key, flags, properties @ ..], rest) =
            bytes.split_first_chunk::<LENGTHS_BYTES>().expect("a message starts with its lengths");
        let (exchange, rest) = rest.split_at(exchange.into());
        let (routing_key, rest) = rest.split_at(key.into());
        let (more_keys, rest) = match rest.split_first_chunk() {
            Some((&length, rest)) if flags & flags::HAS_MORE_KEYS != 0 => {
                rest.split_at(u32::from_le_bytes(length) as usize)
            }
            _ => (&[][..], rest),
        };
        let (properties, body) = rest.split_at(u32::from_le_bytes(properties) as usize);
        Message { exchange, routing_key, flags, more_keys, properties, body }
    }

    #[inline]
    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// The routing key, and then the others.
    #[inline]
    pub fn keys(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let mut rest = self.more_keys;
        let more = std::iter::from_fn(move || {
            let length = *rest.split_off_first()?;
            rest.split_off(..length.into())
        });
        std::iter::once(self.routing_key).chain(more)
    }

    pub fn scan(&self) -> PropertiesView<'a> {
        PropertiesView::scan(self.properties).expect("they were checked on the way in")
    }

    pub fn edit(&self) -> PropertiesEditor<'a> {
        PropertiesEditor::new(self.properties).expect("they were checked on the way in")
    }

    #[inline]
    pub fn ttl_ms(&self) -> Option<u64> {
        self.has(flags::HAS_TTL).then(|| parse_ttl(self.scan().expiration?)).flatten()
    }

    /// How long it asks an `x-delayed-message` exchange to hold it, if at all.
    pub fn delay_ms(&self) -> Option<u64> {
        let millis = match self.edit().header(DELAY_HEADER)? {
            Value::Float(millis) => millis as i64,
            Value::Double(millis) => millis as i64,
            Value::LongString(text) => str::from_utf8(text.as_bytes()).ok()?.parse().ok()?,
            other => arguments::integer(&other)?,
        };
        (millis > 0).then(|| (millis as u64).min(TTL_MS_MAX))
    }

    /// With the header's sign turned, as by RabbitMQ's plugin, so that nothing holds it again.
    pub fn with_delay_served(&self) -> Vec<u8> {
        let served = Value::LongLongInt(-(self.delay_ms().unwrap_or(0) as i64));
        let mut properties = self.edit();
        properties.set_header(DELAY_HEADER, &served).expect("a number fits");
        Message { properties: &properties.encode(), ..*self }.encode()
    }
}

#[inline]
fn write_middle(output: &mut Vec<u8>, flags: u8, more_keys: &[u8], properties: &[u8]) {
    output[FLAGS_AT] = flags & !flags::HAS_MORE_KEYS;
    output[FLAGS_AT + 1..LENGTHS_BYTES].copy_from_slice(&(properties.len() as u32).to_le_bytes());
    if !more_keys.is_empty() {
        output[FLAGS_AT] |= flags::HAS_MORE_KEYS;
        output.extend((more_keys.len() as u32).to_le_bytes());
        output.extend_from_slice(more_keys);
    }
    output.extend_from_slice(properties);
}

fn parse_ttl(expiration: &[u8]) -> Option<u64> {
    str::from_utf8(expiration).ok()?.parse().ok().filter(|&ttl| ttl <= TTL_MS_MAX)
}

/// Entries that are not strings, or too long to be a key, route nowhere.
fn copy_keys(properties: &PropertiesEditor<'_>, header: &str) -> Result<Vec<u8>, Error> {
    let entries = match properties.header(header) {
        None => return Ok(Vec::new()),
        Some(Value::FieldArray(entries)) => entries,
        Some(_) => {
            return Err(Error::precondition(format!(
                "invalid message: the header {header} has to be an array of strings"
            )));
        }
    };
    let keys = entries.as_slice().iter().filter_map(arguments::text);
    Ok(keys
        .filter_map(|key| Some([&[key.len().try_into().ok()?], key].concat()))
        .flatten()
        .collect())
}
