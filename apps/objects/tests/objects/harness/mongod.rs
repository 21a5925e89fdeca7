//! A MongoDB database for one test. Tests that do nothing to the server itself share one.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::Duration;

use mongodb::Database;
use mongodb::bson::spec::BinarySubtype;
use mongodb::bson::{Binary, Bson, Document, doc};
use parking_lot::Mutex;
use rustix::process::Signal;

use super::member::{self, Member};
use super::{Backing, eventually, wait_until};

const PRIMARY: &str = "isWritablePrimary";

#[derive(Clone)]
pub struct Mongod {
    /// A standalone server, or a replica set. The first is the first primary.
    members: Arc<[Member]>,
    pub database: String,
    /// Of the URL.
    options: String,
}

impl Mongod {
    pub fn start() -> Mongod {
        Mongod::of([Member::start(false)])
    }

    /// With one member, which is enough for majority reads and retried writes to take their real path.
    pub fn start_replica_set() -> Mongod {
        Mongod::of([Member::start(true)])
    }

    pub fn start_three_members() -> Mongod {
        Mongod::of([true; 3].map(Member::start))
    }

    /// A new database on a standalone server that other tests are using too.
    pub fn shared() -> Mongod {
        static SERVER: LazyLock<Mongod> =
            LazyLock::new(|| Mongod::of([Member::start_for_good(false)]));
        SERVER.new_database()
    }

