//! Passing a client's bytes to the leader and back.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::time::Duration;

use plainsail::net::Stream;

use crate::cluster::{Expiry, Wire, until_closed};

/// For the leader's goodbye to get through, if it says one.
const GRACE: Duration = Duration::from_millis(20);
/// A buffer doubles from one to the other while reads fill it, so an idle client holds little.
const BUFFER_BYTES: [usize; 2] = [2 << 10, 64 << 10];

/// Parks until the leader has closed its side, or no longer leads. A client that takes none of its
/// output for `write_timeout` is dropped.
pub(crate) fn copy_both_ways(
    client: &Stream,
    leader: &Stream,
    expiry: &Expiry,
    write_timeout: Duration,
) -> io::Result<()> {
    let copied = plainsail::scope(|scope| {
        scope.spawn_local_named("relay to the leader", || {
            let how = if copy(client, leader).is_ok() { Shutdown::Write } else { Shutdown::Both };
            leader.shutdown(how)
        })?;
        let copied = until_closed(expiry, GRACE, || copy(leader, Wire::new(client, write_timeout)));
        scope.cancel();
        copied
    });
    copied?.unwrap_or(Ok(()))
}

fn copy(mut from: &Stream, mut to: impl Write) -> io::Result<()> {
    let [bytes_min, bytes_max] = BUFFER_BYTES;
    let mut buffer = vec![0; bytes_min];
    loop {
        let count = from.read(&mut buffer)?;
        if count == 0 {
            return Ok(());
        }
        to.write_all(&buffer[..count])?;
        if count == buffer.len() {
            buffer.resize((count * 2).min(bytes_max), 0);
        }
    }
}
