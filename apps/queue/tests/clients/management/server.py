"""A server that a case can configure, restart and talk to in every way."""

import base64
import contextlib
import http.client
import json
import os
import re
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pika
import pytest

from support import WAIT, Channel, Table, sized

GUEST = "guest:guest"
# The login of the user that `add_user` makes. No log may hold its password.
SHOP = "shop:t0p-s3cret"

Reply = tuple[int, Any]


def until(condition: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + WAIT
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return found


def basic(login: str) -> str:
    return f"Basic {base64.b64encode(login.encode()).decode()}"


@contextlib.contextmanager
def closed_by_broker(channel: Channel, code: int) -> Iterator[None]:
    errors = pika.exceptions.ChannelClosedByBroker, pika.exceptions.ConnectionClosedByBroker
    with pytest.raises(errors) as caught:
        yield
        channel.basic_qos()
    assert caught.value.reply_code == code


class Server:
    def __init__(self, program: str, folder: Path) -> None:
        self.program, self.folder = program, folder
        self.process: subprocess.Popen[bytes] | None = None
        self.connections: list[pika.BlockingConnection] = []

    def log(self) -> str:
        return (self.folder / "stderr").read_text()

    def start(self, variables: dict[str, str] | None = None, **settings: Any) -> None:
        self.connections.clear()
        addresses = dict.fromkeys(["amqp", "http", "tcp"], "127.0.0.1:0")
        config = {"data": "data", "segment_bytes": 1 << 16, "password_cost": 4} | addresses
        config = {key: value for key, value in (config | settings).items() if value is not None}
        (self.folder / "config.json").write_text(json.dumps(config))
        with (self.folder / "stderr").open("w") as stderr:
            self.process = subprocess.Popen(
                [self.program, "serve", "--config=config.json"],
                cwd=self.folder,
                stderr=stderr,
                env=os.environ | {"RUST_LOG": "trace"} | (variables or {}),
            )

        # These are bound last, and so are the ones that `ports` ends up with.
        plain = config.get("tls", {}).get("plain", {})

        def listens() -> bool:
            assert self.process.poll() is None, self.log()
            found = re.findall(r'(\w+) listening on \S+:(\d+)[\n" ]', self.log())
            self.ports = {name: int(port) for name, port in found}
            return len(found) == 3 + ("prometheus" in config) + len(plain)

        until(listens)

    def stop(self) -> None:
        # pika answers a close only when it is called, and the server would wait for that.
        for connection in self.connections:
            with contextlib.suppress(pika.exceptions.AMQPError):
                connection.close()
        self.process.terminate()
        assert self.process.wait(WAIT) == 0, self.log()
        self.check_log()

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def check_log(self) -> None:
        for text in ["panicked", "s3cret", basic(SHOP)[6:], basic(GUEST)[6:]]:
            assert text not in self.log()

    def crash_and_restart(self, **settings: Any) -> None:
        self.kill()
        self.check_log()
        self.start(**settings)

    def request(
        self, method: str, path: str, body: Any = None, login: str = GUEST, **headers: str
    ) -> Reply:
        client = http.client.HTTPConnection("127.0.0.1", self.ports["HTTP"], timeout=WAIT)
        with contextlib.closing(client):
            text = None if body is None else json.dumps(body)
            client.request(method, path, text, {"Authorization": basic(login)} | headers)
            reply = client.getresponse()
            is_json = "json" in reply.getheader("Content-Type", "")
            return reply.status, json.load(reply) if is_json else reply.read().decode()

    def metrics(self, path: str = "/metrics", listener: str = "HTTP") -> dict[str, float]:
        """The samples by series. Prometheus's own port gets no login."""
        headers = {"Authorization": basic(GUEST)} if listener == "HTTP" else {}
        client = http.client.HTTPConnection("127.0.0.1", self.ports[listener], timeout=WAIT)
        with contextlib.closing(client):
            client.request("GET", path, headers=headers)
            lines = client.getresponse().read().decode().splitlines()
        samples = [line.rsplit(" ", 1) for line in lines if not line.startswith("#")]
        assert len(samples) == len(dict(samples))
        return {series: float(value) for series, value in samples}

    def api(self, line: str, body: Any = None, login: str = GUEST) -> Reply:
        """`line` is like "GET queues"."""
        method, path = line.split()
        return self.request(method, f"/api/{path}", body, login)

    def ok(self, line: str, body: Any = None, login: str = GUEST) -> Any:
        status, reply = self.api(line, body, login)
        assert status < 300, (line, reply)
        return reply

    def names(self, path: str, login: str = GUEST) -> list[str]:
        return [row["name"] for row in self.ok(f"GET {path}", login=login)]

    def call(self, name: str, body: Table, login: str = GUEST, framed: bool = False) -> Reply:
        """A call of the JSON API."""
        if not framed:
            return self.request("POST", f"/v1/{name}", body, login)
        head = {"authorization": basic(login)}
        frame = {"id": 1, "path": f"/v1/{name}", "head": head, "body": body}
        with socket.create_connection(("127.0.0.1", self.ports["TCP"]), WAIT) as sock:
            sock.sendall(sized(json.dumps(frame).encode()))
            with sock.makefile("rb") as stream:
                while not (size := int.from_bytes(stream.read(4))):
                    pass
                reply = json.loads(stream.read(size))
        return reply["status"], reply["body"]

    def channel(self, login: str = GUEST, vhost: str = "/") -> Channel:
        credentials = pika.PlainCredentials(*login.split(":"))
        connection = pika.BlockingConnection(
            pika.ConnectionParameters("127.0.0.1", self.ports["AMQP"], vhost, credentials)
        )
        self.connections.append(connection)
        return connection.channel()

    def logs_in(self, login: str, vhost: str = "/") -> bool:
        try:
            self.channel(login, vhost).connection.close()
        except pika.exceptions.AMQPConnectionError as error:
            assert re.search(r"\((403|530)\)", repr(error)), repr(error)
            return False
        return True

    def add_user(self, tags: str = "", **patterns: str) -> None:
        name, password = SHOP.split(":")
        self.ok(f"PUT users/{name}", {"password": password, "tags": tags})
        self.grant(**patterns)

    def grant(self, vhost: str = "%2F", **patterns: str) -> None:
        nothing = dict.fromkeys(["configure", "write", "read"], "")
        self.ok(f"PUT permissions/{vhost}/shop", nothing | patterns)

    def fill(self, queue: str, *bodies: str, vhost: str = "/") -> None:
        assert self.call("createqueue", {"queue": queue, "vhost": vhost})[0] == 200
        if bodies:
            assert self.call("push", {"queue": queue, "vhost": vhost, "messages": bodies})[0] == 200

    def depth(self, queue: str, vhost: str = "%2F") -> int:
        return self.ok(f"GET queues/{vhost}/{queue}")["messages"]

    def take(self, queue: str, vhost: str = "%2F") -> list[str]:
        form = {"count": 1000, "ackmode": "ack_requeue_false"}
        return [got["payload"] for got in self.ok(f"POST queues/{vhost}/{queue}/get", form)]

    def command(self, *words: Any, stdin: str = "", code: int = 0, login: str = GUEST) -> str:
        """Runs the program, and returns all that it said."""
        done = subprocess.run(
            [self.program, *words],
            cwd=self.folder,
            input=stdin,
            capture_output=True,
            text=True,
            env=os.environ | {"PLAINSAIL_URL": f"http://{login}@127.0.0.1:{self.ports['HTTP']}"},
        )
        said = done.stdout + done.stderr
        assert done.returncode == code and "s3cret" not in said, said
        return said
