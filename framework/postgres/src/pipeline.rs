//! Makes several queries one exchange with the server.
//!
//! The driver ends each query with a `Sync`, at which the server commits, answers `ReadyForQuery` and
//! sends a packet. Here all but the last `Sync` are left out, and the driver is given the
//! `ReadyForQuery` that it awaits for each. The queries then commit together, and come back together.

use std::io;

use crate::wire::HEADER_BYTES;

const BIND: u8 = b'B';
const CLOSE: u8 = b'C';
const EXECUTE: u8 = b'E';
const SYNC: u8 = b'S';
pub(crate) const COMMAND_COMPLETE: u8 = b'C';
const EMPTY_QUERY: u8 = b'I';
const ERROR: u8 = b'E';
/// The driver does not read the status in it.
const READY_FOR_QUERY: &[u8] = b"Z\0\0\0\x05T";

#[derive(Default)]
pub(crate) struct Pipeline {
    /// The queries that the driver has yet to write.
    queries_to_come: usize,
    /// Whether the last message written was an `Execute`.
    is_query_ending: bool,
    syncs_left_out: usize,
}

impl Pipeline {
    pub fn of(queries: usize) -> Pipeline {
        Pipeline { queries_to_come: queries, ..Pipeline::default() }
    }

    /// Nothing may be sent meanwhile: an early error is answered for queries that the driver has to
    /// know of by then.
    pub fn is_gathering(&self) -> bool {
        self.queries_to_come > 0
    }

    /// Adds what the server is to get of `messages`, which are whole, to `output`.
    pub fn gather(&mut self, mut messages: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
        while self.is_gathering() && !messages.is_empty() {
            let split = messages.first_chunk::<HEADER_BYTES>().and_then(|&[tag, length @ ..]| {
                let is_expected = matches!(tag, BIND | EXECUTE | SYNC | CLOSE);
                messages
                    .split_at_checked(1 + u32::from_be_bytes(length) as usize)
                    .filter(|_| is_expected)
            });
            let (message, rest) =
                split.ok_or_else(|| io::Error::other("a pipeline lacks a query"))?;
            let ends_query = self.is_query_ending && message[0] == SYNC;
            self.is_query_ending = message[0] == EXECUTE;
            self.queries_to_come -= usize::from(ends_query);
            match ends_query && self.is_gathering() {
                true => self.syncs_left_out += 1,
                false => output.extend_from_slice(message),
            }
            messages = rest;
        }
        output.extend_from_slice(messages);
        Ok(())
    }

    /// Adds to `input` what the driver awaits after the server's message with this tag.
    pub fn follow(&mut self, tag: u8, input: &mut Vec<u8>) {
        let queries_ended = match tag {
            COMMAND_COMPLETE | EMPTY_QUERY => self.syncs_left_out.min(1),
            // The server skips all up to the `Sync`.
            ERROR => self.syncs_left_out,
            _ => 0,
        };
        self.syncs_left_out -= queries_ended;
        (0..queries_ended).for_each(|_| input.extend_from_slice(READY_FOR_QUERY));
    }
}
