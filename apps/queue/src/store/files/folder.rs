//! The data folder: its lock, and its files by name.

use std::io;
use std::path::{Path, PathBuf};

use plainsail::fs::{self, OpenOptions};

use super::error::{FileResult, StoreError};
use super::file::DataFile;

/// The files that the store keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Name {
    Segment(u32),
    Index(u32),
    Checkpoint,
    Seal,
    /// The next segment, with its blocks written already.
    Spare,
    /// Holds space for what has to go on when the disk is full.
    Reserve,
    /// A torn tail that was set aside, by segment and offset.
    Torn(u32, u32),
    /// The file that the housekeeper is working on.
    Draft,
    /// Locked by the server, and by the tools that need the folder at rest.
    Lock,
    /// Locked by a backup, and by the housekeeper while it deletes or rewrites files.
    BackupLock,
    /// Marks a folder that a tool is still filling.
    Unfinished,
    /// What a node of a cluster keeps beside its log.
    Ledger,
    LedgerDraft,
    /// Made by a backup, and removed by the node once it has all that was confirmed before.
    BackupRequest,
    /// A file that a node has copied from another, and does not use yet.
    Incoming(Incoming),
    IncomingDraft,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Incoming {
    pub segment: u32,
    /// It has all that is live in the checkpoint of this segment, and so in any later one.
    pub as_of: u32,
    /// The low bits of the cluster's id.
    pub cluster: u32,
    pub part: Part,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Segment,
    Index,
    Checkpoint,
}

impl Name {
    fn text(self) -> String {
        match self {
            Name::Segment(segment) => format!("{segment:010}.log"),
            Name::Index(segment) => format!("{segment:010}.index"),
            Name::Checkpoint => "checkpoint".into(),
            Name::Seal => "seal".into(),
            Name::Spare => "spare".into(),
            Name::Reserve => "reserve".into(),
            Name::Torn(segment, offset) => format!("{segment:010}.{offset}.torn"),
            Name::Draft => "draft".into(),
            Name::Lock => "lock".into(),
            Name::BackupLock => "backup.lock".into(),
            Name::Unfinished => "unfinished".into(),
            Name::Ledger => "raft".into(),
            Name::LedgerDraft => "raft.draft".into(),
            Name::BackupRequest => "backup.request".into(),
            Name::Incoming(Incoming { segment, as_of, cluster, part }) => {
                let part = ["log", "index", "checkpoint"][part as usize];
                format!("{segment:010}.{as_of}.{cluster}.incoming-{part}")
            }
            Name::IncomingDraft => "incoming.draft".into(),
        }
    }

    fn parse(text: &str) -> Option<Name> {
        use Name::*;
        let number = |part| text.split('.').nth(part).and_then(|it| it.parse().ok()).unwrap_or(0);
        let [segment, second, cluster] = [0, 1, 2].map(number);
        let numbered = [Segment(segment), Index(segment), Torn(segment, second)];
        let incoming = [Part::Segment, Part::Index, Part::Checkpoint]
            .map(|part| Incoming(self::Incoming { segment, as_of: second, cluster, part }));
        let fixed = [Checkpoint, Seal, Spare, Reserve, Draft, Lock, BackupLock, Unfinished];
        let of_a_node = [Ledger, LedgerDraft, BackupRequest, IncomingDraft];
        let mut all = numbered.into_iter().chain(fixed).chain(of_a_node).chain(incoming);
        all.find(|name| name.text() == text)
    }
}

pub struct Folder {
    path: PathBuf,
    _lock: Option<DataFile>,
}

impl Folder {
    pub fn lock(path: &Path) -> Result<Folder, StoreError> {
        create_durably(path)?;
        let folder = Folder::unlocked(path).locked()?;
        folder.refuse_unfinished()?;
        // Made now, as there may be no room for it when the housekeeper needs it most.
        folder.open_lock(Name::BackupLock)?;
        folder.make_files_private()?;
        Ok(folder)
    }

    /// For files that were copied here, or that an earlier version made. The folder itself may be
    /// shared, so it and other programs' files stay as they are.
    fn make_files_private(&self) -> Result<(), StoreError> {
        let names = fs::list_dir(&self.path).doing("list", &self.path)?;
        let ours = names.iter().filter(|name| name.to_str().and_then(Name::parse).is_some());
        let failures: Vec<_> =
            ours.filter_map(|name| fs::make_private(self.path.join(name)).err()).collect();
        if let Some(error) = failures.first() {
            log::warn!("other users may be able to read the files in {:?}: {error}", self.path);
        }
        Ok(())
    }

    pub fn unlocked(path: &Path) -> Folder {
        Folder { path: path.into(), _lock: None }
    }

