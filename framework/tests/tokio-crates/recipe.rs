//! The recipe of `docs/databases.md` for crates that need tokio, with sqlx and reqwest. It needs
//! PostgreSQL on the `PATH`: `cargo test --manifest-path framework/tests/tokio-crates/Cargo.toml`.

use std::io::ErrorKind;
use std::time::Duration;

use anyhow::Result;
use plainsail::future::{finish_on_tokio, on_tokio};
use plainsail::http::{self, Router, StatusCode};
use plainsail::server::Server;
use plainsail::time;
use plainsail_test_servers::TestServer;
use sqlx::PgPool;

const SQL: &str = "SELECT name FROM items WHERE id = $1";
const SCHEMA: &str = "CREATE TABLE items (id int PRIMARY KEY, name text);
    INSERT INTO items SELECT id, 'item ' || id FROM generate_series(0, 199) AS id";
const SHORT: Duration = Duration::from_millis(100);

fn with_pool(test: fn(PgPool) -> Result<()>) {
    let postgres = TestServer::postgres();
    let url = postgres.url();
    let outcome = plainsail::run(move || {
        let pool = on_tokio(PgPool::connect(&url))??;
        on_tokio(sqlx::raw_sql(SCHEMA).execute(&pool))??;
        test(pool)
    });
    outcome.unwrap();
}

fn name_of(pool: &PgPool, id: i32) -> Result<String> {
    Ok(on_tokio(sqlx::query_scalar(SQL).bind(id).fetch_one(pool))??)
}

/// Runs `test` with the URL of a server that has these routes.
fn with_server(router: Router, test: impl FnOnce(&str) -> Result<()>) -> Result<()> {
    let mut server = Server::default();
    let url = format!("http://{}", server.http("127.0.0.1:0", router)?);
    let (stopper, serving) = (server.stopper(), plainsail::spawn(|| server.serve())?);
    let outcome = test(&url);
    stopper.stop();
    serving.join()??;
    outcome
}

#[test]
fn two_hundred_requests_by_reqwest_share_a_pool_of_sqlx() {
    with_pool(|pool| {
        let router = Router::new().get("/items/{id}", move |request| -> http::Result<_> {
            Ok(name_of(&pool, request.parse_param("id")?)?)
        });
        with_server(router, |url| {
            let client = &reqwest::Client::builder().no_proxy().build()?;
            let fetch = |id| {
                let address = format!("{url}/items/{id}");
                Ok(on_tokio(async { client.get(address).send().await?.text().await })??)
            };
            plainsail::scope(|scope| {
                let pages = (0..200).map(|id| scope.spawn(move || -> Result<_> { fetch(id) }));
                for (id, page) in pages.collect::<Result<Vec<_>, _>>()?.into_iter().enumerate() {
                    assert_eq!(page.join()??, format!("item {id}"));
                }
                Ok(())
            })
        })
    });
}

#[test]
fn a_deadline_ends_a_call_of_sqlx_and_rolls_its_transaction_back() {
    with_pool(|pool| {
        let mut transaction = on_tokio(pool.begin())??;
        on_tokio(sqlx::query("UPDATE items SET name = 'lost'").execute(&mut *transaction))??;
        let slow = sqlx::query("SELECT pg_sleep(1)").execute(&mut *transaction);
        let error = time::timeout(SHORT, || on_tokio(slow)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TimedOut);
        drop(transaction);

        // This waits for the row, and so for the rollback.
        let append = "UPDATE items SET name = name || '!' WHERE id = 7";
        on_tokio(sqlx::query(append).execute(&pool))??;
        assert_eq!(name_of(&pool, 7)?, "item 7!");

        let slow = "UPDATE items SET name = 'finished' || pg_sleep(0.5)::text WHERE id = 8";
        let own = pool.clone();
        let call = async move { sqlx::query(slow).execute(&own).await };
        assert!(time::timeout(SHORT, || finish_on_tokio(call)).is_err());
        time::timeout(Duration::from_secs(60), || {
            while name_of(&pool, 8)? != "finished" {
                time::sleep(SHORT)?;
            }
            Ok(())
        })
    });
}

#[test]
fn a_handlers_deadline_ends_a_call_of_reqwest_and_so_does_reqwests_own() {
    let outcome = plainsail::run(|| {
        let client = reqwest::Client::builder().no_proxy().build()?;
        let silent = Router::new().get("/", |request| -> http::Result<_> {
            Ok(request.stop_signal().wait().map(|()| "late")?)
        });
        with_server(silent, |upstream| {
            let impatient = async { client.get(upstream).timeout(SHORT).send().await };
            assert!(on_tokio(impatient)?.unwrap_err().is_timeout());

            let (own, upstream) = (client.clone(), upstream.to_owned());
            let proxy = Router::new().deadline(SHORT).get("/", move |_| -> http::Result<_> {
                Ok(on_tokio(async { own.get(&upstream).send().await?.text().await })??)
            });
            with_server(proxy, |url| {
                let reply = on_tokio(async { client.get(url).send().await })??;
                assert_eq!(reply.status(), StatusCode::GATEWAY_TIMEOUT);
                Ok(())
            })
        })
    });
    outcome.unwrap();
}
