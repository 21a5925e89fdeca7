"""The JSON API beside AMQP. Each request and reply is checked against the OpenAPI document."""

import base64
import contextlib
import http.client
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import pika
import pytest
from jsonschema import Draft202012Validator, ValidationError

from support import WAIT, Broker, Table

pytestmark = pytest.mark.skipif("AMQP_URL" in os.environ, reason="only our server has this API")

HEADERS = {"text": "你好", "count": -(2**40), "yes": True, "list": [1, "a"], "table": {"a": None}}


class Api:
    def __init__(self, address: str) -> None:
        self.address = address
        self.called: set[str] = set()
        self.document = self.send("GET", "/openapi.json", None)[1]

    def send(self, method: str, path: str, body: str | None) -> tuple[int, Any]:
        login = "Basic " + base64.b64encode(b"guest:guest").decode()
        headers = {"Authorization": login, "Content-Type": "application/json"}
        with contextlib.closing(http.client.HTTPConnection(self.address, timeout=WAIT)) as link:
            link.request(method, path, body, headers)
            response = link.getresponse()
            return response.status, json.load(response)

    def validate(self, value: Any, described: Table) -> None:
        schema = described["content"]["application/json"]["schema"]
        Draft202012Validator(schema | {"components": self.document["components"]}).validate(value)

    def __call__(self, name: str, status: int = 200, **request: Any) -> Any:
        operation = self.document["paths"][f"/v1/{name}"]["post"]
        self.validate(request, operation["requestBody"])
        found, reply = self.send("POST", f"/v1/{name}", json.dumps(request))
        assert found == status, reply
        self.validate(reply, operation["responses"]["200" if status == 200 else "default"])
        self.called.add(f"/v1/{name}")
        return reply


@pytest.fixture
def api(own_listeners: dict[str, str]) -> Api:
    return Api(own_listeners["HTTP"])


def test_the_document_is_sound_and_describes_every_call(api: Api, broker: Broker) -> None:
    assert api.document["openapi"].startswith("3.1") and api.document["info"]["version"]
    for schema in api.document["components"]["schemas"].values():
        Draft202012Validator.check_schema(schema)

    queue, name = broker.name(), broker.name()
    batch = {"queue": queue, "messages": ["a", {"body_base64": "/w==", "id": "1", "priority": 3}]}
    api("about")
    api("createqueue", queue=queue, kind="stream", max_age_ms=600_000)
    step = api("createtransaction", transaction=name, push=[queue], pull=[queue], start=0)
    assert api("push", **batch) == {"stored": 2}
    step = api("pull", transaction=name, token=step["token"], count=2)
    step = api("push", transaction=name, token=step["token"], **batch)
    api("commit", transaction=name, token=step["token"], push=[batch], mark={"a": 1})
    api("rollback", 409, transaction=name, token=step["token"])
    api("rollback", transaction=name, request_id="1")
    assert api("querytransaction", transaction=name)["transactions"][0]["positions"] == {queue: 2}
    assert api("queryqueue", queue=queue)["queues"][0]["messages"] == 4
    step = api("altertransaction", transaction=name, seek={queue: "first"})
    api("touch", transaction=name, token=step["token"])
    assert (
        api("commit", transaction=name, token=step["token"], pull={})["messages"][0]["offset"] == 0
    )
    assert api("publish", exchange="amq.direct", mandatory=False, messages=["a"]) == {"stored": 0}
    assert api("createworker", pull=[queue])["temporary"]
    api("droptransaction", transaction=name)
    api("dropqueue", queue=queue)
    assert api.called == set(api.document["paths"])

    for wrong in ({"messages": [5]}, {"messages": [{"bdy": ""}]}, {"messages": [], "extra": 1}):
        with pytest.raises(ValidationError):
            api("push", queue=queue, **wrong)


