//! A `mongod` on loopback, with a folder of its own.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use mongodb::bson::spec::BinarySubtype;
use mongodb::bson::{Binary, Bson, Document, doc};
use mongodb::{Client, Database};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::wait_until;

pub struct Mongod {
    port: u16,
    is_replica_set: bool,
    /// The other members of its replica set, which it founds.
    peers: Vec<Mongod>,
    folder: TempDir,
    child: Mutex<Option<Child>>,
}

impl Mongod {
    pub fn start() -> Mongod {
        Mongod::new(false, Vec::new()).started()
    }

    /// With one member, which is enough for majority reads and retried writes to take their real path.
    pub fn start_replica_set() -> Mongod {
        Mongod::new(true, Vec::new()).started()
    }

    /// It stands for the first primary, except that its URL names all three.
    pub fn start_three_members() -> Mongod {
        let set =
            Mongod::new(true, vec![Mongod::new(true, Vec::new()), Mongod::new(true, Vec::new())]);
        set.peers.iter().for_each(Mongod::launch);
        let set = set.started();
        // A majority write needs a second member, and an election needs both.
        for peer in &set.peers {
            wait_until("a secondary", || {
                peer.hello().is_some_and(|it| it.get_bool("secondary").unwrap())
            });
        }
        set
    }

    fn started(self) -> Mongod {
        self.resume();
        self
    }

    fn new(is_replica_set: bool, peers: Vec<Mongod>) -> Mongod {
        // Below the ports that the kernel hands out, so no other test gets it during an outage.
        let port = std::iter::repeat_with(|| fastrand::u16(10_000..30_000))
            .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok());
        let folder = tempfile::tempdir().unwrap();
        Mongod { port: port.unwrap(), is_replica_set, peers, folder, child: Mutex::default() }
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    fn members(&self) -> impl Iterator<Item = String> {
        [self].into_iter().chain(&self.peers).map(Mongod::address)
    }

    pub fn url(&self) -> String {
        format!("mongodb://{}/objects", self.members().collect::<Vec<_>>().join(","))
    }

    fn launch(&self) {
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
        wait_until("mongod to listen", || {
            let log = || fs::read_to_string(self.folder.path().join("log"));
            assert!(child.try_wait().unwrap().is_none(), "mongod exited: {:?}", log());
            TcpStream::connect(self.address()).is_ok()
        });
    }

    pub fn resume(&self) {
        self.launch();
        wait_until("mongod to take writes", || {
            let Some(hello) = self.hello() else { return false };
            if hello.contains_key("isreplicaset") {
                let members =
                    self.members().zip(0..).map(|(host, id)| doc! { "_id": id, "host": host });
                let set = doc! { "_id": "test", "members": members.collect::<Vec<_>>() };
                let _ = self.try_to_run(doc! { "replSetInitiate": set });
            }
            // A new set would wait ten seconds before its first election.
            if hello.get_bool("secondary").is_ok_and(|it| it) && !self.peers.is_empty() {
                let _ = self.try_to_run(doc! { "replSetStepUp": 1 });
            }
            hello.get_bool("isWritablePrimary").unwrap()
        });
    }

    fn hello(&self) -> Option<Document> {
        self.try_to_run(doc! { "hello": 1 }).ok()
    }

    fn try_to_run(&self, command: Document) -> mongodb::error::Result<Document> {
        self.with_database("admin", async |admin| admin.run_command(command).await)
    }

    #[track_caller]
    pub fn run(&self, command: Document) {
        self.try_to_run(command).unwrap();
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
        self.run(stall);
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
        let url = match name {
            "admin" => format!("mongodb://{}/?directConnection=true", self.address()),
            _ => format!("{}?w=majority", self.url()),
        };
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

    pub fn entries(&self, collection: &str) -> Vec<(u128, Vec<u8>)> {
        let entry = |document: &Document| {
            let [key, value] = ["_id", "v"].map(|name| document.get_binary_generic(name).unwrap());
            (u128::from_be_bytes(key[..].try_into().unwrap()), value.clone())
        };
        self.documents(collection).iter().map(entry).collect()
    }

    pub fn insert(&self, collection: &str, entries: Vec<(u128, Vec<u8>)>) {
        let binary = |bytes| Binary { subtype: BinarySubtype::Generic, bytes };
        let document = |(key, value): (u128, _)| doc! { "_id": binary(key.to_be_bytes().into()), "v": binary(value) };
        self.with_database("objects", async |database| {
            database
                .collection(collection)
                .insert_many(entries.into_iter().map(document))
                .await
                .unwrap();
        });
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
