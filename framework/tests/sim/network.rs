//! Each fault of the network occurs, and bytes that do arrive are in order.

use std::io::{self, ErrorKind, Read, Write};

use plainsail::net::{TcpListener, TcpStream};
use plainsail::sim::{self, Host, NetworkFaults};
use plainsail::time;

use crate::{Result, SECOND, on, outcomes, under_many_seeds};

fn set_faults(change: impl FnOnce(&mut NetworkFaults)) {
    let mut faults = NetworkFaults::default();
    change(&mut faults);
    sim::set_network_faults(faults);
}

/// The caller's end, the other host, and that host's end.
fn connection() -> Result<(TcpStream, Host, TcpStream)> {
    let (host, listener) = (Host::new("peer"), TcpListener::bind("0.0.0.0:80")?);
    let far = on(host, || Ok(TcpStream::connect("main:80")?))?;
    Ok((listener.accept()?.0, host, far))
}

fn read_within_a_minute(mut stream: &TcpStream) -> std::result::Result<usize, ErrorKind> {
    time::timeout(60 * SECOND, || stream.read(&mut [0; 16])).map_err(|error| error.kind())
}

#[test]
fn delayed_and_split_data_arrives_late_in_pieces_and_in_order() {
    let largest_reads = outcomes(30, || {
        let (mut near, host, mut far) = connection()?;
        set_faults(|faults| {
            (faults.latency, faults.split, faults.buffer_bytes) = (SECOND..=5 * SECOND, 1.0, 100);
        });
        let (sent, started): (Vec<u8>, _) = ((0..=255).collect(), time::now());
        let copy = sent.clone();
        host.spawn(move || far.write_all(&copy))?;
        let (mut received, mut buffer, mut largest) = (Vec::new(), [0; 256], 0);
        while let count @ 1.. = near.read(&mut buffer)? {
            assert!(time::now() - started >= SECOND);
            received.extend_from_slice(&buffer[..count]);
            largest = count.max(largest);
        }
        assert_eq!(received, sent);
        Ok(largest)
    });
    assert!(largest_reads.len() > 5 && largest_reads.last() < Some(&100), "{largest_reads:?}");
}

#[test]
fn a_writer_parks_at_a_full_buffer_until_the_peer_reads() {
    under_many_seeds(|| {
        let (mut near, host, mut far) = connection()?;
        set_faults(|faults| faults.buffer_bytes = 10);
        let writer = host.spawn(move || far.write_all(&[0; 15]))?;
        time::sleep(SECOND)?;
        assert!(!writer.is_finished());
        near.read_exact(&mut [0; 5])?;
        Ok(writer.join()??)
    });
}

#[test]
fn a_reset_fails_both_ends() {
    under_many_seeds(|| {
        let (mut near, host, far) = connection()?;
        let reader = host.spawn(move || read_within_a_minute(&far))?;
        set_faults(|faults| faults.reset = 1.0);
        assert_eq!(near.write(b"x").unwrap_err().kind(), ErrorKind::ConnectionReset);
        assert_eq!(reader.join()?, Err(ErrorKind::ConnectionReset));
        Ok(())
    });
}

#[test]
fn a_half_open_connection_takes_writes_and_tells_nobody() {
    under_many_seeds(|| {
        let (mut near, host, far) = connection()?;
        set_faults(|faults| faults.half_open = 1.0);
        near.write_all(b"x")?;
        assert_eq!(on(host, move || Ok(read_within_a_minute(&far)))?, Err(ErrorKind::TimedOut));
        assert_eq!(read_within_a_minute(&near), Err(ErrorKind::TimedOut));
        Ok(())
    });
}

