//! TCP on loopback.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::sync::Arc;
use std::thread;

use plainsail::net::{TcpListener, TcpStream, lookup_host};
use plainsail::{blocking, scope, spawn, spawn_local, time};

use crate::{MOMENT, on_both, settle, socket_pair, spawn_afar, with_each_builder};

fn read_all(mut stream: &TcpStream) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).map(|_| bytes)
}

#[test]
fn a_reader_and_a_writer_on_different_threads_share_a_stream() {
    on_both(|| {
        let mut sent = vec![0; 24 << 20];
        fastrand::Rng::with_seed(1).fill(&mut sent);
        let (near, far) = socket_pair()?;
        let (near, sent) = (Arc::new(near), Arc::new(sent));
        let (theirs, bytes) = (near.clone(), sent.clone());
        let writer = spawn_afar(move || {
            (&*theirs).write_all(&bytes)?;
            theirs.shutdown(Shutdown::Write).map(|()| thread::current().id())
        })?;
        spawn(move || io::copy(&mut &far, &mut &far))?;
        let received = read_all(&near)?;
        assert_ne!(writer.join()??, thread::current().id());
        assert!(received == *sent);
        Ok(())
    });
}

#[test]
fn a_half_closed_connection_still_carries_a_large_reply() {
    on_both(|| {
        let (mut near, mut far) = socket_pair()?;
        spawn(move || far.write_all(&read_all(&far)?.repeat(4 << 20)))?;
        near.write_all(b"ping")?;
        near.shutdown(Shutdown::Write)?;
        time::sleep(MOMENT)?;
        assert_eq!(read_all(&near)?.len(), 16 << 20);
        Ok(())
    });
}

#[test]
fn a_close_that_arrives_with_the_last_data_is_not_missed() {
    on_both(|| {
        for reader_parks_first in [true, false].repeat(20) {
            let (mut near, far) = socket_pair()?;
            let reader = spawn_local(move || read_all(&far))?;
            if reader_parks_first {
                settle()?;
            }
            near.write_all(b"last words")?;
            drop(near);
            assert_eq!(reader.join()??, b"last words");
        }
        Ok(())
    });
}

#[test]
fn shutdown_wakes_a_parked_reader_and_writer() {
    on_both(|| {
        let (near, _far) = socket_pair()?;
        scope(|scope| {
            let reader = scope.spawn(|| read_all(&near))?;
            let writer = scope.spawn(|| io::copy(&mut io::repeat(0), &mut &near))?;
            time::sleep(MOMENT * 5)?;
            near.shutdown(Shutdown::Both)?;
            assert_eq!(reader.join()??, b"");
            assert_eq!(writer.join()?.unwrap_err().kind(), ErrorKind::BrokenPipe);
            Ok(())
        })
    });
}

#[test]
fn a_stream_is_still_usable_after_its_timeouts() {
    on_both(|| {
        let (mut near, mut far) = socket_pair()?;
        near.set_read_timeout(Some(MOMENT));
        near.set_write_timeout(Some(MOMENT));
        assert_eq!(near.read(&mut [0]).unwrap_err().kind(), ErrorKind::TimedOut);
        let flood = io::copy(&mut io::repeat(0), &mut near);
        assert_eq!(flood.unwrap_err().kind(), ErrorKind::TimedOut);
        near.set_read_timeout(None);
        far.write_all(b"late")?;
        assert_eq!(near.read(&mut [0; 8])?, 4);
        Ok(())
    });
}

#[test]
fn connecting_to_a_port_without_a_listener_is_refused() {
    on_both(|| {
        // A connected socket holds its port, so no other test can listen there.
        let (near, _far) = socket_pair()?;
        let refusal = TcpStream::connect(near.local_addr()?).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::ConnectionRefused);
        Ok(())
    });
}

#[test]
fn localhost_is_looked_up_and_connected_to() {
    on_both(|| {
        let addresses = lookup_host("localhost:7")?;
        assert!(!addresses.is_empty());
        assert!(addresses.iter().all(|address| address.ip().is_loopback() && address.port() == 7));
        let listener = TcpListener::bind(("localhost", 0))?;
        let client = TcpStream::connect(("localhost", listener.local_addr()?.port()))?;
        assert_eq!(listener.accept()?.1, client.local_addr()?);
        assert_eq!(lookup_host("localhost").unwrap_err().kind(), ErrorKind::InvalidInput);
        Ok(())
    });
}

