"""Limits, operator policies and topic permissions."""

import pika
import pytest

from support import Channel

from .server import GUEST, SHOP, Server, closed_by_broker, until

EVERYTHING = dict.fromkeys(["configure", "write", "read"], ".*")


@pytest.mark.parametrize("owner", ["user-limits/shop", "vhost-limits/%2F"])
def test_a_connection_limit_lasts_and_frees_its_places(server: Server, owner: str) -> None:
    server.add_user(**EVERYTHING)
    server.ok(f"PUT {owner}/max-connections", {"value": 1})
    server.crash_and_restart()
    first = server.channel(SHOP)
    with pytest.raises(pika.exceptions.AMQPConnectionError, match=r"limit \(1\) is reached"):
        server.channel(SHOP)
    assert server.logs_in(GUEST) == ("user" in owner)
    assert server.ok(f"GET {owner}")[0]["value"] == {"max-connections": 1}
    first.connection.close()
    until(lambda: server.logs_in(SHOP))

    server.ok(f"PUT {owner}/max-connections", {"value": 0})
    assert server.call("queryqueue", {}, SHOP)[0] == 403
    server.ok(f"DELETE {owner}/max-connections")
    assert server.logs_in(SHOP) and server.ok(f"GET {owner}") == []


def test_channels_count_over_all_of_a_users_connections(server: Server) -> None:
    server.add_user(**EVERYTHING)
    server.ok("PUT user-limits/shop/max-channels", {"value": 2})
    first, second = server.channel(SHOP), server.channel(SHOP)
    with closed_by_broker(first, 404):
        first.queue_declare("absent", passive=True)
    second.connection.channel()
    with closed_by_broker(second, 530):
        second.connection.channel()
    until(lambda: server.ok("GET overview")["churn_rates"]["channel_closed"] == 3)
    first.connection.channel()


def test_the_queue_limit_holds_on_every_way_in(server: Server) -> None:
    server.ok("PUT vhost-limits/%2F/max-queues", {"value": 1})
    server.fill("only")
    server.crash_and_restart()
    channel = server.channel()
    channel.queue_declare("only", durable=True)
    with closed_by_broker(channel, 406):
        channel.queue_declare("", exclusive=True)
    assert server.api("PUT queues/%2F/more", {})[0] == 400
    assert server.call("createqueue", {"queue": "more"})[0] == 409
    server.ok("DELETE queues/%2F/only")
    server.fill("more")
    for path, value in [("max-channels", 1), ("max-queues", "many")]:
        assert server.api(f"PUT vhost-limits/%2F/{path}", {"value": value})[0] == 400


def test_an_operator_policy_bounds_arguments_and_policies(server: Server) -> None:
    server.add_user("policymaker", **EVERYTHING)
    cap = {"pattern": "", "apply-to": "queues", "definition": {"max-length": 2}}
    assert server.api("PUT operator-policies/%2F/cap", cap, SHOP)[0] == 401
    server.ok("PUT operator-policies/%2F/cap", cap)
    server.ok("PUT policies/%2F/wide", {"pattern": "^b", "definition": {"max-length": 9}}, SHOP)
    for queue, arguments in [("a", {"x-max-length": 9}), ("b", {}), ("c", {"x-max-length": 1})]:
        server.ok(f"PUT queues/%2F/{queue}", {"durable": True, "arguments": arguments})
    export = server.ok("GET definitions")
    server.crash_and_restart(data="other")
    server.ok("POST definitions", export)
    server.crash_and_restart(data="other")
    for queue in "abc":
        server.call("push", {"queue": queue, "messages": [*"123"]})
    assert [server.take(queue) for queue in "abc"] == [[*"23"], [*"23"], ["3"]]
    shown = server.ok("GET queues/%2F/b")
    assert (shown["policy"], shown["operator_policy"]) == ("wide", "cap")


def test_topic_permissions_hold_on_every_way_in(server: Server) -> None:
    def refused() -> Channel:
        return server.channel(SHOP)

    server.add_user("management", **EVERYTHING)
    server.fill("q")
    own = {"exchange": "amq.topic", "write": r"^{username}\.", "read": r"^{username}\."}
    server.ok("PUT topic-permissions/%2F/shop", own)
    server.crash_and_restart()
    channel = server.channel(SHOP)
    channel.queue_bind("q", "amq.topic", "shop.#")
    with closed_by_broker(channel := refused(), 403):
        channel.queue_bind("q", "amq.topic", "#")
    with closed_by_broker(channel := refused(), 403):
        channel.exchange_bind("amq.topic", "amq.fanout")
    with closed_by_broker(channel := refused(), 403):
        channel.basic_publish("amq.topic", "bank.pay", "x")
    with closed_by_broker(channel := refused(), 403):
        copied = pika.BasicProperties(headers={"BCC": ["bank.pay"]})
        channel.basic_publish("amq.topic", "shop.a", "x", copied)
    policy = {"pattern": "^own", "definition": {"dead-letter-exchange": "amq.topic"}}
    server.ok("PUT policies/%2F/p", policy)
    # A key of its own would join the policy's exchange unchecked.
    form = {"arguments": {"x-dead-letter-routing-key": "bank.pay"}}
    assert server.api("PUT queues/%2F/own", form, SHOP)[0] == 400
    for key, statuses in [("bank.pay", (401, 403)), ("shop.a", (200, 200))]:
        form = {"routing_key": key, "payload": "managed"}
        call = {"exchange": "amq.topic", "routing_key": key, "messages": ["called"]}
        managed = server.api("POST exchanges/%2F/amq.topic/publish", form, SHOP)
        assert (managed[0], server.call("publish", call, SHOP)[0]) == statuses
    assert server.take("q") == ["managed", "called"]

    server.ok("DELETE topic-permissions/%2F/shop/amq.topic")
    server.channel(SHOP).queue_bind("q", "amq.topic", "#")
