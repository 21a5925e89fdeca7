//! A server outlasts every failure to accept, and every shortage of stacks.

use std::io::{self, BufRead, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;
use std::{env, thread};

use plainsail::server::{Connection, Endpoint, Server};
use plainsail::{JoinHandle, Runtime, logging, time};
use rustix::process::{Resource, Rlimit, setrlimit};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::{in_children, isolated, passed};

const PAUSE: Duration = Duration::from_millis(200);

/// Echoes with the help of a second coroutine.
fn echo(connection: &mut Connection) -> io::Result<()> {
    connection.fill_buf()?;
    plainsail::scope(|scope| {
        let copy = || {
            let mut byte = [0];
            while connection.read(&mut byte)? == 1 {
                connection.write_all(&byte)?;
            }
            Ok(())
        };
        scope.spawn_local(copy)?.join()?
    })
}

fn start(runtime: &Runtime) -> io::Result<(SocketAddr, JoinHandle<io::Result<()>>)> {
    let mut server = Server::default();
    let address = server.listen(Endpoint::from("127.0.0.1:0").coroutines(2), echo)?;
    Ok((address, runtime.handle().spawn(|| server.serve())?))
}

fn ping(mut client: &TcpStream) -> io::Result<()> {
    client.write_all(b"x")?;
    client.read_exact(&mut [0])
}

#[test]
fn an_error_that_no_list_foresaw_does_not_stop_the_server() {
    let body = || {
        let (_log, runtime) = (logging::init()?, Runtime::builder().build()?);
        let (address, served) = start(&runtime)?;
        let first = TcpStream::connect(address)?;
        ping(&first)?;
        let filter = SeccompFilter::new(
            [(libc::SYS_accept4, Vec::new())].into(),
            SeccompAction::Allow,
            SeccompAction::Errno(libc::EXDEV as u32),
            env::consts::ARCH.try_into().unwrap(),
        );
        let program = BpfProgram::try_from(filter.unwrap()).unwrap();
        seccompiler::apply_filter_all_threads(&program).unwrap();
        let _second = TcpStream::connect(address)?;
        thread::sleep(3 * PAUSE);
        assert!(!served.is_finished());
        ping(&first)
    };
    in_children(&[("RUST_LOG", "info")], body, |status, output| {
        passed(status, output);
        assert_eq!(output.matches("connections have to wait").count(), 1, "{output}");
    });
}

#[test]
fn more_clients_than_there_are_stacks_for_are_served_in_turn() {
    isolated(|| {
        plainsail::process::raise_descriptor_limit();
        setrlimit(Resource::As, Rlimit { current: Some(2 << 30), maximum: Some(2 << 30) })?;
        let runtime = Runtime::builder().stack_bytes(256 << 10).build()?;
        let (address, _served) = start(&runtime)?;
        let clients =
            (0..3000).map(|_| TcpStream::connect(address)).collect::<io::Result<Vec<_>>>()?;
        clients.iter().try_for_each(|mut client| client.write_all(b"x"))?;
        thread::sleep(PAUSE);
        clients.into_iter().try_for_each(|mut client| client.read_exact(&mut [0]))
    });
}

#[test]
fn a_client_waits_while_the_program_holds_every_stack() {
    isolated(|| {
        setrlimit(Resource::As, Rlimit { current: Some(2 << 30), maximum: Some(2 << 30) })?;
        let runtime = Runtime::builder().build()?;
        let (address, _served) = start(&runtime)?;
        let first = TcpStream::connect(address)?;
        ping(&first)?;
        let hold = || runtime.handle().spawn(|| time::sleep(Duration::MAX)).ok();
        let holders: Vec<_> = std::iter::from_fn(hold).collect();

        let mut client = TcpStream::connect(address)?;
        client.set_read_timeout(Some(PAUSE))?;
        assert_eq!(client.read(&mut [0]).unwrap_err().kind(), io::ErrorKind::WouldBlock);
        holders.iter().for_each(JoinHandle::cancel);
        holders.iter().try_for_each(JoinHandle::wait)?;
        client.set_read_timeout(None)?;
        ping(&client)
    });
}
