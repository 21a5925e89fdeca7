//! URLs, logins and TLS.

use std::io::Write;
use std::time::Duration;

use plainsail::net::TcpListener;
use plainsail::{sim, time};
use plainsail_postgres::{Error, Postgres, SqlState};

use crate::{Result, count, run, with_table};

fn is_encrypted(url: &str) -> Result<bool> {
    Ok(count(&Postgres::connect(url)?, "pg_stat_ssl WHERE pid = pg_backend_pid() AND ssl")? == 1)
}

#[test]
#[ignore = "needs PostgreSQL"]
fn tls_is_used_if_offered_and_verified_if_required() {
    with_table(|_, server| {
        let (url, secure, certificate) = (server.url(), server.tls_url(), server.certificate());
        assert!(is_encrypted(&url)?);
        assert!(!is_encrypted(&format!("{url}?sslmode=disable"))?);
        let trusting = format!("{secure}&sslrootcert={}", certificate.display());
        assert!(is_encrypted(&trusting.replace("require", "verify-full"))?);
        assert!(is_encrypted(&format!("{trusting}&channel_binding=require"))?);
        for refused in [secure, trusting.replace("localhost", "127.0.0.1")] {
            let error = Postgres::connect(&refused).unwrap_err().to_string();
            assert!(error.contains("invalid peer certificate"), "{error}");
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn it_finds_a_server_in_a_list_or_at_a_unix_socket_and_a_refusal_is_final() {
    with_table(|_, server| {
        let url = server.url();
        let port = url.rsplit([':', '/']).nth(1).unwrap();
        let closed = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let list = url.replace('@', &format!("@{closed},"));
        Postgres::connect(&format!("{list}?target_session_attrs=read-write\n"))?;
        let folder = server.certificate().with_file_name("");
        let login = "user=test password=secret dbname=postgres";
        assert!(!is_encrypted(&format!("host={} port={port} {login}", folder.display()))?);

        let refusal = |url: String| Postgres::connect(&url).unwrap_err().code().cloned();
        assert_eq!(refusal(url.replace("secret", "wrong")), Some(SqlState::INVALID_PASSWORD));
        assert_eq!(refusal(format!("{url}x")), Some(SqlState::INVALID_CATALOG_NAME));
        Ok(())
    });
}

#[test]
fn a_bad_url_is_refused_without_repeating_its_password() {
    run(|| {
        for url in [
            "postgres://u:se@cret@host/db",
            "postgres://u:cret@host?colour=red",
            "mysql://u:cret@x",
        ] {
            let error = Postgres::connect(url).unwrap_err();
            assert!(
                matches!(error, Error::Url(_)) && !error.to_string().contains("cret"),
                "{error}"
            );
        }
        Ok(())
    });
}

#[test]
fn another_kind_of_server_or_a_silent_one_is_named_in_time() {
    sim::check(0..2, || -> Result {
        let (listener, started) = (TcpListener::bind("127.0.0.1:5432")?, time::now());
        let other = plainsail::spawn(move || {
            let (mut socket, _) = listener.accept()?;
            socket.write_all(b"HTTP/1.1 400 Bad Request\r\n").map(|()| (listener, socket))
        })?;
        let error = Postgres::connect("postgres://u@127.0.0.1").unwrap_err().to_string();
        assert_eq!(error, "that is not a PostgreSQL server");
        let _silent = other.join()??;
        let error = Postgres::connect("postgres://u@127.0.0.1").unwrap_err().to_string();
        assert!(error.ends_with("in time: it does not answer"), "{error}");
        assert!(time::now() - started < Duration::from_secs(11));
        Ok(())
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_silent_host_delays_only_the_first_session() {
    with_table(|_, server| {
        let silent = TcpListener::bind("127.0.0.1:0")?;
        let list = server.url().replace('@', &format!("@{},", silent.local_addr()?));
        let db = crate::pool_of(&list, 3)?;
        let _sessions = [db.connection()?, db.connection()?, db.connection()?];
        let accept = || time::timeout(crate::MOMENT, || silent.accept()).ok();
        assert_eq!(std::iter::from_fn(accept).count(), 1);
        Ok(())
    });
}