    pub fn locked(self) -> Result<Folder, StoreError> {
        match self.try_lock(Name::Lock)? {
            None => Err(StoreError::InUse(self.path)),
            lock => Ok(Folder { _lock: lock, ..self }),
        }
    }

    /// The lock lasts as long as the file that is returned. `None` if another has it.
    pub fn try_lock(&self, name: Name) -> Result<Option<DataFile>, StoreError> {
        let lock = self.open_lock(name)?;
        Ok(lock.try_lock()?.then_some(lock))
    }

    /// Some file systems lock only what is open for writing, and the tools may lack that right.
    fn open_lock(&self, name: Name) -> Result<DataFile, StoreError> {
        self.edit(name).or_else(|error| self.open(name).map_err(|_| error))
    }

    pub fn refuse_unfinished(&self) -> Result<(), StoreError> {
        match self.has(Name::Unfinished)? {
            true => Err(StoreError::Unfinished(self.path.clone())),
            false => Ok(()),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn path_of(&self, name: Name) -> PathBuf {
        self.path.join(name.text())
    }

    /// All the store's files, in order.
    pub fn files(&self) -> Result<Vec<Name>, StoreError> {
        let names = fs::list_dir(&self.path).doing("list", &self.path)?;
        let mut files: Vec<_> =
            names.iter().filter_map(|name| Name::parse(name.to_str()?)).collect();
        files.sort();
        Ok(files)
    }

    /// The segments and then the indexes, each in order.
    pub fn numbered_files(&self) -> Result<Vec<Name>, StoreError> {
        let mut files = self.files()?;
        files.retain(|name| matches!(name, Name::Segment(_) | Name::Index(_)));
        Ok(files)
    }

    pub fn has(&self, name: Name) -> Result<bool, StoreError> {
        fs::exists(self.path_of(name)).doing("look for", &self.path_of(name))
    }

    pub fn open(&self, name: Name) -> Result<DataFile, StoreError> {
        DataFile::open(self.path_of(name), OpenOptions::new().read(true))
    }

    /// Opens or creates a file, keeping what is in it.
    pub fn edit(&self, name: Name) -> Result<DataFile, StoreError> {
        DataFile::open(self.path_of(name), OpenOptions::new().read(true).write(true).create(true))
    }

    pub fn create(&self, name: Name) -> Result<DataFile, StoreError> {
        DataFile::open(
            self.path_of(name),
            OpenOptions::new().read(true).write(true).create(true).truncate(true),
        )
    }

    /// Fails if the file exists.
    pub fn create_new(&self, name: Name) -> Result<DataFile, StoreError> {
        DataFile::open(self.path_of(name), OpenOptions::new().write(true).create_new(true))
    }

    /// Gives `name` new contents in one step, which is durable after the next [`sync`](Self::sync).
    /// Only the housekeeper may call this, as it uses the draft.
    pub fn replace(&self, name: Name, contents: &[u8]) -> Result<(), StoreError> {
        self.replace_through(Name::Draft, name, contents)
    }

    /// Likewise for whoever has a draft of its own.
    pub fn replace_through(
        &self,
        draft: Name,
        name: Name,
        contents: &[u8],
    ) -> Result<(), StoreError> {
        let file = self.create(draft)?;
        file.write(contents, 0)?;
        file.sync()?;
        self.rename(draft, name)
    }

    pub fn rename(&self, from: Name, to: Name) -> Result<(), StoreError> {
        fs::rename(self.path_of(from), self.path_of(to)).doing("rename", &self.path_of(from))
    }

    /// Succeeds if there is no such file.
    pub fn remove(&self, name: Name) -> Result<(), StoreError> {
        match fs::remove_file(self.path_of(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.doing("remove", &self.path_of(name)),
        }
    }

    pub fn sync(&self) -> Result<(), StoreError> {
        fs::sync_dir(&self.path).doing("sync", &self.path)
    }

    pub fn available_bytes(&self) -> Result<u64, StoreError> {
        fs::available_space(&self.path).doing("measure", &self.path)
    }
}

/// A synced file is worth nothing in a folder that power loss can take away. An earlier start may
/// have died between creating a level and syncing it, so every level is synced each time.
pub fn create_durably(path: &Path) -> Result<(), StoreError> {
    fs::create_private_dir_all(path).doing("create", path)?;
    for parent in path.ancestors().skip(1) {
        let parent = if parent.as_os_str().is_empty() { Path::new(".") } else { parent };
        match fs::sync_dir(parent) {
            // We cannot have created anything in a folder that is closed to us or read-only.
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::PermissionDenied
                        | io::ErrorKind::ReadOnlyFilesystem
                        | io::ErrorKind::InvalidInput
                ) =>
            {
                break;
            }
            synced => synced.doing("sync", parent)?,
        }
    }
    Ok(())
}
