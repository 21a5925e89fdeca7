//! A MongoDB database with one collection for each partition, and `{_id: key, v: value}` for an entry.
//!
//! Reads go to the primary, and every write waits for the journals of a majority. The driver forbids
//! dropping its futures, so a call that times out runs on, and may take effect at any later time.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use mongodb::bson::raw::cstr;
use mongodb::bson::spec::BinarySubtype;
use mongodb::bson::{Binary, Document, RawBinaryRef, RawDocument, RawDocumentBuf, doc};
use mongodb::error::ErrorKind;
use mongodb::options::{
    ClientOptions, CollectionOptions, FindOptions, ReadConcern, ReadPreference, WriteConcern,
};
use mongodb::{Client, Collection, Database};
use parking_lot::Mutex;
use plainsail::future::finish_on_tokio;
use plainsail::{shield, time};

use super::{Backend, Batch, Entry, Key, Keys};
use crate::error::{Error, Result};

const DATABASE_DEFAULT: &str = "plainsail_objects";
const SELECTION_TIMEOUT_DEFAULT: Duration = Duration::from_secs(2);
/// What a call may take on top of that, before a server that hangs counts as unreachable.
const REPLY_TIMEOUT: Duration = Duration::from_secs(5);
/// Too short for a standalone server to restart as a member of a replica set and be elected.
const ROLE_KNOWN_FOR: Duration = Duration::from_secs(1);
const NEW_TERM_PAUSE: Duration = Duration::from_millis(20);
const CONNECTIONS_DEFAULT: u32 = 64;
const DUPLICATE_KEY: i32 = 11000;
const QUERY_PLAN_KILLED: i32 = 175;
const UUID_MISMATCH: i32 = 361;
const UNAUTHORIZED: i32 = 13;
const UNKNOWN_FIELD: i32 = 40415;
/// With this many calls that timed out and have not ended, no more are made.
const OVERDUE_CALLS_MAX: usize = 1024;

pub struct Mongo {
    /// Apart, so that writes that hang cannot take the connections that reads need.
    reads: Lane,
    writes: Lane,
    /// The hosts and the database, without credentials.
    name: String,
    /// Whether the server is a standalone one, and when it said so.
    role: Mutex<Option<(bool, Instant)>>,
}

/// A client with connections of its own.
struct Lane {
    database: Database,
    is_for_writes: bool,
    timeout: Duration,
    /// Each call that has timed out holds a clone until it ends.
    overdue: Arc<()>,
}

