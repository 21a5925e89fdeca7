//! How the store fails.

use std::io;
use std::path::{Path, PathBuf};

use plainsail::WaitError;

/// A fault in the data folder, or in getting at it.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// Another process has the folder.
    #[error(
        "another process is using the data folder {0:?}; stop it, or choose another with --data"
    )]
    InUse(PathBuf),
    /// A single server was given a node's folder.
    #[error(
        "the data folder {0:?} belongs to a node of a cluster; start it with --node, --cluster and \
         --cluster-secret, or make a single server of a backup"
    )]
    InCluster(PathBuf),
    /// A backup could lack messages that were confirmed.
    #[error(
        "the node in {0:?} has not caught up with a leader; back up another node, or stop this \
         one to copy what it has"
    )]
    Behind(PathBuf),
    /// A node was stopped in the middle of a change to several files.
    #[error("the node in {0:?} was interrupted while it changed its files; start it once")]
    Interrupted(PathBuf),
    /// This node no longer leads its cluster.
    #[error("the cluster is changing its leader")]
    Deposed,
    /// A tool was pointed at something else.
    #[error("{0:?} is not a data folder")]
    NotADataFolder(PathBuf),
    /// A tool was asked to write where something is already, or into its source.
    #[error("{0:?} is not empty, or lies within the data folder; choose another with --to")]
    UnfitTarget(PathBuf),
    /// A tool stopped before it had filled the folder.
    #[error("{0:?} is an unfinished backup or salvage; delete it and make another")]
    Unfinished(PathBuf),
    /// Bytes that were once durable are wrong or missing.
    #[error("{path:?} is damaged at offset {offset}: {problem}")]
    Damaged {
        /// The file.
        path: PathBuf,
        /// Where in it.
        offset: u64,
        /// What was found.
        problem: String,
    },
    /// A file comes from a later release.
    #[error("{path:?} has format version {version}, which needs a later plainsail-queue")]
    TooNew {
        /// The file.
        path: PathBuf,
        /// Its format version.
        version: u32,
    },
    /// The operating system refused a call on a file.
    #[error("cannot {action} {path:?}: {error}")]
    File {
        /// What was tried.
        action: &'static str,
        /// On what.
        path: PathBuf,
        /// The refusal.
        error: io::Error,
    },
    /// A helper coroutine has a bug.
    #[error("the {0} panicked")]
    Panicked(&'static str),
    /// A coroutine could not start or was cancelled.
    #[error(transparent)]
    Runtime(#[from] io::Error),
}

impl StoreError {
    pub(in crate::store) fn damaged(
        path: &Path,
        offset: u64,
        problem: impl Into<String>,
    ) -> StoreError {
        StoreError::Damaged { path: path.into(), offset, problem: problem.into() }
    }

    /// Whether it is about bytes that cannot be had, which need not stop everything else.
    pub(in crate::store) fn is_unreadable(&self) -> bool {
        matches!(self, StoreError::Damaged { .. } | StoreError::File { action: "read", .. })
    }

    /// Whether the call may be repeated once there is room. A failed sync never may: the kernel
    /// has dropped the pages, and would call the next sync a success.
    pub(crate) fn is_out_of_space(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, StoreError::File { action, error, .. }
            if *action != "sync" && matches!(error.kind(), StorageFull | QuotaExceeded))
    }
}

impl From<WaitError> for StoreError {
    fn from(error: WaitError) -> Self {
        StoreError::Runtime(error.into())
    }
}

pub trait FileResult<T> {
    /// Says which call on which file this was.
    fn doing(self, action: &'static str, path: &Path) -> Result<T, StoreError>;
}

impl<T> FileResult<T> for io::Result<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T, StoreError> {
        self.map_err(|error| StoreError::File { action, path: path.into(), error })
    }
}
