//! AMQP's reply codes, and the ways in which a connection ends badly.

use std::io;

use plainsail_amqp::wire::{FrameWriter, Method, ShortString, WireError, channel, connection};

use crate::broker::port::Origin;
use crate::model::{Error, Fault};

#[derive(Clone, Copy)]
pub(super) struct Code(u16, &'static str);

pub(super) const CONNECTION_FORCED: Code = Code(320, "CONNECTION_FORCED");
pub(super) const ACCESS_REFUSED: Code = Code(403, "ACCESS_REFUSED");
pub(super) const NOT_FOUND: Code = Code(404, "NOT_FOUND");
pub(super) const RESOURCE_LOCKED: Code = Code(405, "RESOURCE_LOCKED");
pub(super) const PRECONDITION_FAILED: Code = Code(406, "PRECONDITION_FAILED");
pub(super) const FRAME_ERROR: Code = Code(501, "FRAME_ERROR");
pub(super) const SYNTAX_ERROR: Code = Code(502, "SYNTAX_ERROR");
pub(super) const COMMAND_INVALID: Code = Code(503, "COMMAND_INVALID");
pub(super) const CHANNEL_ERROR: Code = Code(504, "CHANNEL_ERROR");
pub(super) const UNEXPECTED_FRAME: Code = Code(505, "UNEXPECTED_FRAME");
pub(super) const RESOURCE_ERROR: Code = Code(506, "RESOURCE_ERROR");
pub(super) const NOT_ALLOWED: Code = Code(530, "NOT_ALLOWED");
pub(super) const NOT_IMPLEMENTED: Code = Code(540, "NOT_IMPLEMENTED");
pub(super) const INTERNAL_ERROR: Code = Code(541, "INTERNAL_ERROR");

pub(super) struct Refusal {
    code: u16,
    pub text: String,
    origin: Origin,
}

impl Code {
    pub fn because(self, reason: impl std::fmt::Display) -> Refusal {
        Refusal { code: self.0, text: format!("{} - {reason}", self.1), origin: Origin::default() }
    }
}

impl Refusal {
    /// Names the method at fault.
    pub fn of(self, origin: Origin) -> Refusal {
        Refusal { origin, ..self }
    }

    pub fn close_connection(&self) -> Vec<u8> {
        let (reply_code, reply_text, class_id, method_id) = self.fields();
        let close = connection::Close { reply_code, reply_text, class_id, method_id };
        encode(0, &Method::Connection(connection::AMQPMethod::Close(close)))
    }

    pub fn close_channel(&self) -> Method {
        let (reply_code, reply_text, class_id, method_id) = self.fields();
        let close = channel::Close { reply_code, reply_text, class_id, method_id };
        Method::Channel(channel::AMQPMethod::Close(close))
    }

    fn fields(&self) -> (u16, ShortString, u16, u16) {
        (
            self.code,
            ShortString::truncated(self.text.replace('\0', "\\0")),
            self.origin.0,
            self.origin.1,
        )
    }
}

pub(super) fn encode(channel: u16, method: &Method) -> Vec<u8> {
    let mut frame = Vec::new();
    FrameWriter::new(&mut frame, channel).method(method).expect("our own methods are sound");
    frame
}

impl From<&Error> for Refusal {
    fn from(error: &Error) -> Refusal {
        let code = match error.fault {
            Fault::AccessRefused => ACCESS_REFUSED,
            Fault::NotFound => NOT_FOUND,
            Fault::ResourceLocked => RESOURCE_LOCKED,
            Fault::NotAllowed => NOT_ALLOWED,
            Fault::NotImplemented => NOT_IMPLEMENTED,
            Fault::Internal | Fault::Unreadable => INTERNAL_ERROR,
            Fault::Forced => CONNECTION_FORCED,
            _ => PRECONDITION_FAILED,
        };
        code.because(&error.text)
    }
}

impl From<WireError> for Refusal {
    fn from(error: WireError) -> Refusal {
        if error == WireError::TooDeep { SYNTAX_ERROR } else { FRAME_ERROR }.because(error)
    }
}

pub(super) enum Ending {
    /// The client is told why.
    Refused(Refusal),
    /// There is nobody to tell.
    Lost(io::Error),
}

impl From<Refusal> for Ending {
    fn from(refusal: Refusal) -> Ending {
        Ending::Refused(refusal)
    }
}

impl From<WireError> for Ending {
    fn from(error: WireError) -> Ending {
        Ending::Refused(error.into())
    }
}

impl From<io::Error> for Ending {
    fn from(error: io::Error) -> Ending {
        Ending::Lost(error)
    }
}
