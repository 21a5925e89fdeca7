//! A `mongod` on loopback, with a folder of its own.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use mongodb::bson::{Bson, Document, doc};
use mongodb::{Client, Database};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::wait_until;

pub struct Mongod {
    port: u16,
    is_replica_set: bool,
    folder: TempDir,
    child: Mutex<Option<Child>>,
}

impl Mongod {
    pub fn start() -> Mongod {
        Mongod::launch(false)
    }

    /// With one member, which is enough for majority reads and retried writes to take their real path.
    pub fn start_replica_set() -> Mongod {
        Mongod::launch(true)
    }

    fn launch(is_replica_set: bool) -> Mongod {
        // Below the ports that the kernel hands out, so no other test gets it during an outage.
        let port = std::iter::repeat_with(|| fastrand::u16(10_000..30_000))
            .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok());
        let folder = tempfile::tempdir().unwrap();
        let mongod =
            Mongod { port: port.unwrap(), is_replica_set, folder, child: Mutex::default() };
        mongod.resume();
        mongod
    }

    pub fn url(&self) -> String {
        format!("mongodb://127.0.0.1:{}/objects", self.port)
    }

    pub fn resume(&self) {
        let mut command = Command::new(env::var_os("MONGOD").unwrap_or("mongod".into()));
        command
            .args(["--bind_ip", "127.0.0.1", "--port", &self.port.to_string(), "--nounixsocket"])
            .args(["--wiredTigerCacheSizeGB", "0.25", "--dbpath", ".", "--logpath", "log"])
            .args(["--setParameter", "diagnosticDataCollectionEnabled=false"])
            .args(["--setParameter", "enableTestCommands=true"])
            .args(self.is_replica_set.then_some("--replSet=test"))
            .current_dir(&self.folder)
            .stdout(Stdio::null());
        let mut child = self.child.lock();
        let child =
            child.insert(command.spawn().expect("mongod is neither in $MONGOD nor on the PATH"));
        wait_until("mongod to take writes", || {
            if TcpStream::connect(("127.0.0.1", self.port)).is_err()
                && child.try_wait().unwrap().is_none()
            {
                return false;
            }
            let log = || fs::read_to_string(self.folder.path().join("log"));
            assert!(child.try_wait().unwrap().is_none(), "mongod exited: {:?}", log());
            self.with_database("admin", async |admin| {
                let Ok(hello) = admin.run_command(doc! { "hello": 1 }).await else { return false };
                if hello.contains_key("isreplicaset") {
                    let members = [doc! { "_id": 0, "host": format!("127.0.0.1:{}", self.port) }];
                    let set = doc! { "_id": "test", "members": members.as_slice() };
                    let _ = admin.run_command(doc! { "replSetInitiate": set }).await;
                }
                hello.get_bool("isWritablePrimary").unwrap()
            })
        });
    }

    pub fn kill(&self) {
        if let Some(mut child) = self.child.lock().take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    /// From now on writes become visible, and wait in vain for the journal.
    pub fn stall_journal(&self) {
        let stall =
            doc! { "configureFailPoint": "pauseJournalFlusherBeforeFlush", "mode": "alwaysOn" };
        self.with_database("admin", async |admin| admin.run_command(stall).await.unwrap());
    }

    pub fn await_no_clients(&self) {
        let clients = [
            doc! { "$currentOp": { "idleConnections": true } },
            doc! { "$match": { "appName": "plainsail-objects" } },
        ];
        wait_until("mongod's clients to go", || {
            self.with_database("admin", async |admin| {
                !admin.aggregate(clients.clone()).await.unwrap().advance().await.unwrap()
            })
        });
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.child.lock().as_ref().unwrap()), signal).unwrap();
    }

    fn with_database<T>(&self, name: &str, work: impl AsyncFnOnce(Database) -> T) -> T {
        let url = format!("{}?directConnection=true&serverSelectionTimeoutMS=5000", self.url());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime
            .block_on(async { work(Client::with_uri_str(url).await.unwrap().database(name)).await })
    }

    pub fn collections(&self) -> Vec<String> {
        self.with_database("objects", async |database| {
            database.list_collection_names().await.unwrap()
        })
    }

    fn documents(&self, collection: &str) -> Vec<Document> {
        self.with_database("objects", async |database| {
            let mut cursor = database.collection(collection).find(doc! {}).await.unwrap();
            let mut documents = Vec::new();
            while cursor.advance().await.unwrap() {
                documents.push(cursor.deserialize_current().unwrap());
            }
            documents
        })
    }

    pub fn keys(&self, collection: &str) -> Vec<u128> {
        let key = |it: &Document| it.get_binary_generic("_id").unwrap()[..].try_into().unwrap();
        self.documents(collection).iter().map(key).map(u128::from_be_bytes).collect()
    }

    pub fn edit_values(&self, collection: &str, edit: &mut dyn FnMut(&mut Vec<u8>)) {
        let documents = self.documents(collection);
        self.with_database("objects", async |database| {
            for mut document in documents {
                let Some(Bson::Binary(value)) = document.get_mut("v") else { panic!("no value") };
                edit(&mut value.bytes);
                let same = doc! { "_id": document.get("_id") };
                database
                    .collection::<Document>(collection)
                    .replace_one(same, document)
                    .await
                    .unwrap();
            }
        });
    }
}

impl Drop for Mongod {
    fn drop(&mut self) {
        self.kill();
    }
}
