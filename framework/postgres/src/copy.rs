//! Results and input that are too large to hold: COPY in both directions, and rows one at a time.

use std::io::{self, Read, Write};
use std::pin::pin;

use bytes::Bytes;
use futures_util::{SinkExt, Stream, TryStreamExt};
use tokio_postgres::Row;

use crate::session::Session;
use crate::{Connection, Error, Params, Result};

const CHUNK_BYTES: usize = 64 << 10;

impl Connection {
    /// Runs a `COPY ... FROM STDIN` with all that `input` gives, and returns how many rows it added.
    /// If `input` fails, none are. A failure that is not about the data also ends the session.
    pub fn copy_in(&mut self, sql: &str, input: impl Read) -> Result<u64> {
        self.in_a_transaction(|session| {
            let statement = session.prepare(sql)?;
            session.unsettle();
            let copied = send_all(session, &statement, input);
            match &copied {
                Ok(_) => {}
                Err(error) if matches!(error.class(), Some("22" | "23")) => {}
                // A server that fails before it reads any data answers once more than the driver
                // expects, and later replies would go to the wrong calls.
                Err(_) => {
                    session.hang_up_after_cancel();
                    return copied;
                }
            }
            let _ = session.settle();
            copied
        })
    }

    /// Runs a `COPY ... TO STDOUT` into `output`, and returns how many bytes it wrote.
    pub fn copy_out(&mut self, sql: &str, output: impl Write) -> Result<u64> {
        let (mut output, mut written) = (io::BufWriter::with_capacity(CHUNK_BYTES, output), 0);
        self.in_a_transaction(|session| {
            let statement = session.prepare(sql)?;
            let parts = session.run(async |client| client.copy_out(&statement).await)?;
            receive_all(session, parts, |part: Bytes| {
                written += part.len() as u64;
                output.write_all(&part).map_err(Error::from)
            })?;
            Ok(output.flush()?)
        })?;
        Ok(written)
    }

    /// The driver stops reading a COPY's replies before its commit, which may yet fail.
    fn in_a_transaction<T>(&mut self, copy: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
        match self.is_in_transaction()? {
            true => self.with_session(copy),
            false => self.transaction(|connection| connection.with_session(copy)),
        }
    }

    /// Like [`query`](Self::query), but gives `visit` each row as it arrives. If `visit` fails, the
    /// statement is cancelled.
    pub fn for_each<E: From<Error>>(
        &mut self,
        sql: &str,
        params: Params<'_>,
        visit: impl FnMut(Row) -> Result<(), E>,
    ) -> Result<(), E> {
        let rows = self.prepared(sql, async |client, statement| {
            client.query_raw(statement, params.iter().copied()).await
        })?;
        self.with_session(|session| receive_all(session, rows, visit))
    }
}

fn send_all(
    session: &mut Session,
    statement: &tokio_postgres::Statement,
    mut input: impl Read,
) -> Result<u64> {
    let mut sink = pin!(session.step(async |client| client.copy_in(statement).await)?);
    loop {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        if input.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut chunk)? == 0 {
            return session.step(async |_| sink.as_mut().finish().await);
        }
        session.step(async |_| sink.send(Bytes::from(chunk)).await)?;
    }
}

fn receive_all<T, E: From<Error>>(
    session: &mut Session,
    items: impl Stream<Item = Result<T, tokio_postgres::Error>>,
    mut visit: impl FnMut(T) -> Result<(), E>,
) -> Result<(), E> {
    session.unsettle();
    let mut items = Box::pin(items);
    let ended = loop {
        match session.step(async |_| items.try_next().await) {
            Ok(Some(item)) => visit(item)?,
            ended => break ended,
        }
    };
    // The driver holds back later replies while this one has a reader.
    drop(items);
    let settled = session.settle();
    Ok(ended.and(settled)?)
}
