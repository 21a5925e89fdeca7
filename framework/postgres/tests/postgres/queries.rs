//! Statements, their cache and pipelines.

use plainsail_postgres::types::ToSql;
use plainsail_postgres::{Error, Json, SqlState};

use crate::{INSERT, Result, count, ids, pool_of, with_table};

#[test]
#[ignore = "needs PostgreSQL"]
fn values_go_both_ways_and_errors_name_their_cause() {
    with_table(|db, _| {
        let name = "'; DROP TABLE items; -- ünï".repeat(100_000);
        assert_eq!(db.execute("INSERT INTO items VALUES ($1, $2)", &[&1, &name])?, 1);
        assert_eq!(db.query_one("SELECT name FROM items", &[])?.get::<_, &str>(0), name);
        let echoed = db.query_one("SELECT $1::jsonb", &[&Json([1, 2])])?;
        assert_eq!(echoed.get::<_, Json<Vec<u8>>>(0).0, [1, 2]);

        let twice = db.execute(INSERT, &[&1]).unwrap_err();
        assert!(twice.is_unique_violation() && twice.to_string().contains("items_pkey"), "{twice}");
        let mistyped = db.execute(INSERT, &[&"one"]).unwrap_err().to_string();
        assert!(mistyped.contains("&str") && mistyped.contains("int4"), "{mistyped}");
        assert_eq!(db.query("SELEC", &[]).unwrap_err().code(), Some(&SqlState::SYNTAX_ERROR));
        assert!(matches!(db.query_one("SELECT 1 WHERE false", &[]), Err(Error::RowCount(0))));
        assert!(matches!(db.query_opt("VALUES (1), (2)", &[]), Err(Error::RowCount(2))));
        assert_eq!(db.stats().opened, 1);
        Ok(())
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_cache_is_bounded_and_follows_changes_of_schema() {
    with_table(|db, _| {
        for number in 0..400 {
            db.execute(INSERT, &[&number])?;
            assert_eq!(db.query_one(&format!("SELECT {number}"), &[])?.get::<_, i32>(0), number);
        }
        assert!((250..=257).contains(&count(db, "pg_prepared_statements")?));
        let sql =
            "SELECT generic_plans + custom_plans FROM pg_prepared_statements WHERE statement = $1";
        assert_eq!(db.query_one(sql, &[&INSERT])?.get::<_, i64>(0), 400);

        let all = "SELECT * FROM items LIMIT 1";
        assert_eq!(db.query_one(all, &[])?.len(), 2);
        db.batch("ALTER TABLE items ADD price int")?;
        assert_eq!(db.query_one(all, &[])?.len(), 3);
        db.batch("DEALLOCATE ALL")?;
        assert_eq!(db.query_one(all, &[])?.len(), 3);
        Ok(())
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_pipeline_keeps_its_order_at_any_size_and_reports_the_first_failure() {
    with_table(|db, _| {
        let numbers: Vec<i32> = (0..5000).collect();
        let sql = "SELECT $1::int, repeat('x', 2000)";
        let all =
            db.pipeline(numbers.iter().map(|number| (sql, [number as &(dyn ToSql + Sync)])))?;
        assert_eq!(all.iter().map(|rows| rows[0].get(0)).collect::<Vec<i32>>(), numbers);

        let failed = db.pipeline([(INSERT, [&1 as _]), (INSERT, [&1 as _]), (INSERT, [&2 as _])]);
        assert!(failed.unwrap_err().is_unique_violation());
        assert_eq!(ids(db)?, [1, 2]);
        let typed =
            db.connection()?.with_client(async |client| client.simple_query("SELECT").await)?;
        assert!(!typed.is_empty());
        Ok(())
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn two_hundred_callers_share_a_few_connections_and_get_their_own_rows() {
    with_table(|_, server| {
        let db = pool_of(&server.url(), 4)?;
        let caller = |number: i32| {
            for _ in 0..10 {
                assert_eq!(db.query_one("SELECT $1::int", &[&number])?.get::<_, i32>(0), number);
            }
            Result::Ok(())
        };
        plainsail::scope(|scope| {
            let all: Vec<_> = (0..200).map(|number| scope.spawn(move || caller(number))).collect();
            all.into_iter().try_for_each(|caller| caller?.join()?)
        })?;
        assert!(db.stats().opened <= 4);
        Ok(())
    });
}
