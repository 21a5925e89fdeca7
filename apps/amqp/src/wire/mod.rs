//! Frames, methods and properties, with no socket in sight. Nothing here parks, unless the input that
//! a [`FrameReader`] is given does.
//!
//! Methods are the `amq-protocol` crate's. Its codec allocates for every name and flag, so the
//! methods that come once per message also have a borrowed form here, and properties are checked
//! and picked from without being decoded.

mod cursor;
mod editor;
mod encode;
mod fields;
mod frame;
mod method;
mod properties;

pub use amq_protocol::protocol::{
    AMQPClass as Method, BasicProperties, access, basic, channel, confirm, connection, exchange,
    queue, tx,
};
pub use amq_protocol::types::{AMQPValue as Value, FieldArray, FieldTable, ShortString};
pub use amq_protocol::uri;
pub use editor::{PropertiesEditor, TextProperty};
pub use encode::{FrameWriter, HEARTBEAT_FRAME};
pub use fields::{NESTING_MAX, decode_fields, decode_table, encode_table};
pub use frame::{
    FRAME_BYTES_MIN, FRAME_OVERHEAD_BYTES, Frame, FrameKind, FrameReader, PROTOCOL_HEADER,
};
pub use method::{Decoded, Deliver, Publish, decode_method, method_ids};
pub use properties::{ContentHeader, PropertiesView, decode_properties, encode_properties};

/// Bytes that are not AMQP, or a value that AMQP cannot carry.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WireError {
    /// A frame's type octet is none of the four.
    #[error("unknown frame type {0}")]
    UnknownFrameType(u8),
    /// A frame is longer than was agreed.
    #[error("a frame of {size} bytes is over frame_max, {limit}")]
    FrameTooLarge {
        /// The whole frame's length.
        size: usize,
        /// The agreed `frame_max`.
        limit: usize,
    },
    /// A frame does not end where its size says.
    #[error("a frame does not end with the octet 0xCE")]
    BadFrameEnd,
    /// Tables and arrays are nested past [`NESTING_MAX`].
    #[error("tables and arrays are nested more than {NESTING_MAX} deep")]
    TooDeep,
    /// The named part is cut short, too long or of an unknown kind.
    #[error("malformed {0}")]
    Malformed(&'static str),
    /// A name is longer than a short string's 255 bytes.
    #[error("a name of {0} bytes is over the limit of 255")]
    NameTooLong(usize),
}

impl From<WireError> for std::io::Error {
    fn from(error: WireError) -> Self {
        std::io::Error::new(std::io::ErrorKind::InvalidData, error)
    }
}
