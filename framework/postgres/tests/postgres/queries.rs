//! Statements, their cache and pipelines.

use plainsail_postgres::types::{IsNull, ToSql, Type, to_sql_checked};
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

/// A value of any type that takes text.
#[derive(Debug)]
struct Word;

impl ToSql for Word {
    fn to_sql(&self, _: &Type, output: &mut bytes::BytesMut) -> Result<IsNull> {
        "ahoy".to_sql(&Type::TEXT, output)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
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
        let mut held = db.connection()?;
        held.batch("DEALLOCATE ALL")?;
        assert_eq!(held.query_one(all, &[])?.len(), 3);
        drop(held);

        db.execute(INSERT, &[&-1])?;
        db.batch("ALTER TABLE items ALTER id TYPE bigint")?;
        db.execute(INSERT, &[&-2_i64])?;
        for _ in 0..2 {
            db.batch("DROP DOMAIN IF EXISTS word; CREATE DOMAIN word AS text")?;
            db.execute("SELECT $1::word", &[&Word])?;
        }
        db.batch("DISCARD ALL")?;
        db.execute("SELECT $1::word", &[&Word])?;
        Ok(())
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_pipeline_keeps_its_order_at_any_size() {
    with_table(|db, _| {
        let numbers: Vec<i32> = (0..5000).collect();
        let sql = "SELECT $1::int, repeat('x', 2000)";
        let all =
            db.pipeline(numbers.iter().map(|number| (sql, [number as &(dyn ToSql + Sync)])))?;
        assert_eq!(all.iter().map(|rows| rows[0].get(0)).collect::<Vec<i32>>(), numbers);
        let typed =
            db.connection()?.with_client(async |client| client.simple_query("SELECT").await)?;
        assert!(!typed.is_empty());
        Ok(())
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_pipeline_takes_effect_whole_or_not_at_all() {
    with_table(|db, _| {
        let inserts = |ids: &[i32]| db.pipeline(ids.iter().map(|id| (INSERT, [id as _])));
        let many: Vec<i32> = [0].into_iter().chain(0..5000).collect();
        for repeating in [&[1, 1, 2][..], &[1, 2, 2], &many] {
            assert!(inserts(repeating).unwrap_err().is_unique_violation());
        }
        let mistyped = db.pipeline([(INSERT, [&1 as _]), (INSERT, [&"two" as _])]).unwrap_err();
        assert!(mistyped.to_string().contains("int4"), "{mistyped}");
        assert!(db.pipeline([(INSERT, &[&1 as _][..]), (INSERT, &[])]).is_err());
        db.batch("CREATE TABLE late (id int UNIQUE DEFERRABLE INITIALLY DEFERRED)")?;
        let at_commit = db.pipeline([("INSERT INTO late VALUES (1)", []); 2]);
        assert!(at_commit.unwrap_err().is_unique_violation());
        assert_eq!((ids(db)?, count(db, "late")?), (vec![], 0));

        assert!(inserts(&[])?.is_empty());
        let mixed =
            db.pipeline([("", []), ("INSERT INTO items VALUES (7)", []), ("TABLE items", [])])?;
        assert_eq!(mixed.iter().map(Vec::len).collect::<Vec<_>>(), [0, 0, 1]);
        db.transaction(|tx| {
            tx.pipeline([(INSERT, [&8 as _]), (INSERT, [&9 as _])])?;
            let inner = tx.transaction(|tx| tx.pipeline([(INSERT, [&10 as _]); 3]));
            assert!(inner.unwrap_err().is_unique_violation());
            Result::Ok(())
        })?;
        assert_eq!((ids(db)?, db.stats().opened), (vec![7, 8, 9], 1));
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
