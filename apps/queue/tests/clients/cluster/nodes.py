"""Nodes that a case can start, signal and wipe. Each has an address of its own."""

import contextlib
import http.client
import json
import os
import random
import shutil
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pika

from management.server import Reply, basic, until
from support import WAIT, Channel, Table

# Below the ports that the system hands out, so that a node finds its own free after a restart.
PORTS = {"AMQP": 24672, "HTTP": 24673, "TCP": 24674, "peers": 24680, "Prometheus": 24692}
LOGIN = "ops:t0p-s3cret"


class Node:
    def __init__(self, cluster: "Cluster", host: str) -> None:
        self.cluster, self.host = cluster, host
        self.listeners = {name: f"{host}:{port}" for name, port in PORTS.items()}
        self.address = self.listeners["peers"]
        self.url = f"amqp://{LOGIN}@{self.listeners['AMQP']}/%2F"
        self.data, self.log_file = cluster.folder / host, cluster.folder / f"{host}.log"
        self.process: subprocess.Popen[bytes] | None = None
        self.wrapper: list[str] = []
        # Added to the usual ones.
        self.flags: dict[str, str] = {}
        self.variables: dict[str, str] = {}

    def start(self, alone: bool = False, secret: str = "secret") -> None:
        flags = {"data": self.data} | {
            name.lower(): at for name, at in self.listeners.items() if name != "peers"
        }
        if not alone:
            listed = ",".join(node.address for node in self.cluster.nodes)
            flags |= {"node": self.address, "cluster": listed, "cluster-secret": secret}
        words = [f"--{name}={value}" for name, value in (flags | self.flags).items()]
        self.launch(["serve", "--config=config.json", *words], self.variables)

    def launch(self, arguments: list[str], variables: dict[str, str]) -> None:
        with self.log_file.open("a") as log:
            self.process = subprocess.Popen(
                [*self.wrapper, self.cluster.program, *arguments],
                cwd=self.cluster.folder,
                stderr=log,
                env=os.environ | {"RUST_LOG": "info"} | variables,
            )

    def refusal(self) -> str:
        """Waits for it to stop by itself, and returns why."""
        assert self.process.wait(WAIT) == 1
        return self.log_file.read_text().splitlines()[-1]

    def send(self, number: signal.Signals) -> None:
        self.process.send_signal(number)

    def stop(self) -> None:
        self.process.terminate()
        assert self.process.wait(WAIT) == 0

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def wipe(self) -> None:
        self.kill()
        shutil.rmtree(self.data)

    def request(self, line: str, body: Any = None, port: str = "HTTP") -> Reply:
        """`line` is like "GET /api/queues". The status is 0 if nothing listens."""
        client = http.client.HTTPConnection(self.listeners[port], timeout=WAIT)
        with contextlib.closing(client), contextlib.suppress(ConnectionError):
            text = None if body is None else json.dumps(body)
            client.request(*line.split(), text, {"Authorization": basic(LOGIN)})
            reply = client.getresponse()
            is_json = "json" in reply.getheader("Content-Type", "")
            return reply.status, json.load(reply) if is_json else reply.read().decode()
        return 0, None

    def ok(self, line: str, body: Any = None) -> Any:
        status, reply = self.request(line, body)
        assert 200 <= status < 300, (line, status, reply)
        return reply

    def status(self) -> Table:
        code, status = self.request("GET /api/cluster")
        return status if code == 200 else {"leader": None, "nodes": []}

    def channel(self) -> Channel:
        return pika.BlockingConnection(pika.URLParameters(self.url)).channel()

    def push(self, queue: str, bodies: list[str]) -> None:
        self.ok("POST /v1/createqueue", {"queue": queue})
        self.ok("POST /v1/push", {"queue": queue, "messages": bodies})

    def peek(self, queue: str) -> list[Table]:
        form = {"count": 1000, "ackmode": "ack_requeue_true"}
        return self.ok(f"POST /api/queues/%2F/{queue}/get", form)

    def bodies(self, queue: str) -> list[str]:
        return [got["payload"] for got in self.peek(queue)]


class Cluster:
    def __init__(self, program: str, folder: Path, network: str, **settings: Any) -> None:
        self.program, self.folder, self.network = program, folder, network
        self.nodes: list[Node] = []
        self.made: list[Node] = []
        name, password = LOGIN.split(":")
        users = [{"name": name, "password": password}, {"name": "guest", "password": "guest"}]
        config = {"segment_bytes": 1 << 16, "password_cost": 4, "users": users} | settings
        (folder / "config.json").write_text(json.dumps(config))
        (folder / "secret").write_text(self.command("cluster", "secret"))
        for _ in range(3):
            self.add()

    def add(self) -> Node:
        node = Node(self, f"{self.network}.{len(self.made) + 1}")
        self.nodes.append(node)
        self.made.append(node)
        return node

    def start(self) -> Node:
        for node in self.nodes:
            node.start()
        return self.await_whole()

    def others(self, node: Node) -> list[Node]:
        return [other for other in self.nodes if other is not node]

    def await_whole(self) -> Node:
        """Waits until all nodes say that all are voters under one leader, and returns that."""

        def leader() -> Node | None:
            statuses = [node.status() for node in self.nodes]
            for status in statuses:
                voters = [it for it in status["nodes"] if it["role"] != "learner"]
                ready = {it["node"] for it in voters if it["reachable"] and not it["copying"]}
                if ready != {node.address for node in self.nodes} or len(voters) > len(ready):
                    return None
            leaders = {status["leader"] for status in statuses}
            return next((node for node in self.nodes if leaders == {node.address}), None)

        return until(leader)

    def command(self, *words: Any, code: int = 0) -> str:
        """Runs the program with the addresses of all nodes, and returns all that it said."""
        hosts = ",".join(node.listeners["HTTP"] for node in self.nodes)
        done = subprocess.run(
            [self.program, *words],
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=2 * WAIT,
            env=os.environ | {"PLAINSAIL_URL": f"http://{LOGIN}@{hosts}"},
        )
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr


@contextlib.contextmanager
def open_cluster(
    program: str, folder: Path, network: str = "", **settings: Any
) -> Iterator[Cluster]:
    """Its three nodes have yet to be started."""
    network = network or f"127.{random.randrange(1, 255)}.{random.randrange(255)}"
    cluster = Cluster(program, folder, network, **settings)
    try:
        yield cluster
    finally:
        for node in cluster.made:
            node.kill()
        logs = "\n".join(path.read_text() for path in sorted(folder.glob(f"{network}.*.log")))
        print(logs[-20_000:])  # pytest shows it if the case fails
    secret = (folder / "secret").read_text().strip()
    assert not any(text in logs for text in ["panicked", "s3cret", secret])
