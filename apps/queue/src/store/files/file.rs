//! An open file whose errors carry its path.

use std::io;
use std::path::PathBuf;

use plainsail::fs::{File, OpenOptions};

use super::error::{FileResult, StoreError};
use crate::store::format::header::{BadHeader, HEADER_BYTES, Header, Kind};
use crate::store::format::table::Table;

pub struct DataFile {
    file: File,
    pub path: PathBuf,
}

impl DataFile {
    pub fn open(path: PathBuf, options: &mut OpenOptions) -> Result<DataFile, StoreError> {
        Ok(DataFile { file: options.private(true).open(&path).doing("open", &path)?, path })
    }

    pub fn try_lock(&self) -> Result<bool, StoreError> {
        self.file.try_lock().doing("lock", &self.path)
    }

    /// A file that ends too soon is damaged.
    pub fn read(&self, buffer: &mut [u8], offset: u64) -> Result<(), StoreError> {
        match self.file.read_exact_at(buffer, offset) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Err(self.damaged(offset, "the file ends too soon"))
            }
            read => read.doing("read", &self.path),
        }
    }

    pub fn read_all(&self) -> Result<Vec<u8>, StoreError> {
        let mut contents = vec![0; self.size()? as usize];
        self.read(&mut contents, 0)?;
        Ok(contents)
    }

    /// See [`Header::decode`].
    pub fn read_header(&self, kinds: &[Kind], segment: Option<u32>) -> Result<Header, StoreError> {
        let mut bytes = [0; HEADER_BYTES];
        self.read(&mut bytes, 0)?;
        Header::decode(&bytes, kinds, segment).map_err(|fault| match fault {
            BadHeader::Damaged(problem) => self.damaged(0, problem),
            BadHeader::TooNew { version } => {
                StoreError::TooNew { path: self.path.clone(), version }
            }
        })
    }

    /// Up to `count` rows from `first`, stopping short of a damaged one. If the first is damaged or
    /// missing, that is an error.
    pub fn read_rows<const N: usize>(
        &self,
        table: &Table<N>,
        first: u64,
        count: u64,
    ) -> Result<Vec<[u64; N]>, StoreError> {
        let count = count.min(table.rows.saturating_sub(first)) as usize;
        let mut bytes = vec![0; count * Table::<N>::ROW_BYTES];
        self.read(&mut bytes, table.offset_of(first))?;
        let rows = Some(table.decode(&bytes, first)).filter(|rows| !rows.is_empty());
        rows.ok_or_else(|| {
            self.damaged(table.offset_of(first), "a row of a table fails its checksum")
        })
    }

    /// The number of the first row that is not `is_before` what is sought.
    pub fn find_row<const N: usize>(
        &self,
        table: &Table<N>,
        is_before: impl Fn([u64; N]) -> bool,
    ) -> Result<u64, StoreError> {
        let (mut low, mut high) = (0, table.rows);
        while low < high {
            let middle = low.midpoint(high);
            let row = self.read_rows(table, middle, 1)?[0];
            if is_before(row) { low = middle + 1 } else { high = middle }
        }
        Ok(low)
    }

    pub fn write(&self, bytes: &[u8], offset: u64) -> Result<(), StoreError> {
        self.file.write_all_at(bytes, offset).doing("write", &self.path)
    }

    pub fn sync(&self) -> Result<(), StoreError> {
        self.file.sync_data().doing("sync", &self.path)
    }

    pub fn size(&self) -> Result<u64, StoreError> {
        self.file.size().doing("measure", &self.path)
    }

    pub fn set_size(&self, bytes: u64) -> Result<(), StoreError> {
        self.file.set_len(bytes).doing("resize", &self.path)
    }

    pub fn allocate(&self, bytes: u64) -> Result<(), StoreError> {
        self.file.allocate(bytes).doing("allocate", &self.path)
    }

    pub fn damaged(&self, offset: u64, problem: impl Into<String>) -> StoreError {
        StoreError::damaged(&self.path, offset, problem)
    }
}
