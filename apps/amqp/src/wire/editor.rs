//! Changing a few of a message's properties, while the rest stay the bytes that arrived.

use std::borrow::Cow;

use super::cursor::Cursor;
use super::{PropertiesView, Value, WireError, fields};

const PROPERTIES: usize = 14;
const HEADERS: usize = 2;
/// Of encoded properties. A buffer that starts at this size seldom has to grow.
const USUAL_BYTES: usize = 512;

/// A name, and a value with its type letter.
type Header<'a> = (Cow<'a, [u8]>, Cow<'a, [u8]>);

/// A property that is a short string. Its number is its place in the encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum TextProperty {
    ContentType = 0,
    ContentEncoding = 1,
    CorrelationId = 5,
    ReplyTo = 6,
    Expiration = 7,
    MessageId = 8,
    Type = 10,
    UserId = 11,
    AppId = 12,
}

/// Encoded properties, taken apart.
#[derive(Clone, Debug)]
pub struct PropertiesEditor<'a> {
    /// Each with its length, if it has one. The headers are apart.
    encoded: [Option<Cow<'a, [u8]>>; PROPERTIES],
    headers: Option<Vec<Header<'a>>>,
}

impl<'a> PropertiesEditor<'a> {
    /// Checks `properties` and takes them apart.
    pub fn new(properties: &'a [u8]) -> Result<Self, WireError> {
        PropertiesView::scan(properties)?;
        let mut cursor = Cursor::new(properties, "message properties");
        let flags = cursor.u16()?;
        let mut editor = PropertiesEditor { encoded: Default::default(), headers: None };
        for property in (0..PROPERTIES).filter(|property| flags & (0x8000 >> property) != 0) {
            let bytes = match property {
                HEADERS => {
                    editor.headers = Some(split_entries(cursor.long_bytes()?)?);
                    continue;
                }
                3 | 4 => 1,
                9 => 8,
                _ => 1 + usize::from(cursor.rest[0]),
            };
            editor.encoded[property] = Some(cursor.bytes(bytes)?.into());
        }
        Ok(editor)
    }

    /// A property's bytes, which need not be UTF-8.
    pub fn text(&self, property: TextProperty) -> Option<&[u8]> {
        self.encoded[property as usize].as_ref().map(|encoded| &encoded[1..])
    }

    /// Sets or removes a property.
    pub fn set_text(
        &mut self,
        property: TextProperty,
        text: Option<&[u8]>,
    ) -> Result<(), WireError> {
        let encode = |text: &[u8]| Ok([&[short_length(text)?], text].concat().into());
        self.encoded[property as usize] = text.map(encode).transpose()?;
        Ok(())
    }

    /// Every header that can be decoded. A name that is not UTF-8 is mended.
    pub fn headers(&self) -> impl Iterator<Item = (Cow<'_, str>, Value)> {
        let entries = self.headers.iter().flatten();
        entries.filter_map(|(name, value)| Some((String::from_utf8_lossy(name), decode(value)?)))
    }

    /// One header, if it can be decoded.
    pub fn header(&self, name: &str) -> Option<Value> {
        self.headers
            .iter()
            .flatten()
            .find(|entry| *entry.0 == *name.as_bytes())
            .and_then(|entry| decode(&entry.1))
    }

    /// Adds or replaces a header.
    pub fn set_header(&mut self, name: &str, value: &Value) -> Result<(), WireError> {
        short_length(name.as_bytes())?;
        let is_nested = matches!(value, Value::FieldArray(_) | Value::FieldTable(_));
        let mut encoded = Vec::with_capacity(if is_nested { USUAL_BYTES } else { USUAL_BYTES / 8 });
        fields::write_value(value, &mut encoded, 0)?;
        self.remove_header(name);
        self.headers
            .get_or_insert_default()
            .push((name.as_bytes().to_vec().into(), encoded.into()));
        Ok(())
    }

    /// Removes a header, if it is there.
    pub fn remove_header(&mut self, name: &str) {
        self.headers
            .iter_mut()
            .for_each(|headers| headers.retain(|entry| *entry.0 != *name.as_bytes()));
    }

    /// Puts the properties together again.
    pub fn encode(&self) -> Vec<u8> {
        let (mut flags, mut output) = (0u16, Vec::with_capacity(USUAL_BYTES));
        output.extend(flags.to_be_bytes());
        for (property, encoded) in self.encoded.iter().enumerate() {
            let length_before = output.len();
            output.extend_from_slice(encoded.as_deref().unwrap_or_default());
            if let (HEADERS, Some(headers)) = (property, &self.headers) {
                let length: usize =
                    headers.iter().map(|(name, value)| 1 + name.len() + value.len()).sum();
                output.extend((length as u32).to_be_bytes());
                for (name, value) in headers {
                    output.push(name.len() as u8);
                    output.extend_from_slice(name);
                    output.extend_from_slice(value);
                }
            }
            if output.len() > length_before {
                flags |= 0x8000 >> property;
            }
        }
        output[..2].copy_from_slice(&flags.to_be_bytes());
        output
    }
}

fn short_length(text: &[u8]) -> Result<u8, WireError> {
    text.len().try_into().map_err(|_| WireError::NameTooLong(text.len()))
}

fn decode(value: &[u8]) -> Option<Value> {
    fields::read_value(&mut Cursor::new(value, "field table")).ok()
}

fn split_entries(entries: &[u8]) -> Result<Vec<Header<'_>>, WireError> {
    let (mut cursor, mut split) = (Cursor::new(entries, "field table"), Vec::new());
    while !cursor.rest.is_empty() {
        let (name, from_value) = (cursor.short_bytes()?, cursor.rest);
        fields::skip_value(&mut cursor, 0)?;
        split.push((name.into(), from_value[..from_value.len() - cursor.rest.len()].into()));
    }
    Ok(split)
}
