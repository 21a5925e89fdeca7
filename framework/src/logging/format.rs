//! One record as one line. No text in a record can end its line or pass for a field.

use std::cell::Cell;
use std::fmt::{self, Write};
use std::io;
use std::time::{SystemTime, UNIX_EPOCH};

use log::Record;
use log::kv::{self, Key, Value, VisitSource, VisitValue};

const TIMESTAMP_BYTES: usize = "2020-04-19T23:59:59.999Z".len();
const JSON_START: &str = "{\"time\":\"";
/// A thread keeps its line's buffer unless it has grown past this.
const KEPT_BYTES_MAX: usize = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Format {
    #[default]
    Text,
    Json,
}

/// A line of either format, from its timestamp on.
pub(super) fn from_timestamp(line: &[u8]) -> &[u8] {
    line.strip_prefix(JSON_START.as_bytes()).unwrap_or(line)
}

/// Formats the time once a millisecond on each thread.
pub(super) fn timestamp() -> [u8; TIMESTAMP_BYTES] {
    thread_local! {
        static LAST: Cell<(u128, [u8; TIMESTAMP_BYTES])> = const { Cell::new((u128::MAX, [0; _])) };
    }
    let since = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let (known_millis, mut text) = LAST.get();
    if known_millis != since.as_millis() {
        let time = humantime::format_rfc3339_millis(UNIX_EPOCH + since);
        // It fails only past the year 9999.
        let _ = io::Write::write_fmt(&mut &mut text[..], format_args!("{time}"));
        LAST.set((since.as_millis(), text));
    }
    text
}

impl Format {
    /// The line goes out whole or not at all, even if formatting an argument parks, logs or panics.
    pub fn write(self, output: &mut impl io::Write, record: &Record<'_>) -> io::Result<()> {
        thread_local! {
            static SPARE: Cell<String> = const { Cell::new(String::new()) };
        }
        let mut line = Line { text: SPARE.try_with(Cell::take).unwrap_or_default(), format: self };
        line.record(record);
        let written = output.write_all(line.text.as_bytes());
        if line.text.capacity() <= KEPT_BYTES_MAX {
            line.text.clear();
            let _ = SPARE.try_with(|spare| spare.set(line.text));
        }
        written
    }
}

struct Line {
    text: String,
    format: Format,
}

impl Line {
    fn record(&mut self, record: &Record<'_>) {
        let (timestamp, level) = (timestamp(), record.level().as_str());
        let time = str::from_utf8(&timestamp).unwrap_or_default();
        match self.format {
            Format::Text => self.text.extend([time, " ", level, &"  "[level.len() - 4..]]),
            Format::Json => {
                self.text.extend([JSON_START, time, "\",\"level\":\"", level, "\",\"target\":\""]);
            }
        }
        self.escaped(record.target(), false);
        self.punctuate(": ", "\",\"message\":\"");
        // A `Display` that fails leaves the message short, which is better than none.
        let _ = Message(self).write_fmt(*record.args());
        self.punctuate("", "\"");
        let _ = record.key_values().visit(self);
        super::fields::for_each(|name, value| {
            self.key(name);
            self.string(value);
        });
        self.punctuate("\n", "}\n");
    }

    fn punctuate(&mut self, in_text: &str, in_json: &str) {
        self.text.push_str(if self.format == Format::Text { in_text } else { in_json });
    }

    fn key(&mut self, name: &str) {
        self.punctuate(" ", ",\"");
        if matches!(name, "time" | "level" | "target" | "message") {
            self.punctuate("", "field_");
        }
        self.escaped(name, false);
        self.punctuate("=", "\":");
    }

    fn string(&mut self, value: &str) {
        let is_plain = |byte: u8| byte.is_ascii_graphic() && !matches!(byte, b'"' | b'\\' | b'=');
        if self.format == Format::Text && !value.is_empty() && value.bytes().all(is_plain) {
            return self.text.push_str(value);
        }
        self.text.push('"');
        self.escaped(value, true);
        self.text.push('"');
    }

    fn escaped(&mut self, text: &str, is_quoted: bool) {
        if text.bytes().all(|byte| matches!(byte, b' '..=b'~') && !matches!(byte, b'"' | b'\\')) {
            return self.text.push_str(text);
        }
        for character in text.chars() {
            let breaks_line =
                character.is_control() || matches!(character, '\u{2028}' | '\u{2029}');
            let is_json = self.format == Format::Json;
            match character {
                '"' | '\\' if is_quoted || is_json => self.text.extend(['\\', character]),
                _ if !breaks_line => self.text.push(character),
                _ if is_json => _ = write!(self.text, "\\u{:04x}", u32::from(character)),
                _ => self.text.extend(character.escape_default()),
            }
        }
    }

    fn literal(&mut self, text: &str) -> Result<(), kv::Error> {
        self.text.push_str(text);
        Ok(())
    }
}

struct Message<'a>(&'a mut Line);

impl Write for Message<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.escaped(text, false);
        Ok(())
    }
}

impl<'kv> VisitSource<'kv> for Line {
    fn visit_pair(&mut self, key: Key<'kv>, value: Value<'kv>) -> Result<(), kv::Error> {
        self.key(key.as_str());
        value.visit(self)
    }
}

impl VisitValue<'_> for Line {
    fn visit_any(&mut self, value: Value<'_>) -> Result<(), kv::Error> {
        let mut text = String::new();
        let _ = write!(text, "{value}");
        self.visit_str(&text)
    }

    fn visit_str(&mut self, value: &str) -> Result<(), kv::Error> {
        self.string(value);
        Ok(())
    }

    fn visit_null(&mut self) -> Result<(), kv::Error> {
        self.literal("null")
    }

    fn visit_bool(&mut self, value: bool) -> Result<(), kv::Error> {
        self.literal(if value { "true" } else { "false" })
    }

    fn visit_u64(&mut self, value: u64) -> Result<(), kv::Error> {
        self.literal(itoa::Buffer::new().format(value))
    }

    fn visit_i64(&mut self, value: i64) -> Result<(), kv::Error> {
        self.literal(itoa::Buffer::new().format(value))
    }

    fn visit_f64(&mut self, value: f64) -> Result<(), kv::Error> {
        match value.is_finite() {
            true => self.literal(&value.to_string()),
            false => self.visit_str(&value.to_string()),
        }
    }
}
