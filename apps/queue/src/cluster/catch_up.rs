//! Copying files to a node that the log cannot bring up to date.
//!
//! It copies in rounds, each for the source's latest checkpoint. Only in the last does the source
//! leave its files alone, so a long copy holds nothing back there.

use std::io::{self, Write};
use std::time::Duration;

use plainsail::time;
use serde::{Deserialize, Serialize};

use super::Node;
use super::peers::Progress;
use super::wire::{Purpose, Wire};
use crate::store::StoreError;
use crate::store::replica::{Manifest, Replica};

/// With no more than these left, the next round is the last.
const FEW_SEGMENTS: usize = 4;
/// After so many, it is not the limit that keeps a round from being short.
const HASTENINGS_MAX: u32 = 3;
const STEP: Duration = Duration::from_millis(20);
const LOG_INTERVAL: Duration = Duration::from_secs(10);
const SLOW_DISK_BYTES_PER_SECOND: u64 = 2 << 20;

/// It gets an `Option<Manifest>`. Then each `Some(segment)` gets `Files`, and `None` ends the round.
#[derive(Serialize, Deserialize)]
struct Round {
    is_last: bool,
    bytes_per_second: u64,
}

/// The lengths of a segment and its index, which follow.
type Files = Result<[usize; 2], String>;

/// How far the limit on the rate has been raised. It outlasts a failed try, or a busy cluster would
/// outgrow every copy.
#[derive(Default)]
pub struct Pace {
    hastenings: u32,
    /// By the last round that was finished.
    missed_before: Option<usize>,
}

impl Pace {
    fn round(&self, node: &Node, is_last: bool) -> Round {
        let bytes_per_second = node.settings.copy_bytes_per_second * 4_u64.pow(self.hastenings);
        Round { is_last, bytes_per_second }
    }

    /// For a round that had so many segments to copy. Tells whether the next is the last.
    fn end_round(&mut self, missed: usize) -> bool {
        if self.missed_before.replace(missed).is_some_and(|before| missed > before / 2) {
            // Messages come in about as fast as the limit lets them be copied.
            self.hastenings = HASTENINGS_MAX.min(self.hastenings + 1);
        }
        missed <= FEW_SEGMENTS || self.hastenings == HASTENINGS_MAX
    }
}

/// Either end may be reading or syncing a whole segment.
pub fn patience(node: &Node) -> Duration {
    node.timing().disk()
        + Duration::from_secs(node.settings.segment_bytes / SLOW_DISK_BYTES_PER_SECOND)
}

/// Parks until the folder has all files for the checkpoint that is returned. `None` if it has to be
/// tried again.
pub fn copy(
    node: &Node,
    (cluster, source): (u64, &str),
    pace: &mut Pace,
) -> Result<Option<Manifest>, StoreError> {
    let copied = copy_in_rounds(node, (cluster, source), pace);
    if !matches!(copied, Ok(Some(_))) {
        node.set_copying(None);
    }
    match copied {
        Err(StoreError::Runtime(error)) => {
            plainsail::yield_now()?;
            plainsail::log_limited!(log::Level::Warn, "cannot copy files from {source}: {error}");
        }
        Err(error) if error.is_out_of_space() => {
            plainsail::log_limited!(log::Level::Error, "this node cannot catch up: {error}");
        }
        copied => return copied,
    }
    Ok(time::sleep(node.timing().tick()).map(|()| None)?)
}

fn copy_in_rounds(
    node: &Node,
    (cluster, source): (u64, &str),
    pace: &mut Pace,
) -> Result<Option<Manifest>, StoreError> {
    let stream = node.dialer.dial(source, Purpose::Files(cluster))?;
    let wire = Wire::new(&stream, patience(node));
    let (mut round, mut files_done, mut log_at) = (pace.round(node, false), 0, time::now());
    loop {
        wire.send(&round)?;
        let Some(manifest) = wire.receive::<Option<Manifest>>()? else { return Ok(None) };
        let missing = node.folder.missing(&manifest)?;
        let files = files_done + missing.len();
        let is_last_round = round.is_last;
        node.set_copying(Some(Progress { files_done, files, is_last_round }));
        for &segment in &missing {
            node.set_copying(Some(Progress { files_done, files, is_last_round }));
            if log_at <= time::now() {
                log::info!("copying files from {source}: {files_done} of {files} are done");
                log_at = time::now() + LOG_INTERVAL;
            }
            wire.send(&Some(segment))?;
            match wire.receive::<Files>()? {
                Ok([packed, index]) => {
                    let (packed, index) = (wire.receive_bytes(packed)?, wire.receive_bytes(index)?);
                    node.folder.keep_copy(&manifest, segment, [&packed, &index])?;
                }
                Err(problem) if round.is_last => return Err(io::Error::other(problem).into()),
                Err(_) => {}
            }
            files_done += 1;
        }
        wire.send(&None::<u32>)?;
        if round.is_last {
            *pace = Pace::default();
            return Ok(Some(manifest));
        }
        let is_last = pace.end_round(missing.len());
        round = pace.round(node, is_last);
    }
}

/// Parks until the connection ends.
pub fn serve(replica: &Replica, wire: Wire<'_>) -> io::Result<()> {
    loop {
        let round: Round = wire.receive()?;
        let offer = replica.offer(round.is_last).map_err(io::Error::other)?;
        wire.send(&offer.as_ref().map(|offer| &offer.manifest))?;
        let Some(offer) = offer else { continue };
        offer.serve(|pack| {
            while let Some(segment) = wire.receive()? {
                match pack(segment) {
                    Ok(files) => {
                        wire.send::<Files>(&Ok(files.each_ref().map(Vec::len)))?;
                        files.iter().try_for_each(|file| send_slowly(wire, file, &round))?;
                    }
                    Err(error) => {
                        if round.is_last {
                            plainsail::log_limited!(log::Level::Error, "{error}");
                        }
                        wire.send::<Files>(&Err(error.to_string()))?;
                    }
                }
            }
            io::Result::Ok(())
        })?;
    }
}

fn send_slowly(mut wire: Wire<'_>, bytes: &[u8], round: &Round) -> io::Result<()> {
    let rate = round.bytes_per_second as f64;
    for part in bytes.chunks((rate * STEP.as_secs_f64()).max(1.0) as usize) {
        let next_at = time::now() + Duration::from_secs_f64(part.len() as f64 / rate);
        wire.write_all(part)?;
        time::sleep_until(next_at)?;
    }
    Ok(())
}