impl Mongo {
    /// Does not connect yet. No error repeats any part of `url`, which may hold a password.
    pub fn new(url: &str) -> Result<Mongo> {
        let malformed = || {
            let form = "mongodb://[USER:PASSWORD@]HOST[:PORT][,...][/DATABASE][?OPTIONS]";
            Error::Backend(format!(
                "the MongoDB URL is malformed or has an unknown option; write {form}, \
                 and percent-encode any of @ : / ? % in the password"
            ))
        };
        // Part of such a password would pass for a host or a database, and those are logged.
        let after_hosts = url.trim_start_matches("mongodb://").split_once(['/', '?']);
        if after_hosts.is_some_and(|(_, rest)| rest.contains('@')) {
            return Err(malformed());
        }
        finish_on_tokio(configure(url.to_owned()))?.map_err(|_| malformed())
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// A standalone server answers a majority write before its journal has it, even with `j: true`
    /// (seen in 8.3). It does wait for `w: 1`, and one is all the majority that it has.
    fn durable_collection(&self, partition: &str) -> Result<Collection<RawDocumentBuf>> {
        let mut options = CollectionOptions::default();
        options.write_concern = self.is_standalone()?.then(|| journaled(WriteConcern::nodes(1)));
        Ok(self.writes.database.collection_with_options(partition, options))
    }

    fn is_standalone(&self) -> Result<bool> {
        let known = self.role.lock().filter(|&(_, since)| time::now() < since + ROLE_KNOWN_FOR);
        known.map_or_else(|| self.ask_whether_standalone(), |(is_standalone, _)| Ok(is_standalone))
    }

    /// Also waits out the first moments of a new primary. Until a majority has a write of its own, it
    /// may answer majority reads without the last writes that its predecessor acknowledged.
    fn ask_whether_standalone(&self) -> Result<bool> {
        let now = time::now();
        while time::now() < now + self.reads.timeout {
            let database = self.reads.database.clone();
            let hello = async move { database.run_command(doc! { "hello": 1 }).await };
            let role = self.reads.run(hello)?;
            let term_of = |write| {
                role.get_document("lastWrite").ok()?.get_document(write).ok()?.get_i64("t").ok()
            };
            if term_of("majorityOpTime").is_none_or(|term| Some(term) >= term_of("opTime")) {
                // A router says so in `msg`.
                let marks = ["setName", "isreplicaset", "msg"];
                let is_standalone = !marks.iter().any(|mark| role.contains_key(mark));
                *self.role.lock() = Some((is_standalone, now));
                return Ok(is_standalone);
            }
            time::sleep(NEW_TERM_PAUSE)?;
        }
        Err(Error::unreachable("no majority follows the new primary".into()))
    }

    /// Runs a write that does no harm if it is repeated, and that the driver would not repeat after
    /// an election.
    fn write_again_if_need_be<F: Future<Output = mongodb::error::Result<()>> + Send>(
        &self,
        partition: &str,
        write: impl Fn(Collection<RawDocumentBuf>) -> F + Send + 'static,
    ) -> Result<()> {
        let collection = self.durable_collection(partition)?;
        self.writes.run(async move {
            let mut outcome = write(collection.clone()).await;
            // The first repeat may be what tells the driver that its primary has stepped down.
            for _ in 0..2 {
                if outcome.as_ref().is_err_and(was_sent) {
                    outcome = write(collection.clone()).await.or(outcome);
                }
            }
            outcome
        })
    }

    /// At most `limit` documents, in the order of their keys.
    fn find<T: Send + 'static>(
        &self,
        partition: &str,
        filter: Document,
        projection: Option<Document>,
        limit: usize,
        parse: fn(&RawDocument) -> Option<T>,
    ) -> Result<Vec<T>> {
        self.is_standalone()?;
        let collection = self.reads.database.collection::<RawDocumentBuf>(partition);
        let options = FindOptions::builder()
            .sort(doc! { "_id": 1 })
            .projection(projection)
            .limit(limit as i64)
            .batch_size(limit as u32 + 1)
            .build();
        let parsed = self.reads.run(async move {
            let read = async || {
                let query = collection.find(filter.clone()).with_options(options.clone());
                let (mut cursor, mut parsed) = (query.await?, Vec::new());
                while cursor.advance().await? {
                    parsed.push(parse(cursor.current()));
                }
                mongodb::error::Result::Ok(parsed.into_iter().collect::<Option<_>>())
            };
            match read().await {
                // The partition was dropped under the query, which is no outage.
                Err(error) if has_code(&error, QUERY_PLAN_KILLED) => read().await,
                read => read,
            }
        })?;
        parsed.ok_or_else(|| Error::Damaged(format!("a document in {partition}")))
    }
}

impl Lane {
    fn run<T: Send + 'static>(
        &self,
        call: impl Future<Output = mongodb::error::Result<T>> + Send + 'static,
    ) -> Result<T> {
        if Arc::strong_count(&self.overdue) > OVERDUE_CALLS_MAX {
            return Err(Error::unreachable("earlier calls are still without a reply".into()));
        }
        let kept_by_call = Arc::new(OnceLock::new());
        let keeper = kept_by_call.clone();
        let call = async move {
            let _keeper = keeper;
            call.await
        };
        // A caller that gave up would clean up while its write was still on the way.
        match shield(|| time::timeout(self.timeout, || finish_on_tokio(call))) {
            Ok(outcome) => outcome.map_err(|error| self.classify(error)),
            Err(error) if error.kind() == io::ErrorKind::TimedOut => {
                kept_by_call.get_or_init(|| self.overdue.clone());
                let cause = format!("no reply within {:?}", self.timeout);
                Err(Error::Unreachable { cause, is_in_doubt: self.is_for_writes })
            }
            Err(error) => Err(Error::Backend(format!("the MongoDB driver failed: {error}"))),
        }
    }

    /// Whatever waiting will not cure is a failure. All else, such as an election, is an outage.
    fn classify(&self, error: mongodb::error::Error) -> Error {
        let is_lasting = match &*error.kind {
            ErrorKind::Command(refusal) => refusal.code == UNAUTHORIZED,
            ErrorKind::Authentication { .. }
            | ErrorKind::IncompatibleServer { .. }
            | ErrorKind::InvalidArgument { .. } => true,
            _ => false,
        };
        let is_in_doubt = self.is_for_writes && was_sent(&error);
        match is_lasting {
            true => Error::Backend(format!("MongoDB refuses: {}", error.kind)),
            false => Error::Unreachable { cause: error.kind.to_string(), is_in_doubt },
        }
    }
}