#[test]
fn a_partition_holds_data_and_connects_back_until_it_heals() {
    under_many_seeds(|| {
        let ((mut near, host, mut far), main) = (connection()?, Host::current());
        let _listener = TcpListener::bind("0.0.0.0:81")?;
        sim::partition(main, host);
        let refusal = host.spawn(|| TcpStream::connect("main:81"))?.join()?.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::TimedOut);
        near.write_all(b"x")?;
        let reader = host.spawn(move || far.read(&mut [0]))?;
        let caller = host.spawn(|| TcpStream::connect("main:81"))?;
        time::sleep(60 * SECOND)?;
        assert!(!reader.is_finished() && !caller.is_finished());
        sim::heal(host, main);
        assert_eq!(reader.join()??, 1);
        Ok(time::timeout(SECOND, || caller.join())?.map(drop)?)
    });
}

#[test]
fn a_killed_process_ends_its_streams_or_resets_those_with_unread_data() {
    let ending = |sent: &'static [u8]| {
        outcomes(10, move || {
            let (mut near, host, _far) = connection()?;
            near.write_all(sent)?;
            assert_eq!(read_within_a_minute(&near), Err(ErrorKind::TimedOut));
            host.crash();
            Ok(read_within_a_minute(&near))
        })
    };
    assert_eq!(ending(b""), [Ok(0)].into());
    assert_eq!(ending(b"unread"), [Err(ErrorKind::ConnectionReset)].into());
}

#[test]
fn a_host_without_power_is_silent_and_resets_a_parked_writer_once_it_is_back() {
    under_many_seeds(|| {
        let (mut near, host, _far) = connection()?;
        set_faults(|faults| faults.buffer_bytes = 10);
        let writer = plainsail::spawn(move || near.write_all(&[0; 100]))?;
        time::sleep(SECOND)?;
        host.lose_power();
        time::sleep(60 * SECOND)?;
        assert!(!writer.is_finished());
        host.spawn(|| ())?;
        assert_eq!(writer.join()?.unwrap_err().kind(), ErrorKind::BrokenPipe);
        Ok(())
    });
}

#[test]
fn loopback_has_no_faults() {
    under_many_seeds(|| {
        set_faults(|faults| (faults.latency, faults.reset) = (SECOND..=SECOND, 1.0));
        let (listener, started) = (TcpListener::bind("127.0.0.1:0")?, time::now());
        TcpStream::connect(listener.local_addr()?)?.write_all(b"hello")?;
        assert_eq!(io::read_to_string(listener.accept()?.0)?, "hello");
        assert!(time::now() - started < SECOND);
        Ok(())
    });
}

#[test]
fn a_one_way_partition_holds_back_one_direction() {
    under_many_seeds(|| {
        let (mut near, host, mut far) = connection()?;
        sim::partition_one_way(host, Host::current());
        near.write_all(b"out")?;
        far.write_all(b"back")?;
        assert_eq!(read_within_a_minute(&far), Ok(3));
        assert_eq!(read_within_a_minute(&near), Err(ErrorKind::TimedOut));
        sim::heal(Host::current(), host);
        assert_eq!(read_within_a_minute(&near), Ok(4));
        Ok(())
    });
}

#[test]
fn a_firewall_stops_only_the_connections_that_one_host_makes() {
    under_many_seeds(|| {
        let (mut near, host, far) = connection()?;
        sim::firewall(Host::current(), host);
        near.write_all(b"one")?;
        assert_eq!(read_within_a_minute(&far), Ok(3));
        sim::firewall(host, Host::current());
        near.write_all(b"two")?;
        assert_eq!(read_within_a_minute(&far), Err(ErrorKind::TimedOut));
        Ok(())
    });
}

#[test]
fn a_paused_host_answers_only_once_it_resumes_and_can_be_crashed() {
    under_many_seeds(|| {
        let (mut near, host, far) = connection()?;
        let echo = host.spawn(move || io::copy(&mut &far, &mut &far))?;
        host.pause();
        near.write_all(b"ping")?;
        assert_eq!(read_within_a_minute(&near), Err(ErrorKind::TimedOut));
        host.resume();
        assert_eq!(read_within_a_minute(&near), Ok(4));
        host.pause();
        host.crash();
        assert!(echo.is_finished());
        Ok(())
    });
}
