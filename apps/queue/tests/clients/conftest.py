"""Runs the cases against a server of their own, or against any broker at $AMQP_URL."""

import contextlib
import json
import os
import re
import signal
import subprocess
import time
from collections.abc import Generator, Iterator
from pathlib import Path

import pytest

from management.server import Server
from support import WAIT, Broker

CASE_SECONDS = 60


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """pika's blocking calls have no time-out of their own, so interrupt them."""

    def expire(*_: object) -> None:
        pytest.fail(f"no answer from the broker within {seconds} s")

    previous = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds, 1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


@contextlib.contextmanager
def no_time_limit() -> Iterator[None]:
    left = signal.setitimer(signal.ITIMER_REAL, 0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *left)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call() -> Generator[None, None, None]:
    with time_limit(CASE_SECONDS):
        return (yield)


class Programs(dict[str, str]):
    """The paths of the server and the examples by name. Each is built when it is first needed."""

    def __missing__(self, name: str) -> str:
        # The whole workspace and an example give the features of `cargo test`, and so its build.
        is_server = name == "plainsail-queue"
        target = ["--bin", name, "--example", "echo"] if is_server else ["--example", name]
        command = ["cargo", "build", "--workspace", "--message-format=json-render-diagnostics"]
        with no_time_limit():
            output = subprocess.check_output([*command, *target], cwd=Path(__file__).parent)
        built = [json.loads(line) for line in output.splitlines()]
        self.update(
            {it["target"]["name"]: it["executable"] for it in built if it.get("executable")}
        )
        return self[name]


@pytest.fixture(scope="session")
def programs() -> dict[str, str]:
    return Programs()


@pytest.fixture(scope="session")
def own_listeners(
    programs: dict[str, str], tmp_path_factory: pytest.TempPathFactory
) -> Iterator[dict[str, str]]:
    """Our server's addresses. It has to get through all cases without a panic, and stop cleanly."""
    if given := os.environ.get("OWN_LISTENERS"):
        yield json.loads(given)
        return
    folder = tmp_path_factory.mktemp("server")
    (folder / "config.json").write_text(json.dumps({"vhosts": ["/", "other"]}))
    log = folder / "stderr"
    command = [programs["plainsail-queue"], "serve", "--config=config.json", "--amqp=127.0.0.1:0"]
    command += ["--http=127.0.0.1:0", "--tcp=127.0.0.1:0"]
    with log.open("w") as stderr:
        server = subprocess.Popen(
            command, cwd=folder, stderr=stderr, env=os.environ | {"RUST_LOG": "info"}
        )
    try:
        deadline = time.monotonic() + WAIT
        while len(listening := re.findall(r"(\w+) listening on (\S+)\n", log.read_text())) < 3:
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.01)
        yield dict(listening)
        server.terminate()
        assert server.wait(WAIT) == 0 and "panicked" not in log.read_text(), log.read_text()
    finally:
        server.kill()
        server.wait()


@pytest.fixture(scope="session")
def own_address(own_listeners: dict[str, str]) -> str:
    return own_listeners["AMQP"]


@pytest.fixture(scope="session")
def url(request: pytest.FixtureRequest) -> str:
    given = os.environ.get("AMQP_URL")
    return given or f"amqp://guest:guest@{request.getfixturevalue('own_address')}/%2F"


@pytest.fixture
def broker(url: str) -> Iterator[Broker]:
    broker = Broker(url)
    yield broker
    with contextlib.suppress(pytest.fail.Exception), time_limit(WAIT):
        broker.cleanup()


@pytest.fixture
def server(programs: dict[str, str], tmp_path: Path) -> Iterator[Server]:
    """One for the case alone, which may configure and restart it."""
    server = Server(programs["plainsail-queue"], tmp_path)
    try:
        server.start()
        yield server
        server.stop()
    finally:
        server.kill()