async fn configure(url: String) -> mongodb::error::Result<Mongo> {
    let mut options = ClientOptions::parse(url).await?;
    options.write_concern = Some(journaled(WriteConcern::majority()));
    options.read_concern = Some(ReadConcern::majority());
    options.selection_criteria = Some(ReadPreference::Primary.into());
    options.max_pool_size.get_or_insert(CONNECTIONS_DEFAULT);
    options.app_name.get_or_insert_with(|| env!("CARGO_PKG_NAME").into());
    let selection = *options.server_selection_timeout.get_or_insert(SELECTION_TIMEOUT_DEFAULT);
    let database = options.default_database.clone().unwrap_or_else(|| DATABASE_DEFAULT.into());
    let hosts: Vec<_> = options.hosts.iter().map(ToString::to_string).collect();
    let name = format!("mongodb://{}/{database}", hosts.join(","));
    let lane = |is_for_writes| {
        let database = Client::with_options(options.clone())?.database(&database);
        let timeout = selection + REPLY_TIMEOUT;
        Ok::<_, mongodb::error::Error>(Lane {
            database,
            is_for_writes,
            timeout,
            overdue: Arc::default(),
        })
    };
    Ok(Mongo { reads: lane(false)?, writes: lane(true)?, name, role: Mutex::default() })
}

fn journaled(mut concern: WriteConcern) -> WriteConcern {
    concern.journal = Some(true);
    concern
}

fn has_code(error: &mongodb::error::Error, code: i32) -> bool {
    matches!(&*error.kind, ErrorKind::Command(refusal) if refusal.code == code)
}

/// When the driver finds no server for a second try, it reports the failure of the first.
fn was_sent(error: &mongodb::error::Error) -> bool {
    !matches!(*error.kind, ErrorKind::ServerSelection { .. })
}

fn is_only_a_duplicate(error: &mongodb::error::Error) -> bool {
    let ErrorKind::InsertMany(failure) = &*error.kind else { return false };
    failure.write_concern_error.is_none()
        && matches!(failure.write_errors.as_deref(), Some([only]) if only.code == DUPLICATE_KEY)
}

fn binary(bytes: impl Into<Vec<u8>>) -> Binary {
    Binary { subtype: BinarySubtype::Generic, bytes: bytes.into() }
}

fn among(keys: &Keys) -> Document {
    let [first, last] = [keys.start(), keys.end()].map(|key| binary(key.to_be_bytes()));
    match first == last {
        true => doc! { "_id": first },
        false => doc! { "_id": { "$gte": first, "$lte": last } },
    }
}

fn to_document((key, value): Entry) -> RawDocumentBuf {
    let mut document = RawDocumentBuf::new();
    for (name, bytes) in [(cstr!("_id"), &key.to_be_bytes()[..]), (cstr!("v"), &value)] {
        document.append(name, RawBinaryRef { subtype: BinarySubtype::Generic, bytes });
    }
    document
}

fn to_key(document: &RawDocument) -> Option<Key> {
    Some(Key::from_be_bytes(document.get_binary("_id").ok()?.bytes.try_into().ok()?))
}