def test_a_json_push_reaches_an_amqp_consumer(api: Api, broker: Broker) -> None:
    inbox = broker.consume(queue := broker.queue())
    message = {"body": "é", "headers": HEADERS, "id": "7", "priority": 2}
    api("push", 400, queue=queue, messages=[message | {"amqp": {"user_id": "admin"}}])
    api("push", 400, queue=queue, messages=[message | {"amqp": {"expiration": "soon"}}])
    api("push", queue=queue, messages=[message | {"amqp": {"content_type": "text/plain"}}])
    _, props, body = inbox.exactly(1)[0]
    assert (body, props.headers, props.content_type) == ("é".encode(), HEADERS, "text/plain")
    assert (props.message_id, props.priority, props.delivery_mode) == ("7", 2, 2)


def test_the_python_worker_in_the_docs(api: Api, broker: Broker) -> None:
    page = (Path(__file__).parents[4] / "docs/api.md").read_text()
    program = page.split("```python\n")[1].split("```")[0]
    dead = broker.queue()
    arguments = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead}
    broker.ch.queue_declare("orders", durable=True, arguments=arguments)
    api("createqueue", queue="invoices")
    orders = [json.dumps({"cents": cents}) for cents in range(20)]
    api("push", queue="orders", messages=["poison", *orders])

    workers = [subprocess.Popen([sys.executable, "-c", program, api.address]) for _ in range(3)]
    try:
        broker.assert_depth("invoices", 20)
        broker.assert_depth(dead, 1)
        assert sorted(broker.drain("invoices")) == sorted(order.encode() for order in orders)
        api("dropqueue", queue="orders")
        assert [worker.wait(WAIT) for worker in workers] == [1, 1, 1]
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()
        api("dropqueue", queue="invoices")


@pytest.mark.parametrize("delivery_mode", [1, 2])
def test_an_amqp_publish_reaches_a_json_pull(api: Api, broker: Broker, delivery_mode: int) -> None:
    queue, name = broker.queue(), broker.name()
    step = api("createtransaction", transaction=name, pull=[queue])
    properties = {"headers": HEADERS, "message_id": "same", "delivery_mode": delivery_mode}
    broker.publish(queue, b"text", b"\xff", **properties)
    broker.assert_depth(queue, 2)
    text, binary = api("pull", transaction=name, token=step["token"], count=5)["messages"]
    assert (text["body"], text["headers"], binary["body_base64"]) == ("text", HEADERS, "/w==")
    api("droptransaction", transaction=name)
    assert broker.drain(queue) == [b"text", b"\xff"]


def test_a_queue_that_a_transaction_names_cannot_be_deleted(api: Api, broker: Broker) -> None:
    queue, name = broker.queue(), broker.name()
    api("createtransaction", 409, transaction=name, pull=[broker.queue(auto_delete=True)])
    api("createtransaction", transaction=name, push=[queue])
    with broker.channel_error(406) as channel:
        channel.queue_delete(queue)
    api("droptransaction", transaction=name)
    broker.ch.queue_delete(queue)
    assert not broker.exists(queue)


@pytest.mark.parametrize(("start", "first"), [("first", 0), (1, 1), ("last", 2), ("next", 3)])
def test_amqp_reads_a_stream_from_an_offset(
    api: Api, broker: Broker, start: str | int, first: int
) -> None:
    queue = broker.queue({"x-queue-type": "stream"})
    api("push", queue=queue, messages=["0", "1", "2"])
    broker.ch.basic_qos(prefetch_count=10)
    inbox = broker.consume(queue, arguments={"x-stream-offset": start})
    broker.publish(queue, b"3")
    inbox.exactly(4 - first)
    assert [int(body) for body in inbox.bodies] == list(range(first, 4))
    assert [message.props.headers["x-stream-offset"] for message in inbox] == list(range(first, 4))
    broker.ch.basic_ack(0, multiple=True)
    broker.assert_depth(queue, 4)


def test_a_full_queue_nacks_a_publish(api: Api, broker: Broker) -> None:
    queue = broker.queue({"x-max-length": 1, "x-overflow": "reject-publish"})
    channel = broker.channel(confirm=True)
    channel.basic_publish("", queue, b"fits")
    with pytest.raises(pika.exceptions.NackError):
        channel.basic_publish("", queue, b"does not")
    api("push", 429, queue=queue, messages=["nor this"])
    assert broker.drain(queue) == [b"fits"]
