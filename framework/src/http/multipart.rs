//! `multipart/form-data` as it arrives, through `multer`.

use std::convert::Infallible;
use std::fmt;
use std::io::{self, Read};
use std::pin::{Pin, pin};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::task::{Context, Poll, Waker};

use multer::bytes::{Buf, Bytes};

use super::{Error, Request, Result, StatusCode};

const PIECE_BYTES: usize = 32 << 10;
/// The parser holds a preamble or a part's headers whole, and searches them anew after each piece.
const UNPARSED_BYTES_MAX: usize = 64 << 10;

/// The parts of a form, one after the other; see [`Request::multipart`].
pub struct Multipart<'a> {
    parser: multer::Multipart<'static>,
    feeder: Feeder<'a>,
    /// Kept here, so that what a handler leaves unread can be skipped.
    field: Option<multer::Field<'static>>,
}

/// One field or file. Reading it parks, and holds little of it in memory.
pub struct Part<'a, 'b> {
    field: &'a mut multer::Field<'static>,
    feeder: &'a mut Feeder<'b>,
    unread: Bytes,
}

/// Gives the parser another piece of the body only when it can do nothing without one.
struct Feeder<'a> {
    body: &'a mut dyn Read,
    /// `None` after the body's end.
    pieces: Option<Sender<Vec<u8>>>,
    buffer: Vec<u8>,
}

struct Pieces(Receiver<Vec<u8>>);

impl futures_core::Stream for Pieces {
    type Item = Result<Vec<u8>, Infallible>;

    fn poll_next(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        match self.0.try_recv() {
            Err(TryRecvError::Empty) => Poll::Pending,
            piece => Poll::Ready(piece.ok().map(Ok)),
        }
    }
}

fn malformed(problem: impl fmt::Display) -> Error {
    Error::bad_request(format!("the multipart body is malformed: {problem}"))
}

impl Feeder<'_> {
    fn run<T>(&mut self, step: impl Future<Output = multer::Result<T>>) -> Result<T> {
        let (mut step, mut bytes_fed) = (pin!(step), 0);
        loop {
            if let Poll::Ready(done) = step.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                return done.map_err(malformed);
            }
            if bytes_fed > UNPARSED_BYTES_MAX {
                return Err(malformed("its preamble or a part's headers are too long"));
            }
            let pieces = self.pieces.as_ref().ok_or_else(|| malformed("it ends too soon"))?;
            match self.body.read(&mut self.buffer)? {
                0 => self.pieces = None,
                count => {
                    // The parser keeps its receiver.
                    let _ = pieces.send(self.buffer[..count].to_vec());
                    bytes_fed += count;
                }
            }
        }
    }
}

impl Request<'_> {
    /// Reads the body as `multipart/form-data`, within the route's limit on bodies. Another type of
    /// content is a 415. Never parks.
    ///
    /// ```
    /// use plainsail::http::{Request, Result};
    ///
    /// fn upload(request: &mut Request) -> Result<String> {
    ///     let (mut parts, mut bytes) = (request.multipart()?, 0);
    ///     while let Some(mut part) = parts.next_part()? {
    ///         bytes += std::io::copy(&mut part, &mut std::io::sink())?;
    ///     }
    ///     Ok(format!("{bytes} bytes"))
    /// }
    /// ```
    pub fn multipart(&mut self) -> Result<Multipart<'_>> {
        let boundary = multer::parse_boundary(self.header("content-type").unwrap_or_default());
        let boundary = boundary.map_err(|_| {
            let message = "Content-Type has to be multipart/form-data, with a boundary";
            Error::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "bad_content_type", message)
        })?;
        let (pieces, receiver) = mpsc::channel();
        let feeder = Feeder { body: self, pieces: Some(pieces), buffer: vec![0; PIECE_BYTES] };
        Ok(Multipart {
            parser: multer::Multipart::new(Pieces(receiver), boundary),
            feeder,
            field: None,
        })
    }
}

impl<'b> Multipart<'b> {
    /// Skips what is left of the last part, and parks until the next one's headers are here.
    pub fn next_part(&mut self) -> Result<Option<Part<'_, 'b>>> {
        if let Some(mut last) = self.field.take() {
            while self.feeder.run(last.chunk())?.is_some() {}
        }
        self.field = self.feeder.run(self.parser.next_field())?;
        let feeder = &mut self.feeder;
        Ok(self.field.as_mut().map(|field| Part { field, feeder, unread: Bytes::new() }))
    }
}

impl Part<'_, '_> {
    /// The name of the form's field.
    pub fn name(&self) -> &str {
        self.field.name().unwrap_or_default()
    }

    /// What the client calls the file, without any folders, so that it cannot lead out of yours.
    pub fn file_name(&self) -> Option<&str> {
        let name = self.field.file_name()?.rsplit(['/', '\\']).next();
        name.filter(|name| !matches!(*name, "" | "." | ".."))
    }

    /// What the client says that the content is.
    pub fn content_type(&self) -> Option<&str> {
        self.field.content_type().map(AsRef::as_ref)
    }

    /// Parks until the rest of the part is here. One that is not UTF-8 is a 400.
    pub fn text(&mut self) -> Result<String> {
        let mut bytes = Vec::new();
        self.read_to_end(&mut bytes)?;
        String::from_utf8(bytes)
            .map_err(|error| Error::bad_request(format!("{:?} is not UTF-8: {error}", self.name())))
    }
}

impl Read for Part<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            let Some(piece) = self.feeder.run(self.field.chunk())? else { return Ok(0) };
            self.unread = piece;
        }
        (&mut self.unread).reader().read(buffer)
    }
}

impl fmt::Debug for Multipart<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Multipart").finish_non_exhaustive()
    }
}

impl fmt::Debug for Part<'_, '_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Part").field("name", &self.name()).finish_non_exhaustive()
    }
}
