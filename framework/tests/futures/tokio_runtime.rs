//! Futures that need tokio's own sockets, timers and tasks.

use std::io;

use plainsail::future::{finish_on_tokio, on_tokio};
use plainsail::net::TcpListener;
use plainsail::{WaitError, sim, sync, time};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{MOMENT, Result, on_loopback};

#[test]
fn many_coroutines_use_tokios_sockets_and_borrow() {
    on_loopback(|| {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let address = listener.local_addr()?;
        let ask = |number: u32| {
            on_tokio(async {
                let mut socket = tokio::net::TcpStream::connect(&address).await?;
                tokio::time::sleep(MOMENT).await;
                socket.write_u32(tokio::spawn(async move { number }).await?).await?;
                socket.read_u32().await
            })?
        };
        plainsail::scope(|scope| {
            let calls: Vec<_> = (0..100).map(|number| scope.spawn(move || ask(number))).collect();
            for _ in &calls {
                let (stream, _) = listener.accept()?;
                scope.spawn(move || io::copy(&mut &stream, &mut &stream))?;
            }
            for (number, call) in (0..).zip(calls) {
                assert_eq!(call?.join()??, number);
            }
            Ok(())
        })
    });
}

#[test]
fn a_deadline_drops_one_kind_of_future_and_never_the_other() {
    on_loopback(|| {
        let (done, finished) = sync::channel(2);
        let go = plainsail::source::Notifier::new();
        let work = |name| {
            let (done, go) = (done.clone(), go.clone());
            async move {
                tokio::task::spawn_blocking(move || go.wait()).await.unwrap().unwrap();
                done.try_send(name).unwrap();
            }
        };
        let never = async {
            let _done = done.clone();
            tokio::time::sleep(crate::HANG_LIMIT * 2).await;
        };
        let dropped = time::timeout(MOMENT, || on_tokio(never));
        let left = time::timeout(10 * MOMENT, || finish_on_tokio(work("kept")));
        for error in [dropped.unwrap_err(), left.unwrap_err()] {
            assert_eq!(WaitError::of(&error), Some(WaitError::TimedOut));
        }
        go.notify();
        drop(done);
        assert_eq!(finished.iter().collect::<Vec<_>>(), ["kept"]);
        Ok(())
    });
}

#[test]
fn a_value_that_spawns_when_dropped_can_outlive_the_call() {
    struct Transaction;
    impl Drop for Transaction {
        fn drop(&mut self) {
            tokio::spawn(async {});
        }
    }

    on_loopback(|| {
        drop(on_tokio(async { Transaction })?);
        let panicked = finish_on_tokio(async { std::panic::resume_unwind(Box::new("no")) });
        assert!(panicked.is_err_and(|error| error.to_string().contains("panicked")));
        Ok(())
    });
}

#[test]
fn the_simulator_refuses_it() {
    sim::check(0..1, || -> Result {
        assert_eq!(on_tokio(async {}).unwrap_err().kind(), io::ErrorKind::Unsupported);
        Ok(())
    });
}