fn to_entry(document: &RawDocument) -> Option<Entry> {
    Some((to_key(document)?, document.get_binary("v").ok()?.bytes.to_vec()))
}

/// By its UUID, a drop that lands late spares the collection's successor.
async fn drop_by_uuid(
    collection: Collection<RawDocumentBuf>,
    uuid: Option<Binary>,
) -> mongodb::error::Result<()> {
    let (name, concern) = (collection.name(), collection.write_concern());
    let database = collection.client().database(&collection.namespace().db);
    let command = doc! {
        "drop": name,
        "collectionUUID": uuid,
        "writeConcern": mongodb::bson::serialize_to_bson(&concern)?,
    };
    match database.run_command(command).await {
        // Servers before 6.0 can drop by name only.
        Err(error) if has_code(&error, UNKNOWN_FIELD) => collection.drop().await,
        // An earlier try has dropped it.
        Err(error) if has_code(&error, UUID_MISMATCH) => Ok(()),
        Ok(reply) if reply.contains_key("writeConcernError") => {
            Err(mongodb::error::Error::custom("no majority has the drop"))
        }
        dropped => dropped.map(drop),
    }
}

impl Backend for Mongo {
    fn scan(&self, partition: &str, keys: Keys, limit: usize) -> Result<Vec<Entry>> {
        self.find(partition, among(&keys), None, limit, to_entry)
    }

    fn keys(&self, partition: &str, keys: Keys, limit: usize) -> Result<Vec<Key>> {
        self.find(partition, among(&keys), Some(doc! { "_id": 1 }), limit, to_key)
    }

    fn pick(&self, partition: &str, keys: &[Key]) -> Result<Vec<Entry>> {
        let wanted: Vec<_> = keys.iter().map(|key| binary(key.to_be_bytes())).collect();
        self.find(partition, doc! { "_id": { "$in": wanted } }, None, keys.len(), to_entry)
    }

    /// Each batch is durable, as an election between two of them could undo the first.
    fn insert(&self, partition: &str, batch: Batch) -> Result<bool> {
        let collection = self.durable_collection(partition)?;
        let documents: Vec<_> = batch.entries.into_iter().map(to_document).collect();
        self.writes.run(async move {
            match collection.insert_many(documents).await {
                Err(error) if is_only_a_duplicate(&error) => Ok(false),
                inserted => inserted.map(|_| true),
            }
        })
    }

    fn replace(&self, partition: &str, (key, old): Entry, new: Option<Vec<u8>>) -> Result<bool> {
        let collection = self.durable_collection(partition)?;
        let unchanged = doc! { "_id": binary(key.to_be_bytes()), "v": binary(old) };
        self.writes.run(async move {
            let Some(new) = new else {
                return Ok(collection.delete_one(unchanged).await?.deleted_count == 1);
            };
            let update = doc! { "$set": { "v": binary(new) } };
            Ok(collection.update_one(unchanged, update).await?.matched_count == 1)
        })
    }

    fn remove(&self, partition: &str, keys: Keys) -> Result<()> {
        self.write_again_if_need_be(partition, move |collection| {
            let filter = among(&keys);
            async move { collection.delete_many(filter).await.map(drop) }
        })
    }

    /// A primary that steps down is replaced in less time than its role is known for.
    fn await_earlier_writes(&self) -> Result<()> {
        if self.is_standalone()? { Ok(()) } else { self.ask_whether_standalone().map(drop) }
    }

    fn partitions(&self) -> Result<Vec<String>> {
        let database = self.reads.database.clone();
        self.reads.run(async move { database.list_collection_names().await })
    }

    fn drop_partition(&self, partition: &str) -> Result<()> {
        let (database, filter) = (self.reads.database.clone(), doc! { "name": partition });
        let found = self.reads.run(async move {
            let mut found = database.list_collections().filter(filter).await?;
            found.advance().await?.then(|| found.deserialize_current()).transpose()
        })?;
        let Some(found) = found else { return Ok(()) };
        self.write_again_if_need_be(partition, move |it| drop_by_uuid(it, found.info.uuid.clone()))
    }
}
