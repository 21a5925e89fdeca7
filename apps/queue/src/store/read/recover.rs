//! Rebuilding the catalog from the checkpoint and the segments after it.

use std::ops::Range;

use plainsail::blocking;

use crate::store::catalog::Catalog;
use crate::store::files::checkpoint::Checkpoint;
use crate::store::files::error::StoreError;
use crate::store::files::folder::{Folder, Name};
use crate::store::files::seal::Seal;
use crate::store::files::segment::SegmentHeader;
use crate::store::files::space::{Space, unless_out_of_space};
use crate::store::format::address::Position;
use crate::store::format::batch::{BATCH_HEADER_BYTES, BatchHeader, Scanner, Tail};

pub const FIRST_SEGMENT: u32 = 1;

type Note<'a> = &'a mut dyn FnMut(Position, &BatchHeader);

pub struct Recovered {
    pub catalog: Catalog,
    /// Earlier segments have their index on disk.
    pub indexed_below: u32,
    /// 0 in a new folder.
    pub last_segment: u32,
    pub next_sequence: u64,
    /// Of the last segment: its last sound batch, and a torn write behind it.
    last_batch: Option<Excerpt>,
    torn: Option<Excerpt>,
}

struct Excerpt {
    offset: usize,
    bytes: Vec<u8>,
}

/// Reads the folder, and then makes its tail safe to build on.
pub fn recover(space: &Space) -> Result<Recovered, StoreError> {
    let folder = space.folder();
    // Power loss could have left the draft as a second name of what it was renamed to.
    folder.remove(Name::Draft)?;
    // The last process may have renamed files and died before syncing the folder.
    folder.sync()?;
    let mut recovered = blocking(|| read(folder))??;
    let segment = recovered.last_segment;

    // After a failed sync the kernel can keep pages that never reached the disk, and call them
    // clean. Only writing them again makes the next sync cover them.
    if let Some(Excerpt { offset, bytes }) = recovered.last_batch.take() {
        space.insist(|| {
            let file = folder.edit(Name::Segment(segment))?;
            file.write(&bytes, offset as u64)?;
            file.sync()
        })?;
    }
    recovered.set_torn_tail_aside(folder).map(|()| recovered)
}

/// Changes nothing. It blocks, so call it on the blocking pool.
pub fn read(folder: &Folder) -> Result<Recovered, StoreError> {
    read_noting(folder, &mut |_, _| {})
}

/// Likewise, and tells `note` where each batch after the checkpoint starts, and its header.
pub fn read_noting(folder: &Folder, note: Note<'_>) -> Result<Recovered, StoreError> {
    let files = folder.numbered_files()?;
    let (checkpoint, seal) = (Checkpoint::read(folder)?, Seal::read(folder)?);
    let segments = files.iter().filter_map(|name| match name {
        Name::Segment(segment) => Some(*segment),
        _ => None,
    });
    let known_to_exist = checkpoint.as_ref().map_or(0, |found| found.segment).max(seal.segment);
    let last_segment = segments.fold(known_to_exist, u32::max);
    let Checkpoint { segment: first_replayed, catalog } = match checkpoint {
        Some(checkpoint) => checkpoint,
        None if files.first().is_none_or(|&first| first == Name::Segment(FIRST_SEGMENT)) => {
            Checkpoint { segment: FIRST_SEGMENT, catalog: Catalog::default() }
        }
        None => return Err(missing(folder, Name::Checkpoint)),
    };

    let replayed = first_replayed..=last_segment;
    let live: Vec<_> = catalog.runs_by_segment().into_keys().collect();
    let mut needed =
        (live.into_iter().flat_map(|segment| [Name::Segment(segment), Name::Index(segment)]))
            .chain(replayed.clone().map(Name::Segment));
    if let Some(name) = needed.find(|name| files.binary_search(name).is_err()) {
        return Err(missing(folder, name));
    }

    let mut recovered = Recovered {
        catalog,
        indexed_below: first_replayed,
        last_segment,
        next_sequence: 1,
        last_batch: None,
        torn: None,
    };
    for segment in replayed {
        recovered.replay(folder, segment, seal, note)?;
        recovered.catalog.close_runs();
    }
    Ok(recovered)
}

fn missing(folder: &Folder, name: Name) -> StoreError {
    StoreError::damaged(&folder.path_of(name), 0, "the file is missing")
}

impl Recovered {
    pub fn set_torn_tail_aside(&mut self, folder: &Folder) -> Result<(), StoreError> {
        self.torn.take().map_or(Ok(()), |torn| set_aside(folder, self.last_segment, &torn))
    }

    fn replay(
        &mut self,
        folder: &Folder,
        segment: u32,
        seal: Seal,
        note: Note<'_>,
    ) -> Result<(), StoreError> {
        let file = folder.open(Name::Segment(segment))?;
        let header = SegmentHeader::read(&file, segment)?;
        // The next segment says where this one ends. Anything past that was set aside as torn.
        let end_sequence = if segment == self.last_segment {
            None
        } else {
            let next = folder.open(Name::Segment(segment + 1))?;
            Some(SegmentHeader::read(&next, segment + 1)?.first_sequence)
        };
        let contents = file.read_all()?;
        if (contents.len() as u64) < header.prepared_bytes {
            return Err(file.damaged(contents.len() as u64, "the file has been cut short"));
        }

        let mut scanner = Scanner::new(&contents, segment, header.salt, header.first_sequence);
        let mut last_batch = None;
        while Some(scanner.next_sequence) != end_sequence
            && let Some(payload) = scanner.next_payload()
        {
            let start = Position::new(segment, payload.start as u32);
            self.catalog.apply_batch(start, &contents[payload.clone()]).map_err(|misfit| {
                file.damaged(misfit.offset().into(), "an operation does not fit the log")
            })?;
            let offset = payload.start - BATCH_HEADER_BYTES;
            let header = scanner.header_at(offset).expect("the batch is sound");
            note(Position::new(segment, offset as u32), &header);
            last_batch = Some(offset..payload.end);
        }
        self.next_sequence = scanner.next_sequence;
        if Some(scanner.next_sequence) == end_sequence {
            return Ok(());
        }

        let excerpt =
            |range: Range<usize>| Excerpt { offset: range.start, bytes: contents[range].to_vec() };
        let was_synced = end_sequence.is_some() || scanner.next_sequence <= seal.sequence;
        match if was_synced { Tail::Damaged } else { scanner.tail() } {
            Tail::Damaged => {
                let problem =
                    format!("batch {} was synced, and is now wrong", scanner.next_sequence);
                return Err(file.damaged(scanner.offset as u64, problem));
            }
            Tail::Torn(range) => self.torn = Some(excerpt(range)),
            Tail::Clean => {}
        }
        self.last_batch = last_batch.map(excerpt);
        Ok(())
    }
}

fn set_aside(folder: &Folder, segment: u32, torn: &Excerpt) -> Result<(), StoreError> {
    let name = Name::Torn(segment, torn.offset as u32);
    let is_kept =
        unless_out_of_space(folder.create(name).and_then(|file| file.write(&torn.bytes, 0)))?;
    log::warn!(
        "{:?} ends in a torn write at offset {}, which was never confirmed; {}",
        folder.path_of(Name::Segment(segment)),
        torn.offset,
        match is_kept {
            true => format!(
                "its {} bytes are set aside in {:?}",
                torn.bytes.len(),
                folder.path_of(name)
            ),
            false => "there is no room to keep a copy".into(),
        }
    );
    Ok(())
}
