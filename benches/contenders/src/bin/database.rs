//! `database ADDRESS THREADS DATABASE_URL`: our server in `database-bench`, with default settings.
//! `PLAINSAIL_THREADS` sets its threads.

#[path = "../../../peers/databases/src/item.rs"]
mod item;

use std::{env, io};

use item::{CONNECTIONS, Item, MANY, QUERY, next_id};
use plainsail::http::{Json, Router};
use plainsail::pool::Options;
use plainsail::server::Server;
use plainsail_postgres::{Postgres, Result, Row};

fn item(row: &Row) -> Item {
    Item { id: row.get(0), price: row.get(1) }
}

fn one(db: &Postgres) -> Result<Item> {
    Ok(item(&db.query_one(QUERY, &[&next_id()])?))
}

fn twenty(db: &Postgres) -> Result<Vec<Item>> {
    let mut connection = db.connection()?;
    (0..MANY).map(|_| Ok(item(&connection.query_one(QUERY, &[&next_id()])?))).collect()
}

fn pipelined(db: &Postgres) -> Result<Vec<Item>> {
    let ids = [(); MANY].map(|()| next_id());
    let results = db.pipeline(ids.iter().map(|id| (QUERY, [id as _])))?;
    Ok(results.iter().flatten().map(item).collect())
}

fn main() -> io::Result<()> {
    let [_, address, _, url] = Vec::from_iter(env::args())
        .try_into()
        .map_err(|_| io::Error::other("the arguments are ADDRESS THREADS DATABASE_URL"))?;
    plainsail::run(move || {
        let pool = Options { max: CONNECTIONS, ..Options::default() };
        let db = Postgres::builder(&url).pool(pool).connect()?;
        let [first, second] = [db.clone(), db.clone()];
        let router = Router::new()
            .get("/one", move |_| one(&first).map(Json))
            .get("/twenty", move |_| twenty(&second).map(Json))
            .get("/pipelined", move |_| pipelined(&db).map(Json));
        let mut server = Server::default();
        println!("listening on {}", server.http(address.as_str(), router)?);
        server.run()
    })
}