    /// Runs `test` on a new database of a replica set of three, whose primary steps down as the first
    /// object arrives. The store has to ride that out without a failed call.
    pub fn through_an_election(test: fn(&Backing)) {
        static SET: LazyLock<Mutex<Mongod>> =
            LazyLock::new(|| Mongod::of([true; 3].map(Member::start_for_good)).into());
        // One test at a time, as the driver repeats a call only once.
        let shared = SET.lock();
        let mut set = shared.new_database();
        set.options += "&serverSelectionTimeoutMS=60000";
        let is_over = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                set.await_an_object_unless(&is_over);
                set.step_down();
            });
            let outcome = scope.spawn(|| test(&Backing::Mongo(set.clone()))).join();
            is_over.store(true, Ordering::SeqCst);
            outcome.unwrap();
        });
    }

    fn of(members: impl Into<Arc<[Member]>>) -> Mongod {
        let mongod =
            Mongod { members: members.into(), database: "objects".into(), options: String::new() };
        let (first, others) = mongod.members.split_first().unwrap();
        if !first.says(PRIMARY) {
            let hosts = mongod.members.iter().map(Member::address);
            let members: Vec<_> =
                hosts.zip(0..).map(|(host, id)| doc! { "_id": id, "host": host }).collect();
            // Members find a new primary by their heartbeats.
            let settings = doc! { "heartbeatIntervalMillis": 250 };
            let set = doc! { "_id": "test", "members": members, "settings": settings };
            first.run(doc! { "replSetInitiate": set }).unwrap();
            others.iter().for_each(|it| wait_until("a secondary", || it.says("secondary")));
            elect_one_of(std::slice::from_ref(first));
        }
        mongod
    }

    fn new_database(&self) -> Mongod {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let database = format!("objects{}", MADE.fetch_add(1, Ordering::Relaxed));
        Mongod { members: self.members.clone(), options: format!("?appName={database}"), database }
    }

    /// That of the first member.
    pub fn address(&self) -> String {
        self.members[0].address()
    }

    fn url_without_options(&self) -> String {
        let hosts: Vec<_> = self.members.iter().map(Member::address).collect();
        format!("mongodb://{}/{}", hosts.join(","), self.database)
    }

    pub fn url(&self) -> String {
        self.url_without_options() + &self.options
    }

    /// A server that other tests are using must be left alone.
    #[track_caller]
    fn own_first_member(&self) -> &Member {
        assert!(self.options.is_empty(), "this mongod is shared");
        &self.members[0]
    }

    pub fn kill(&self) {
        self.own_first_member().kill();
    }

    pub fn resume(&self) {
        self.own_first_member().launch();
        wait_until("mongod to take writes", || self.members[0].says(PRIMARY));
    }

    pub fn signal(&self, signal: Signal) {
        self.own_first_member().signal(signal);
    }

    #[track_caller]
    pub fn run(&self, command: Document) {
        self.own_first_member().run(command).unwrap();
    }

    /// After a [`kill`](Self::kill), holds the election that would otherwise come in ten seconds.
    pub fn elect_a_successor(&self) {
        elect_one_of(&self.members[1..]);
    }

    fn primary(&self) -> &Member {
        eventually("a primary", || self.members.iter().find(|it| it.says(PRIMARY)))
    }

    fn step_down(&self) {
        let old = self.primary();
        old.run(doc! { "replSetStepDown": 60, "secondaryCatchUpPeriodSecs": 50 }).unwrap();
        assert_ne!(self.primary().address(), old.address());
        old.run(doc! { "replSetFreeze": 0 }).unwrap();
    }

    fn await_an_object_unless(&self, is_over: &AtomicBool) {
        self.with_database(async |database| {
            let names = async || database.list_collection_names().await.unwrap();
            while !is_over.load(Ordering::SeqCst)
                && !names().await.iter().any(|it| it.contains("-group-"))
            {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        });
    }

    /// From now on writes become visible, and wait in vain for the journal.
    pub fn stall_journal(&self) {
        let stall =
            doc! { "configureFailPoint": "pauseJournalFlusherBeforeFlush", "mode": "alwaysOn" };
        self.run(stall);
    }

    /// Of a shared server, whose URL names its clients after their database.
    pub fn await_no_clients(&self) {
        assert!(self.options.contains("appName"));
        let clients = [
            doc! { "$currentOp": { "idleConnections": true } },
            doc! { "$match": { "appName": &self.database } },
        ];
        for member in self.members.iter() {
            wait_until("mongod's clients to go", || {
                member.as_admin(async |admin| {
                    !admin.aggregate(clients.clone()).await.unwrap().advance().await.unwrap()
                })
            });
        }
    }

    fn with_database<T>(&self, work: impl AsyncFnOnce(Database) -> T) -> T {
        let url = format!("{}?w=majority", self.url_without_options());
        member::with_database(&url, &self.database, work)
    }

    pub fn collections(&self) -> Vec<String> {
        self.with_database(async |database| database.list_collection_names().await.unwrap())
    }

    fn documents(&self, collection: &str) -> Vec<Document> {
        self.with_database(async |database| {
            let mut cursor = database
                .collection(collection)
                .find(doc! {})
                .batch_size(u32::from(u16::MAX))
                .await
                .unwrap();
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
        self.insert_documents(collection, entries.into_iter().map(document).collect());
    }

    /// Its documents as BSON, end to end.
    pub fn dump(&self, collection: &str) -> Vec<u8> {
        let mut dump = Vec::new();
        self.documents(collection).iter().for_each(|it| it.to_writer(&mut dump).unwrap());
        dump
    }

    pub fn restore(&self, collection: &str, mut dump: &[u8]) {
        let next = || (!dump.is_empty()).then(|| Document::from_reader(&mut dump).unwrap());
        self.insert_documents(collection, std::iter::from_fn(next).collect());
    }

    fn insert_documents(&self, collection: &str, documents: Vec<Document>) {
        self.with_database(async |database| {
            database.collection::<Document>(collection).insert_many(documents).await.unwrap();
        });
    }

    pub fn edit_values(&self, collection: &str, edit: &mut dyn FnMut(&mut Vec<u8>)) {
        let documents = self.documents(collection);
        self.with_database(async |database| {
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

fn elect_one_of(members: &[Member]) {
    wait_until("an election", || {
        members.iter().any(|member| {
            let _ = member.run(doc! { "replSetStepUp": 1 });
            member.says(PRIMARY)
        })
    });
}
