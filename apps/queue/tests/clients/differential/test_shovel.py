"""The commands in docs/rabbitmq.md bring RabbitMQ's messages here."""

import os
import re
import subprocess
from pathlib import Path

from management.server import Server
from support import QUORUM, Broker, dead_letter_to

from .reference import RabbitMQ

PAGE = Path(__file__).parents[5] / "docs" / "rabbitmq.md"
STREAM = {"x-queue-type": "stream"}


def test_dead_letters_and_a_stream_are_shovelled_over(reference: RabbitMQ, server: Server) -> None:
    old, new = Broker(reference.url), Broker(f"amqp://guest:guest@127.0.0.1:{server.ports['AMQP']}")
    queues = {"work": dead_letter_to("orders"), "orders": QUORUM, "events": STREAM}
    for broker in (old, new):
        for queue, arguments in queues.items():
            broker.ch.queue_declare(queue, durable=True, arguments=arguments)
    bodies = [str(number).encode() for number in range(20)]
    for body in bodies:
        assert old.offer("events", body) == old.offer("work", body, message_id="m") == "ack"
        old.reject("work")
    old.assert_depth("orders", 20)

    [commands] = re.findall(r"```sh\n(rabbitmq-plugins .*?)```", PAGE.read_text(), re.DOTALL)
    ends = {"SOURCE": "amqp:///%2F", "TARGET": new.url}
    subprocess.run(["sh", "-ec", commands], env=os.environ | reference.variables | ends, check=True)
    new.assert_depth("orders", 20)
    new.assert_depth("events", 20)
    old.assert_depth("orders", 0)

    assert server.command("redrive", "orders") == "moved 20 messages\n"
    assert [(it.body, it.props.message_id) for it in new.consume("work").wait(20)] == [
        (body, "m") for body in bodies
    ]
    new.ch.basic_qos(prefetch_count=20)
    assert new.consume("events", arguments={"x-stream-offset": 0}).wait(20).bodies == bodies
    for broker in (old, new):
        broker.cleanup()
