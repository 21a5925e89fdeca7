//! The yardstick: redb or MongoDB behind a bare socket, with a thread for each connection.
//!
//! It has the store's chunk size and durability, and nothing else: no HTTP, checksums, records,
//! ids or partitions. A request is a byte that says put or get, an id and a size.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::thread;

use anyhow::Result;
use mongodb::bson::raw::cstr;
use mongodb::bson::spec::BinarySubtype;
use mongodb::bson::{RawBinaryRef, RawDocumentBuf, doc};
use redb::{ReadableDatabase, ReadableTable, TableDefinition};
use tokio::runtime::Runtime;

const CHUNK_BYTES: usize = 252 << 10;
const BATCH_CHUNKS: usize = 4;
const CACHE_BYTES: usize = 2 << 20;
const TABLE: TableDefinition<i64, &[u8]> = TableDefinition::new("chunks");
pub const PUT: u8 = 0;
pub const GET: u8 = 1;

pub enum Engine {
    Redb(redb::Database),
    Mongo(mongodb::Collection<RawDocumentBuf>, Runtime),
}

pub fn request(operation: u8, id: u64, size: usize) -> Vec<u8> {
    [&[operation][..], &id.to_be_bytes(), &(size as u64).to_be_bytes()].concat()
}

impl Engine {
    pub fn redb(folder: &Path) -> Result<Engine> {
        let mut builder = redb::Database::builder();
        Ok(Engine::Redb(builder.set_cache_size(CACHE_BYTES).create(folder.join("bare.redb"))?))
    }

    pub fn mongo(url: &str) -> Result<Engine> {
        let runtime = Runtime::new()?;
        // As the store does on a standalone server.
        let url = format!("{url}?w=1&journal=true&readConcernLevel=majority");
        let client = runtime.block_on(mongodb::Client::with_uri_str(url))?;
        let database = client.default_database().expect("the URL names one");
        Ok(Engine::Mongo(database.collection("chunks"), runtime))
    }

    /// Serves `count` connections in the background.
    pub fn serve(self, count: usize) -> Result<SocketAddr> {
        let (engine, listener) = (Arc::new(self), TcpListener::bind("127.0.0.1:0")?);
        let address = listener.local_addr()?;
        thread::spawn(move || {
            for stream in listener.incoming().take(count) {
                let engine = engine.clone();
                thread::spawn(move || engine.answer(stream.unwrap()).unwrap());
            }
        });
        Ok(address)
    }

    fn answer(&self, mut stream: TcpStream) -> Result<()> {
        stream.set_nodelay(true)?;
        let (mut head, mut buffer) = ([0; 17], vec![0; CHUNK_BYTES]);
        while stream.read_exact(&mut head).is_ok() {
            let first = i64::from_be_bytes(head[1..9].try_into()?) << 16;
            let size = u64::from_be_bytes(head[9..].try_into()?) as usize;
            let keys = first..first + size.div_ceil(CHUNK_BYTES) as i64;
            match head[0] {
                PUT => self.put(keys, size, &mut stream, &mut buffer)?,
                _ => self.get(keys, &mut stream)?,
            }
        }
        Ok(())
    }

    fn put(
        &self,
        keys: Range<i64>,
        mut left: usize,
        stream: &mut TcpStream,
        buffer: &mut [u8],
    ) -> Result<()> {
        let mut receive = |buffer: &mut [u8]| {
            let length = left.min(CHUNK_BYTES);
            left -= length;
            stream.read_exact(&mut buffer[..length]).map(|()| length)
        };
        match self {
            Engine::Redb(database) => {
                let mut transaction = database.begin_write()?;
                transaction.set_quick_repair(true);
                let mut table = transaction.open_table(TABLE)?;
                for key in keys {
                    let length = receive(buffer)?;
                    table.insert(key, &buffer[..length])?;
                }
                drop(table);
                transaction.commit()?;
            }
            Engine::Mongo(collection, runtime) => {
                let mut batch = Vec::new();
                for key in keys.clone() {
                    let (length, mut document) = (receive(buffer)?, RawDocumentBuf::new());
                    let value =
                        RawBinaryRef { subtype: BinarySubtype::Generic, bytes: &buffer[..length] };
                    document.append(cstr!("_id"), key);
                    document.append(cstr!("v"), value);
                    batch.push(document);
                    if batch.len() == BATCH_CHUNKS || key + 1 == keys.end {
                        runtime.block_on(collection.insert_many(batch.drain(..)).into_future())?;
                    }
                }
            }
        }
        Ok(stream.write_all(&[0])?)
    }

    fn get(&self, keys: Range<i64>, stream: &mut TcpStream) -> Result<()> {
        match self {
            Engine::Redb(database) => {
                for entry in database.begin_read()?.open_table(TABLE)?.range(keys)? {
                    stream.write_all(entry?.1.value())?;
                }
                Ok(())
            }
            Engine::Mongo(collection, runtime) => runtime.block_on(async {
                let among = doc! { "_id": { "$gte": keys.start, "$lt": keys.end } };
                let mut cursor = collection.find(among).sort(doc! { "_id": 1 }).await?;
                while cursor.advance().await? {
                    stream.write_all(cursor.current().get_binary("v")?.bytes)?;
                }
                Ok(())
            }),
        }
    }
}
