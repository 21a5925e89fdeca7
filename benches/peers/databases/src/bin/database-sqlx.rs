//! axum with sqlx and its own pool, at their defaults but for the pool's size.

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use plainsail_database_peers::item::{CONNECTIONS, Item, MANY, QUERY, next_id};
use sqlx::postgres::{PgExecutor, PgPool, PgPoolOptions};

async fn fetch(executor: impl PgExecutor<'_>) -> Item {
    let (id, price) = sqlx::query_as(QUERY).bind(next_id()).fetch_one(executor).await.unwrap();
    Item { id, price }
}

async fn twenty(State(pool): State<PgPool>) -> Json<Vec<Item>> {
    let (mut connection, mut items) = (pool.acquire().await.unwrap(), Vec::with_capacity(MANY));
    for _ in 0..MANY {
        items.push(fetch(&mut *connection).await);
    }
    Json(items)
}

fn main() -> std::io::Result<()> {
    plainsail_database_peers::serve(async |url| {
        let pool = PgPoolOptions::new().max_connections(CONNECTIONS as u32).connect(url);
        Router::new()
            .route("/one", get(async |State(pool): State<PgPool>| Json(fetch(&pool).await)))
            .route("/twenty", get(twenty))
            // sqlx cannot pipeline.
            .route("/pipelined", get(twenty))
            .with_state(pool.await.unwrap())
    })
}
