//! A whole service: logins, orders in PostgreSQL, prices cached in Redis, a queue worker that ships
//! the orders, and a WebSocket that tells their owners. `docs/guide.md` runs it and explains it.
//!
//! ```text
//! $ SHOP_POSTGRES=postgres://user:password@127.0.0.1/shop cargo run --example shop -- 127.0.0.1:8080
//! ... HTTP listening on 127.0.0.1:8080
//! ```

mod login;
mod orders;
mod shipping;

use std::time::Duration;

use plainsail::http::{Result, Router};
use plainsail::{config::Loader, rpc, server::Server, sync::Broadcast};
use plainsail_postgres::Postgres;
use plainsail_redis::Redis;

#[derive(serde::Deserialize)]
struct Settings {
    postgres: String,
    redis: Option<String>,
    amqp: Option<String>,
    suppliers: Option<String>,
}

struct Shop {
    db: Postgres,
    cache: Redis,
    suppliers: rpc::Client,
    shipped: Broadcast<orders::Order>,
}

fn main() -> Result<()> {
    let _log = plainsail::logging::init()?;
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:8080".into());
    let settings: Settings = Loader::new().environment("SHOP").load()?;
    plainsail::run(move || {
        let db = Postgres::connect(&settings.postgres)?;
        db.batch(include_str!("schema.sql"))?;
        let cache = Redis::connect(settings.redis.as_deref().unwrap_or("redis://127.0.0.1"))?;
        let suppliers = rpc::Client::new(settings.suppliers.unwrap_or("127.0.0.1:8090".into()))?;
        let (shipped, mut server) = (Broadcast::new(1024), Server::default());

        shipping::start(&mut server, settings.amqp.as_deref().unwrap_or("127.0.0.1"), db.clone())?;
        let (listening, news, sessions) = (db.clone(), shipped.clone(), db.clone());
        server.job("news", move |stop| orders::spread_news(&listening, &news, stop));
        server.every(Duration::from_secs(600), "sessions", move || login::expire(&sessions));

        let router = Router::new()
            .merge(login::routes())
            .nest("/orders", orders::routes().wrap(login::require))
            .state(Shop { db, cache, suppliers, shipped })
            .deadline(Duration::from_secs(5))
            .access_log();
        server.http(address, router)?;
        Ok(server.run()?)
    })
}
