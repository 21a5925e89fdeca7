//! A server process, its folder, and a look at what it has stored.

use std::fs::{self, File};
use std::ops::Deref;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use redb::{ReadableDatabase, ReadableTable, TableDefinition};
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Api, Mongod, eventually, groups, wait_until};

const BINARY: &str = env!("CARGO_BIN_EXE_plainsail-objects");

pub enum Backing {
    Embedded,
    Mongo(Mongod),
}

impl Backing {
    /// As `--backend` takes it.
    pub fn name(&self) -> String {
        match self {
            Backing::Embedded => "embedded".into(),
            Backing::Mongo(mongod) => mongod.url(),
        }
    }

    /// For after a kill, as a write that lands after the next start's clean-up leaves spare chunks.
    pub fn await_late_writes(&self) {
        if let Backing::Mongo(mongod) = self {
            mongod.await_no_clients();
        }
    }

    /// Those of objects, sorted.
    pub fn partitions(&self, folder: &Folder) -> Vec<String> {
        let mut names = match self {
            Backing::Embedded => fs::read_dir(folder.path("data/store"))
                .unwrap()
                .map(|file| file.unwrap().file_name().into_string().unwrap())
                .collect(),
            Backing::Mongo(mongod) => mongod.collections(),
        };
        names.retain(|name: &String| name.contains("-group-"));
        names.sort();
        names
    }

    /// How many records and how many chunks there are. An embedded store's server has to be stopped.
    pub fn census(&self, folder: &Folder) -> (usize, usize) {
        let entries_of = |partition: String| match self {
            Backing::Embedded => entries_in(&folder.path(&format!("data/store/{partition}"))),
            Backing::Mongo(mongod) => mongod.entries(&partition),
        };
        let is_wanted =
            |(key, value): &(u128, Vec<u8>)| key >> 120 == 1 && !value.starts_with(br#"{"gone""#);
        let of_objects = self.partitions(folder).into_iter().flat_map(entries_of).filter(is_wanted);
        let (records, chunks): (Vec<u128>, Vec<u128>) =
            of_objects.map(|(key, _)| key).partition(|key| key << 72 == 0);
        (records.len(), chunks.len())
    }

    /// Flips a bit in the day partitions' stored copies of `marker`, with the server stopped.
    pub fn damage(&self, folder: &Folder, marker: &[u8]) {
        let mut count = 0;
        let mut flip = |bytes: &mut Vec<u8>| {
            let places: Vec<_> = memchr::memmem::find_iter(bytes, marker).collect();
            places.iter().for_each(|&place| bytes[place] ^= 1);
            count += places.len();
        };
        for partition in self.partitions(folder).iter().filter(|name| name.starts_with("day-")) {
            match self {
                Backing::Embedded => {
                    let path = folder.path(&format!("data/store/{partition}/log"));
                    let mut bytes = fs::read(&path).unwrap();
                    flip(&mut bytes);
                    fs::write(path, bytes).unwrap();
                }
                Backing::Mongo(mongod) => mongod.edit_values(partition, &mut flip),
            }
        }
        assert!(count > 0, "the marker is not stored");
    }
}

fn entries_in(partition: &Path) -> Vec<(u128, Vec<u8>)> {
    const HEADER_BYTES: u64 = 44;
    let index = redb::Database::open(partition.join("index")).unwrap();
    let places = TableDefinition::<u128, (u64, u32)>::new("places");
    let places = index.begin_read().unwrap().open_table(places).unwrap();
    let log = File::open(partition.join("log")).unwrap();
    let entries = places.iter().unwrap().map(Result::unwrap).map(|(key, place)| {
        let (offset, length) = place.value();
        let mut value = vec![0; length as usize];
        log.read_exact_at(&mut value, offset + HEADER_BYTES).unwrap();
        (key.value(), value)
    });
    entries.collect()
}

/// `path` and all that is in it.
fn tree(path: PathBuf) -> Vec<PathBuf> {
    let children = fs::read_dir(&path).into_iter().flatten().flatten();
    children.flat_map(|child| tree(child.path())).chain([path]).collect()
}

fn disk_bytes(paths: impl Iterator<Item = PathBuf>) -> u64 {
    paths.filter_map(|path| Some(path.metadata().ok()?.blocks() * 512)).sum()
}

/// A working directory with a config file.
pub struct Folder {
    root: TempDir,
    backend: String,
}

impl Folder {
    pub fn new(backend: &str, overrides: Value) -> Folder {
        let folder = Folder { root: tempfile::tempdir().unwrap(), backend: backend.into() };
        folder.configure(overrides);
        folder
    }

