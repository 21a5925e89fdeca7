//! Background jobs, and work that ends when its client leaves.

use std::io;
use std::sync::{Arc, Mutex};

use plainsail::http::Router;
use plainsail::server::Server;
use plainsail::sync::channel;
use plainsail::time;

use crate::wire::{Wire, get};
use crate::{
    Counter, MOMENT, Running, SECOND, Site, everywhere, on_loopback, seconds_since, simulated,
    wait_until,
};

#[test]
fn a_periodic_job_keeps_its_rhythm_through_failures_and_slow_runs() {
    simulated(|| {
        let (mut server, started, starts) =
            (Server::default(), time::now(), Arc::new(Mutex::new(Vec::new())));
        let noted = starts.clone();
        server.every(10 * SECOND, "tick", move || {
            let second = seconds_since(started);
            noted.lock().unwrap().push(second);
            time::sleep(if second == 20 { 25 * SECOND } else { 3 * SECOND })?;
            Err::<(), _>(io::Error::other("it fails every time"))
        });
        let running = Running::start(server)?;
        time::sleep(61 * SECOND)?;
        running.stop()?;
        assert_eq!(*starts.lock().unwrap(), [0, 10, 20, 50, 60]);
        assert_eq!(seconds_since(started), 63, "the last run is finished");
        Ok(())
    });
}

#[test]
fn a_job_finishes_its_item_at_a_stop_and_a_deaf_one_is_cut_off() {
    simulated(|| {
        let (mut server, (orders, inbox), done) =
            (Server::default(), channel(8), Counter::default());
        let counted = done.clone();
        server.job("worker", move |stop| -> io::Result<()> {
            while let Some(seconds) = stop.until(|| inbox.recv())? {
                time::sleep(seconds * SECOND)?;
                counted.add();
            }
            Ok(())
        });
        let (_keep_open, never) = channel::<()>(1);
        let ended = Counter::default();
        let noted = ended.clone();
        server.job("idle", move |stop| stop.until(|| never.recv()).map(|_| _ = noted.add()));
        server.job("deaf", |_| time::sleep(1000 * SECOND));
        let running = Running::start(server)?;
        [1, 5, 1].into_iter().try_for_each(|seconds: u32| orders.send(seconds))?;
        time::sleep(2 * SECOND)?;
        let started = time::now();
        running.stopper.stop();
        time::sleep(MOMENT)?;
        assert_eq!(ended.get(), 1);
        running.stop()?;
        assert_eq!((done.get(), seconds_since(started)), (2, 10));
        Ok(())
    });
}

#[test]
fn a_job_goes_on_until_the_last_request_is_answered() {
    simulated(|| {
        let (mut server, (ask, asked), (tell, told)) = (Server::default(), channel(1), channel(1));
        server.job("echo", move |stop| -> io::Result<()> {
            while let Some(word) = stop.until(|| asked.recv())? {
                tell.send(word)?;
            }
            Ok(())
        });
        let late = Router::new().get("/", move |_| -> io::Result<&'static str> {
            time::sleep(2 * SECOND)?;
            ask.send("done")?;
            Ok(told.recv()?)
        });
        let address = server.http(crate::ANY_PORT, late)?;
        let (running, mut wire) = (Running::start(server)?, Wire::to(address)?);
        wire.send(get("/"))?;
        time::sleep(SECOND)?;
        running.stopper.stop();
        assert_eq!(wire.reply()?.body, "done");
        Ok(())
    });
}

#[test]
fn a_job_that_fails_or_panics_runs_again() {
    on_loopback(|| {
        let (mut server, runs) = (Server::default(), Counter::default());
        let counted = runs.clone();
        server.job("flaky", move |_| match counted.add() {
            1 => Err("it failed"),
            2 => panic!("it panicked"),
            _ => Ok(()),
        });
        let running = Running::start(server)?;
        wait_until(|| runs.get() == 3)?;
        running.stop()
    });
}

#[test]
fn a_handler_learns_that_its_client_has_gone() {
    everywhere(|| {
        let (report, reports) = channel(4);
        let router = Router::new()
            .get("/quick", |request| {
                request.while_connected(|| time::sleep(MOMENT).map(|()| "done"))
            })
            .get("/poll", move |request| {
                report.send(request.is_client_gone().to_string()).unwrap();
                let refusal = request.while_connected(|| time::sleep(1000 * SECOND)).unwrap_err();
                report.send(format!("{} {}", refusal.code(), request.is_client_gone())).unwrap();
            });
        let site = Site::start(router)?;
        let mut wire = Wire::to(site.http)?;
        assert_eq!(wire.ask(get("/quick"))?.body, "done");
        wire.send(get("/poll"))?;
        assert_eq!(reports.recv()?, "false");
        wire.send("GET /unread")?;
        assert!(time::timeout(5 * MOMENT, || reports.recv()).is_err());
        drop(wire);
        assert_eq!(reports.recv()?, "client_gone true");
        Ok(())
    });
}
