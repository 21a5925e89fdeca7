//! axum with tokio-postgres, and deadpool for the pool and the cache of statements.

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use deadpool_postgres::{Client, Manager, Pool};
use futures_util::future::join_all;
use plainsail_database_peers::item::{CONNECTIONS, Item, MANY, QUERY, next_id};
use tokio_postgres::{NoTls, Statement};

async fn take(pool: &Pool) -> (Client, Statement) {
    let client = pool.get().await.unwrap();
    let statement = client.prepare_cached(QUERY).await.unwrap();
    (client, statement)
}

async fn fetch((client, statement): &(Client, Statement)) -> Item {
    let row = client.query_one(statement, &[&next_id()]).await.unwrap();
    Item { id: row.get(0), price: row.get(1) }
}

async fn one(State(pool): State<Pool>) -> Json<Item> {
    Json(fetch(&take(&pool).await).await)
}

async fn twenty(State(pool): State<Pool>) -> Json<Vec<Item>> {
    let (taken, mut items) = (take(&pool).await, Vec::with_capacity(MANY));
    for _ in 0..MANY {
        items.push(fetch(&taken).await);
    }
    Json(items)
}

async fn pipelined(State(pool): State<Pool>) -> Json<Vec<Item>> {
    let taken = take(&pool).await;
    Json(join_all((0..MANY).map(|_| fetch(&taken))).await)
}

fn main() -> std::io::Result<()> {
    plainsail_database_peers::serve(async |url| {
        let pool = Pool::builder(Manager::new(url.parse().unwrap(), NoTls)).max_size(CONNECTIONS);
        Router::new()
            .route("/one", get(one))
            .route("/twenty", get(twenty))
            .route("/pipelined", get(pipelined))
            .with_state(pool.build().unwrap())
    })
}