#[test]
fn a_stream_passes_between_coroutines_and_ordinary_threads() {
    on_both(|| {
        let (near, far) = socket_pair()?;
        spawn(move || io::copy(&mut &far, &mut &far))?;
        let ask = |byte| {
            let mut reply = [0; 4];
            (&near).write_all(&[byte])?;
            (&near).read(&mut reply).map(|_| reply[0])
        };
        for byte in 0..200 {
            assert_eq!(if byte % 2 == 0 { ask(byte)? } else { blocking(|| ask(byte))?? }, byte);
        }
        Ok(())
    });
}

#[test]
fn a_reader_outlives_the_runtime_that_first_watched_its_stream() {
    with_each_builder(|builder| {
        let (first, second) = (builder.clone().build()?, builder.build()?);
        let (mut near, far) = socket_pair()?;
        let far = Arc::new(far);
        let watched = far.clone();
        first.run(move || time::timeout(MOMENT * 5, || read_all(&watched))).unwrap_err();
        let reader = second.handle().spawn(move || read_all(&far))?;
        time::sleep(MOMENT)?;
        drop(first);
        near.write_all(b"still here")?;
        drop(near);
        assert_eq!(reader.join()??, b"still here");
        Ok(())
    });
}

#[test]
fn what_follows_urgent_data_is_read() {
    on_both(|| {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let mut client = std::net::TcpStream::connect(listener.local_addr()?)?;
        client.set_nodelay(true)?;
        let (mut server, _) = listener.accept()?;
        let reader = plainsail::spawn_local(move || {
            let (mut all, mut buffer) = (Vec::<u8>::new(), [0; 64]);
            while all.len() < 11 {
                let count = server.read(&mut buffer)?;
                all.extend(&buffer[..count]);
            }
            io::Result::Ok(all)
        })?;
        crate::settle()?;
        // All three are there before the reactor looks, so one report has to do.
        client.write_all(b"before")?;
        socket2::SockRef::from(&client).send_out_of_band(b"!")?;
        client.write_all(b"after")?;
        assert_eq!(reader.join()??, b"beforeafter");
        Ok(())
    });
}

#[test]
fn input_that_came_in_time_beats_a_timeout_that_the_thread_slept_through() {
    on_both(|| {
        let (mut near, mut far) = socket_pair()?;
        let (mut near_relay, mut far_relay) = socket_pair()?;
        let (sender, receiver) = plainsail::sync::channel(1);
        let patience = MOMENT * 20;
        let direct =
            plainsail::spawn_local(move || time::timeout(patience, || far.read(&mut [0])))?;
        let relayed = plainsail::spawn_local(move || time::timeout(patience, || receiver.recv()))?;
        plainsail::spawn_local(move || far_relay.read(&mut [0]).map(|count| sender.send(count)))?;
        crate::settle()?;
        time::sleep(MOMENT / 10)?;
        near.write_all(b"x")?;
        near_relay.write_all(b"x")?;
        std::thread::sleep(patience * 2);
        assert_eq!((direct.join()??, relayed.join()??), (1, 1));
        Ok(())
    });
}

#[test]
fn a_peer_that_has_gone_is_noticed_behind_unread_input() {
    fn check() -> io::Result<()> {
        let (mut near, far) = socket_pair()?;
        let mut far = plainsail::net::Stream::from(far);
        near.write_all(b"unread")?;
        let early = time::timeout(MOMENT, || far.await_peer_gone());
        assert!(early.is_err() && !far.is_peer_gone());
        plainsail::spawn(move || time::sleep(MOMENT).map(|()| drop(near)))?;
        far.await_peer_gone()?;
        assert!(far.is_peer_gone());
        assert_eq!(io::read_to_string(&mut far)?, "unread");
        Ok(())
    }
    on_both(check);
    plainsail::sim::check(0..10, check);
}

/// Enough sockets are ready at once for the reactor's thread to take over, and then few again.
#[test]
fn a_crowd_that_comes_and_goes_is_answered_in_full() {
    on_both(|| {
        let mut clients = Vec::new();
        for _ in 0..200 {
            let (near, far) = socket_pair()?;
            plainsail::spawn_local(move || io::copy(&mut &far, &mut &far))?;
            clients.push(near);
        }
        for (round, size) in (0u8..).zip([200, 1, 200, 200, 3, 70, 200, 1].repeat(3)) {
            clients[..size].iter_mut().try_for_each(|client| client.write_all(&[round]))?;
            for client in &mut clients[..size] {
                let mut reply = [0; 8];
                assert_eq!((client.read(&mut reply)?, reply[0]), (1, round));
            }
        }
        Ok(())
    });
}
