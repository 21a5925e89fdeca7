//! Sockets for futures.

use std::io::{self, Read, Write};
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use plainsail::future::{AsyncStream, block_on};
use plainsail::http::types::{Request, Response};
use plainsail::net::{Stream, TcpListener, TcpStream};
use plainsail::sim::{self, Host, NetworkFaults, Sim};
use plainsail::tls::{Acceptor, Connector};
use plainsail::{WaitError, fs, time};

use crate::{MOMENT, Result, everywhere, on_loopback};

fn tcp_pair() -> Result<(Stream, Stream)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    Ok((TcpStream::connect(listener.local_addr()?)?.into(), listener.accept()?.0.into()))
}

fn tls_pair() -> Result<(Stream, Stream)> {
    let identity = rcgen::generate_simple_self_signed(["localhost".into()])?;
    let folder = tempfile::tempdir()?;
    let [chain, key] = ["chain.pem", "key.pem"].map(|name| folder.path().join(name));
    fs::create_dir_all(folder.path())?;
    fs::write(&chain, identity.cert.pem())?;
    fs::write(&key, identity.signing_key.serialize_pem())?;
    let acceptor = Acceptor::from_pem_files(chain, key)?;
    let (near, far) = tcp_pair()?;
    let far = plainsail::spawn(move || acceptor.accept(far))?;
    Ok((Connector::unverified()?.connect("localhost", near)?, far.join()??))
}

/// More than the kernel's buffers hold.
fn much() -> Vec<u8> {
    (0..=250).collect::<Vec<u8>>().repeat(32_000)
}

fn start_echo(stream: Stream) -> Result {
    plainsail::spawn(move || {
        io::copy(&mut &stream, &mut &stream)?;
        stream.shutdown(std::net::Shutdown::Write)
    })?;
    Ok(())
}

/// Each half has a waker of its own, and is polled only when that is woken.
#[test]
fn both_directions_run_at_once_with_tokios_traits() {
    use futures_util::FutureExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    everywhere(|| {
        for (near, far) in [tcp_pair()?, tls_pair()?] {
            start_echo(far)?;
            let (mut reader, mut writer) = tokio::io::split(AsyncStream::new(near));
            let (sent, mut received) = (much(), Vec::new());
            let halves = FuturesUnordered::from_iter([
                async { writer.write_all(&sent).await.and(writer.shutdown().await) }.left_future(),
                async { reader.read_to_end(&mut received).await.map(drop) }.right_future(),
            ]);
            block_on(halves.collect::<Vec<_>>())?.into_iter().collect::<io::Result<()>>()?;
            assert!(received == sent);
        }
        Ok(())
    });
}

#[test]
fn the_futures_traits_work_and_the_stream_can_be_had_back() {
    use futures_util::{AsyncReadExt, AsyncWriteExt};

    everywhere(|| {
        for (near, far) in [tcp_pair()?, tls_pair()?] {
            start_echo(far)?;
            let (mut stream, mut word) = (AsyncStream::new(near), [0; 2]);
            let silence = time::timeout(MOMENT, || block_on(stream.read(&mut word)).map(drop));
            assert_eq!(silence, Err(WaitError::TimedOut));
            block_on(async { stream.write_all(b"ahoy").await.and(stream.close().await) })??;
            block_on(stream.read_exact(&mut word))??;
            let mut rest = String::new();
            stream.into_inner().read_to_string(&mut rest)?;
            assert_eq!((&word, &*rest), (b"ah", "oy"));
        }
        Ok(())
    });
}

#[test]
fn a_stream_that_is_always_ready_still_meets_its_deadline() {
    on_loopback(|| {
        let (near, mut far) = tcp_pair()?;
        plainsail::spawn(move || while far.write_all(&[0; 65_536]).is_ok() {})?;
        let mut stream = AsyncStream::new(near);
        let sip = async {
            while futures_util::AsyncReadExt::read(&mut stream, &mut [0]).await.is_ok() {}
        };
        assert_eq!(time::timeout(MOMENT, || block_on(sip)), Err(WaitError::TimedOut));
        Ok(())
    });
}

/// Each stream has a coroutine on both sides, and each connection another.
fn exchange_over_http2(near: Stream, far: Stream) -> Result {
    plainsail::spawn(|| -> Result {
        let mut connection = block_on(h2::server::handshake(AsyncStream::new(far)))??;
        while let Some(accepted) = block_on(connection.accept())? {
            let (request, mut respond) = accepted?;
            plainsail::spawn(move || -> Result {
                time::sleep(MOMENT)?;
                let body = Bytes::from(request.uri().path().repeat(40_000));
                Ok(respond.send_response(Response::new(()), false)?.send_data(body, true)?)
            })?;
        }
        Ok(())
    })?;
    let (client, connection) = block_on(h2::client::handshake(AsyncStream::new(near)))??;
    plainsail::spawn(|| block_on(connection))?;
    let fetch = |number: u8| -> Result {
        let request = Request::get(format!("http://far/{number}")).body(())?;
        let response = block_on(client.clone().ready())??.send_request(request, true)?.0;
        let (mut body, mut text) = (block_on(response)??.into_body(), Vec::new());
        while let Some(part) = block_on(body.data())?.transpose()? {
            body.flow_control().release_capacity(part.len())?;
            text.extend_from_slice(&part);
        }
        assert!(text == format!("/{number}").repeat(40_000).as_bytes());
        Ok(())
    };
    plainsail::scope(|scope| {
        let calls: Vec<_> = (0..8).map(|number| scope.spawn(move || fetch(number))).collect();
        calls.into_iter().try_for_each(|call| call?.join()?)
    })
}

#[test]
fn the_h2_crate_runs_on_it_and_one_seed_gives_one_run() {
    on_loopback(|| tls_pair().and_then(|(near, far)| exchange_over_http2(near, far)));
    let between_hosts = || -> Result {
        let latency = Duration::ZERO..=MOMENT;
        sim::set_network_faults(NetworkFaults {
            latency,
            split: 0.5,
            buffer_bytes: 5000,
            ..Default::default()
        });
        let listener = TcpListener::bind("0.0.0.0:80")?;
        let near = Host::new("near").spawn(|| TcpStream::connect("main:80"))?.join()??;
        exchange_over_http2(near.into(), listener.accept()?.0.into())
    };
    for seed in 0..4 {
        let run = || Sim::new(seed).run(between_hosts).unwrap();
        assert_eq!(run(), run(), "seed {seed}");
    }
}
