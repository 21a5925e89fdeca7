//! A server process, its folder, and a look at what it has stored.

use std::fs::{self, File};
use std::ops::Deref;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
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
                .filter_map(|file| {
                    Some(file.unwrap().file_name().to_str()?.strip_suffix(".redb")?.into())
                })
                .collect(),
            Backing::Mongo(mongod) => mongod.collections(),
        };
        names.retain(|name: &String| name != "control");
        names.sort();
        names
    }

    /// How many records and how many chunks there are. An embedded store's server has to be stopped.
    pub fn census(&self, folder: &Folder) -> (usize, usize) {
        let keys_of = |partition: String| match self {
            Backing::Embedded => {
                let database =
                    redb::Database::open(folder.path(&format!("data/store/{partition}.redb")));
                let database = database.unwrap();
                let table = database
                    .begin_read()
                    .unwrap()
                    .open_table(TableDefinition::<u128, &[u8]>::new("entries"));
                table.unwrap().iter().unwrap().map(|entry| entry.unwrap().0.value()).collect()
            }
            Backing::Mongo(mongod) => mongod.keys(&partition),
        };
        let of_objects =
            self.partitions(folder).into_iter().flat_map(keys_of).filter(|key| key >> 120 == 1);
        let (records, chunks): (Vec<u128>, Vec<u128>) = of_objects.partition(|key| key << 72 == 0);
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
                    let path = folder.path(&format!("data/store/{partition}.redb"));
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
        let files = fs::read_dir(self.path("data/store")).unwrap();
        files.filter_map(|file| Some(file.ok()?.metadata().ok()?.blocks() * 512)).sum()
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
        kill_process(Pid::from_child(self.child.as_ref().unwrap()), Signal::TERM).unwrap();
        let status = eventually("the server to exit", || self.child.as_mut()?.try_wait().unwrap());
        self.child = None;
        assert!(status.success() && !self.log().contains("panicked"), "{status}");
    }

    #[track_caller]
    pub fn kill_and_restart(&mut self) {
        self.kill();
        self.resume();
    }

    pub fn limit_files_to(&self, bytes: Option<u64>) {
        let pid = Pid::from_child(self.child.as_ref().unwrap());
        prlimit(Some(pid), Resource::Fsize, Rlimit { current: bytes, maximum: None }).unwrap();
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
