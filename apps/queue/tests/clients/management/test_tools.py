"""What RabbitMQ's tools and frameworks ask for, as read from their source."""

import collections

import pika
from pika import spec

from support import QUORUM, Wire

from .server import GUEST, Server, closed_by_broker


def wire_to(server: Server) -> Wire:
    return Wire(pika.URLParameters(f"amqp://{GUEST}@127.0.0.1:{server.ports['AMQP']}"))


def test_what_nservicebus_checks(server: Server) -> None:
    with (wire := wire_to(server)).sock:
        properties = wire.start().server_properties
    overview = server.ok("GET overview")
    assert properties["version"] == overview["rabbitmq_version"] >= "4.2"
    assert properties["plainsail_version"] == overview["product_version"]
    assert overview["disable_stats"] is False and "stream_queue" in server.names("feature-flags")
    server.ok("PUT queues/%2F/q", {"durable": True, "arguments": QUORUM})
    assert server.ok("GET queues/%2F/q")["delivery_limit"] == 20
    server.ok("PUT policies/%2F/p", {"pattern": "q", "definition": {"delivery-limit": -1}})
    assert server.ok("GET queues/%2F/q")["delivery_limit"] == "unlimited"


def test_what_terraform_sends_and_expects(server: Server) -> None:
    server.ok("PUT vhosts/v", {"description": "", "tags": "", "default_queue_type": ""})
    server.ok("PUT queues/v/q", {"type": "", "durable": True})
    lists = "vhost-limits operator-policies shovels federation-links parameters/shovel".split()
    for path in lists:
        assert (server.ok(f"GET {path}/v"), server.api(f"GET {path}/absent")[0]) == ([], 404)


def test_what_old_and_odd_clients_send(server: Server) -> None:
    with (wire := wire_to(server).open()).sock:
        wire.call(65535, spec.Channel.Open(), spec.Channel.OpenOk)
        wire.call(65535, spec.Access.Request(), spec.Access.RequestOk)
        arguments = {"x-queue-leader-locator": "min-masters"}
        wire.call(65535, spec.Queue.Declare(queue="q", arguments=arguments), spec.Queue.DeclareOk)


def test_a_rate_is_recent_from_its_first_reading(server: Server) -> None:
    server.fill("q", *"m" * 120)
    rate = server.ok("GET queues/%2F/q")["message_stats"]["publish_details"]["rate"]
    assert 120 / 6 <= rate <= 120 / 4


def test_a_consistent_hash_keeps_keys_in_place(server: Server) -> None:
    def places() -> dict[str, str]:
        found = {}
        for key in map(str, range(120)):
            [found[key]] = server.ok("POST exchanges/%2F/x/route", {"routing_key": key})["queues"]
        return found

    server.ok("PUT exchanges/%2F/x", {"type": "x-consistent-hash", "durable": True})
    for queue, weight in [("a", "1"), ("b", "3"), ("c", "1")]:
        server.fill(queue)
        server.ok(f"POST bindings/%2F/e/x/q/{queue}", {"routing_key": weight})
    before = places()
    counts = collections.Counter(before.values())
    assert counts["b"] > counts["a"] + counts["c"] > 20
    server.ok("DELETE queues/%2F/c")
    server.crash_and_restart()
    assert all(before[key] in (queue, "c") for key, queue in places().items())

    channel = server.channel()
    channel.exchange_declare("by-header", "x-consistent-hash", arguments={"hash-header": "h"})
    for queue in "ab":
        channel.queue_bind(queue, "by-header", "1")
    for key in range(20):
        channel.basic_publish("by-header", str(key), "m", pika.BasicProperties(headers={"h": 7}))
    with closed_by_broker(channel, 406):
        channel.queue_bind("a", "x", "heavy")
    assert sorted(len(server.take(queue)) for queue in "ab") == [0, 20]