    pub fn configure(&self, overrides: Value) {
        let mut config = json!({
            "data": self.path("data"), "http": "127.0.0.1:0", "backend": self.backend, "groups": groups(),
        });
        config.as_object_mut().unwrap().extend(overrides.as_object().unwrap().clone());
        fs::write(self.path("next.json"), config.to_string()).unwrap();
        fs::rename(self.path("next.json"), self.path("config.json")).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    /// The disk space that the embedded store takes.
    pub fn store_bytes(&self) -> u64 {
        disk_bytes(tree(self.path("data/store")).into_iter())
    }

    /// The part of that which the day partitions' logs take.
    pub fn log_bytes(&self) -> u64 {
        let is_days_log =
            |path: &PathBuf| path.ends_with("log") && path.to_str().unwrap().contains("/day-");
        disk_bytes(tree(self.path("data/store")).into_iter().filter(is_days_log))
    }

    /// Whether any file in the data folder has these bytes.
    pub fn contains(&self, bytes: &[u8]) -> bool {
        let mut files = tree(self.path("data")).into_iter().filter_map(|path| fs::read(path).ok());
        files.any(|file| memchr::memmem::find(&file, bytes).is_some())
    }

    #[track_caller]
    pub fn assert_private(&self, name: &str) {
        for path in tree(self.path(name)) {
            assert_eq!(path.metadata().unwrap().mode() & 0o077, 0, "{path:?} is open to others");
        }
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        self.command_for(BINARY, arguments)
    }

    fn command_for(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(&self.root).env_clear().env("PLAINSAIL_THREADS", "2");
        command
    }
}

pub struct Server {
    pub folder: Folder,
    pub flags: Vec<String>,
    api: Api,
    child: Option<Child>,
}

impl Deref for Server {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Server {
    #[track_caller]
    pub fn start(backend: &str, overrides: Value) -> Server {
        let mut server = Server::prepare(backend, overrides);
        server.resume();
        server
    }

    pub fn prepare(backend: &str, overrides: Value) -> Server {
        let flags = vec!["--config=config.json".into()];
        Server { folder: Folder::new(backend, overrides), flags, api: Api::new(""), child: None }
    }

    /// Each start picks another port.
    #[track_caller]
    pub fn resume(&mut self) {
        assert!(self.try_to_start(), "it did not start");
    }

    /// What it says as it refuses to start.
    #[track_caller]
    pub fn refusal(&mut self) -> String {
        assert!(!self.try_to_start(), "it started");
        assert_eq!(self.child.take().unwrap().wait().unwrap().code(), Some(1));
        self.log()
    }

    fn try_to_start(&mut self) -> bool {
        assert!(self.child.is_none(), "it is running already");
        // With the signal ignored, a write past `limit_files_to` fails as on a full disk.
        let mut serve =
            self.folder.command_for("/bin/sh", &["-c", "trap '' XFSZ; exec \"$@\"", "sh", BINARY]);
        serve.arg("serve").args(&self.flags);
        self.child =
            Some(serve.stderr(File::create(self.folder.path("stderr")).unwrap()).spawn().unwrap());
        eventually("the server to start", || {
            if let Some((_, rest)) = self.log().split_once(" listening on ") {
                self.api = Api::new(rest.split_once('\n')?.0);
                return Some(true);
            }
            self.child.as_mut()?.try_wait().unwrap().map(|_| false)
        })
    }

    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        let status = eventually("the server to exit", || self.child.as_mut()?.try_wait().unwrap());
        self.child = None;
        assert!(status.success() && !self.log().contains("panicked"), "{status}");
    }

    #[track_caller]
    pub fn kill_and_restart(&mut self) {
        self.kill();
        self.resume();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.child.as_ref().unwrap()), signal).unwrap();
    }

    pub fn limit_files_to(&self, bytes: Option<u64>) {
        self.limit(Resource::Fsize, Rlimit { current: bytes, maximum: None });
    }

    /// Until it restarts, it has only the files and connections that it has now.
    pub fn forbid_opening_files(&self) {
        self.limit(Resource::Nofile, Rlimit { current: Some(1), maximum: Some(1) });
    }

    fn limit(&self, resource: Resource, limit: Rlimit) {
        prlimit(Some(Pid::from_child(self.child.as_ref().unwrap())), resource, limit).unwrap();
    }

    #[track_caller]
    pub fn kill(&mut self) {
        let mut child = self.child.take().expect("it is running");
        child.kill().unwrap();
        assert_eq!(child.wait().unwrap().code(), None, "it had exited by itself");
        assert!(!self.log().contains("panicked"));
    }

    /// Since its last start.
    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path("stderr")).unwrap_or_default()
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        wait_until(text, || self.log().contains(text));
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
        // Shown only for a test that fails.
        eprintln!("the server's log:\n{}", self.log());
    }
}
