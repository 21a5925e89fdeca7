//! COPY, rows one at a time, and LISTEN.

use std::io::{self, Read};

use plainsail::time;
use plainsail_postgres::{Error, Event};

use crate::{MOMENT, Result, count, ids, with_table};

const COPY_IN: &str = "COPY items FROM STDIN (FORMAT csv)";

struct Failing;

impl Read for Failing {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::Error::other("the upload broke"))
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn copy_takes_all_or_nothing_and_gives_it_back() {
    with_table(|db, _| {
        let csv: String = (0..100_000).map(|id| format!("{id},item {id}\n")).collect();
        let broken = db.copy_in(COPY_IN, csv.as_bytes().chain(Failing)).unwrap_err();
        assert_eq!(broken.to_string(), "the upload broke");
        let bad = db.copy_in(COPY_IN, b"x,y\n".chain(csv.as_bytes())).unwrap_err();
        assert!(bad.to_string().contains("invalid input syntax"), "{bad}");
        assert!(db.copy_in("COPY nothing FROM STDIN", csv.as_bytes()).is_err());
        assert!(db.copy_in("SELECT 1", csv.as_bytes()).is_err());
        assert_eq!(count(db, "items")?, 0);

        assert_eq!(db.transaction(|tx| tx.copy_in(COPY_IN, csv.as_bytes()))?, 100_000);
        let (mut copy, out) = (Vec::new(), "COPY items TO STDOUT (FORMAT csv)");
        assert_eq!(db.copy_out(out, &mut copy)?, csv.len() as u64);
        assert!(copy == csv.as_bytes());
        assert!(db.copy_out(out, &mut [0; 100][..]).is_err());
        assert_eq!(count(db, "items")?, 100_000);
        Ok(())
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_stream_whose_commit_fails_is_no_success() {
    with_table(|db, _| {
        db.batch("CREATE TABLE late (id int UNIQUE DEFERRABLE INITIALLY DEFERRED)")?;
        let insert = "INSERT INTO late VALUES (1), (1) RETURNING id";
        for outcome in [
            db.copy_in("COPY late FROM STDIN", &b"1\n1\n"[..]).map(drop),
            db.copy_out(&format!("COPY ({insert}) TO STDOUT"), io::sink()).map(drop),
            db.for_each(insert, &[], |_| Ok(())),
        ] {
            assert!(outcome.unwrap_err().is_unique_violation());
        }
        assert_eq!((count(db, "late")?, db.stats().opened), (0, 1));
        Ok(())
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn rows_stream_and_a_visitor_can_stop_an_endless_query() {
    with_table(|db, _| {
        let (sql, mut sum) = ("SELECT generate_series(1, $1::bigint)", 0);
        let mut add = |row: plainsail_postgres::Row| -> Result {
            sum += row.get::<_, i64>(0);
            if sum > 1 << 30 { Err("enough".into()) } else { Ok(()) }
        };
        db.for_each(sql, &[&1000_i64], &mut add)?;
        assert_eq!(db.for_each(sql, &[&i64::MAX], add).unwrap_err().to_string(), "enough");
        let failing = db.for_each("SELECT 1 / (9 - generate_series(1, 9))", &[], |_| Ok(()));
        assert!(matches!(failing, Err(Error::Refused(_))));
        assert!(ids(db)?.is_empty());
        Ok(())
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_listener_hears_everything_in_order_and_tells_of_a_restart() {
    with_table(|db, server| {
        let channel = "Odd \"name\"; --";
        let mut listener = db.listen(&["other", channel])?;
        let notify = "SELECT pg_notify($1, generate_series(1, 500)::text)";
        for round in 0..2 {
            assert!(matches!(time::timeout(MOMENT, || listener.recv()), Err(Error::Wait(_))));
            db.execute(notify, &[&channel])?;
            for number in 1..=500 {
                let Event::Notification(heard) = listener.recv()? else { panic!("round {round}") };
                assert_eq!((heard.channel(), heard.payload()), (channel, &*number.to_string()));
            }
            plainsail::blocking(|| server.restart())?;
            // Each of these calls has less time than logging in takes.
            let polls = std::iter::repeat_with(|| time::timeout(MOMENT / 20, || listener.recv()));
            let event = polls.take(100_000).find_map(|it| it.ok());
            assert!(matches!(event, Some(Event::Reconnected)));
        }
        Ok(())
    });
}
