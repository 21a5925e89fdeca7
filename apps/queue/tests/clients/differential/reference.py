"""Runs a throwaway RabbitMQ."""

import contextlib
import os
import socket
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pika

SCRIPT = Path(__file__).parents[5] / "benches" / "rabbitmq.sh"
START_SECONDS = 180
STOP_SECONDS = 60


class RabbitMQ(NamedTuple):
    url: str
    # What its command-line tools need to find it.
    variables: dict[str, str]


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [sock.getsockname()[1] for sock in sockets]


def accepts_logins(url: str) -> bool:
    try:
        pika.BlockingConnection(pika.URLParameters(url)).close()
    except pika.exceptions.AMQPError:
        return False
    return True


@contextlib.contextmanager
def rabbitmq(folder: Path) -> Iterator[RabbitMQ]:
    subprocess.run([SCRIPT, "install"], check=True)
    ports, log = free_ports(3), folder / "output"
    url = f"amqp://guest:guest@127.0.0.1:{ports[0]}/%2F"
    with log.open("w") as output:
        command = [SCRIPT, "serve", folder, *map(str, ports)]
        server = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT)
    try:
        deadline = time.monotonic() + START_SECONDS
        while not accepts_logins(url):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        tools = {
            "HOME": str(folder),
            "PATH": f"{Path.home()}/.cache/peers/rabbitmq/bin:{os.environ['PATH']}",
            "ERL_EPMD_PORT": str(ports[2]),
            "RABBITMQ_NODENAME": "bench@localhost",
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "enabled_plugins"),
        }
        yield RabbitMQ(url, tools)
    finally:
        server.terminate()
        server.wait(STOP_SECONDS)
