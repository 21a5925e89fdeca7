"""Browsing, trying a route and sending dead letters back."""

import pika
import pytest

from support import Table, dead_letter_to

from .server import SHOP, Server, until


def fill_with_dead_letters(server: Server, bodies: list[str]) -> None:
    """They die in `work`, and end up in `dead`."""
    onward = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    server.ok("PUT queues/%2F/work", {"durable": True, "arguments": onward})
    server.fill("dead")
    assert server.call("push", {"queue": "work", "messages": bodies})[0] == 200
    server.ok("POST queues/%2F/work/get", {"count": len(bodies), "ackmode": "reject_requeue_false"})
    until(lambda: server.depth("dead") == len(bodies))


def test_a_cold_backlog_is_browsed_in_order_and_stays_as_it_was(server: Server) -> None:
    bodies = [f"{number:<500}" for number in range(600)]
    server.fill("q", *bodies)
    server.stop()
    server.start(memory_bytes=1 << 16)
    server.ok("POST queues/%2F/q/get", {"count": 2, "ackmode": "ack_requeue_true"})

    def browse(query: str) -> list[tuple[str, int, bool]]:
        seen = server.ok(f"GET queues/%2F/q/messages?truncate=3&{query}")
        return [(it["payload"].strip(), it["payload_bytes"], it["redelivered"]) for it in seen]

    assert browse("count=3") == [("0", 500, True), ("1", 500, True), ("2", 500, False)]
    assert browse("offset=598") == [("598", 500, False), ("599", 500, False)]
    assert [it[0] for it in browse("count=1000")] == [str(number) for number in range(600)]
    assert server.api("GET queues/%2F/q/messages?offset=9999&count=2")[0] == 400
    assert server.take("q") == bodies


def test_cold_dead_letters_go_back_together_and_stay_there(server: Server) -> None:
    bodies = [f"{number:<500}" for number in range(300)]
    fill_with_dead_letters(server, bodies)
    server.crash_and_restart(memory_bytes=1 << 16)
    assert server.ok("POST queues/%2F/dead/redrive", {"count": 299})["moved"] == 299
    server.crash_and_restart()
    (first,) = server.ok("GET queues/%2F/work/messages?count=1")
    assert (first["routing_key"], first["properties"]["headers"]["x-death"][0]["count"]) == (
        "work",
        1,
    )
    assert (server.take("work"), server.take("dead")) == (bodies[:299], bodies[299:])


def test_sending_back_stops_at_what_cannot_go(server: Server) -> None:
    def redrive() -> tuple[int, dict]:
        return server.api("POST queues/%2F/dead/redrive", {"count": 10})

    fill_with_dead_letters(server, [*"abc"])
    server.call("push", {"queue": "dead", "messages": ["plain"]})
    server.ok("PUT policies/%2F/cap", {"pattern": "work", "definition": {"max-length": 2}})
    assert redrive()[1]["moved"] == 2 and "is full" in redrive()[1]["reason"]
    assert server.take("work") == [*"ab"]
    assert redrive()[1] == {"moved": 1, "skipped": 1, "stopped": None}
    assert (server.take("work"), server.take("dead")) == (["c"], ["plain"])


def test_looking_and_sending_back_need_permissions(server: Server) -> None:
    fill_with_dead_letters(server, ["a"])
    server.add_user("management")
    requests = [
        ("GET queues/%2F/dead/messages", None),
        ("POST queues/%2F/dead/redrive", {"count": 1}),
    ]
    for rights, statuses in (
        ({}, [401, 401]),
        ({"read": "dead"}, [200, 401]),
        ({"read": "dead", "write": "work"}, [200, 200]),
    ):
        server.grant(**rights)
        assert [server.api(*request, SHOP)[0] for request in requests] == statuses
    assert server.api("GET coroutines", login=SHOP)[0] == 401


def test_a_route_is_tried_without_publishing(server: Server) -> None:
    server.fill("q")
    server.ok("POST bindings/%2F/e/amq.topic/e/amq.fanout", {"routing_key": "eu.#"})
    server.ok("POST bindings/%2F/e/amq.fanout/q/q", {})
    reached = server.ok("POST exchanges/%2F/amq.topic/route", {"routing_key": "eu.x"})
    hops = {(hop["source"], hop["destination"]) for hop in reached["hops"]}
    assert (reached["queues"], hops) == (["q"], {("amq.topic", "amq.fanout"), ("amq.fanout", "q")})
    assert server.ok("POST exchanges/%2F/amq.topic/route", {"routing_key": "us"})["queues"] == []
    assert server.depth("q") == 0


@pytest.mark.parametrize(
    "arguments",
    [{"x-max-priority": 3}, {"x-queue-type": "quorum"}, {"x-message-ttl": 3_600_000}],
    ids=["priority", "quorum", "ttl"],
)
def test_dead_letters_of_every_kind_and_size_go_back(server: Server, arguments: Table) -> None:
    """Some are transient, and some larger than the memory that the server may use."""
    server.stop()
    server.start(memory_bytes=1 << 16)
    channel = server.channel()
    channel.queue_declare("dead", durable=True, arguments=arguments)
    channel.queue_declare("work", durable=True, arguments=dead_letter_to("dead"))
    bodies = [f"{number:<{300_000 if number % 10 == 3 else 3}}" for number in range(40)]
    for number, body in enumerate(bodies):
        properties = pika.BasicProperties(delivery_mode=1 + number % 2, priority=number % 7)
        channel.basic_publish("", "work", body, properties)
    until(lambda: server.depth("work") == 40)
    server.ok("POST queues/%2F/work/get", {"count": 40, "ackmode": "reject_requeue_false"})
    until(lambda: server.depth("dead") == 40)

    def browse() -> list[dict]:
        return server.ok("GET queues/%2F/dead/messages?count=99&truncate=3")

    assert sorted(int(it["payload"]) for it in browse()) == list(range(40))
    assert server.ok("POST queues/%2F/dead/redrive", {"count": 25})["moved"] == 25
    assert [it["redelivered"] for it in browse()] == [False] * 15
    assert server.ok("POST queues/%2F/dead/redrive", {"count": 25})["moved"] == 15
    assert (sorted(server.take("work")), server.take("dead")) == (sorted(bodies), [])


def test_a_move_that_is_larger_than_memory_ends(server: Server) -> None:
    bodies = [f"{number:<1000000}" for number in range(3)]
    fill_with_dead_letters(server, bodies)
    server.crash_and_restart(memory_bytes=1 << 16)
    assert len(server.ok("GET queues/%2F/dead/messages?truncate=1")) == 3
    assert server.ok("POST queues/%2F/dead/redrive", {"count": 9})["moved"] == 3
    assert server.take("work") == bodies


def test_suspects_are_only_from_the_users_own_vhosts(server: Server) -> None:
    server.fill("idle")
    server.fill("held", "a")
    server.channel().basic_get("held")
    server.add_user("management")
    assert server.names("suspects/%2F/held", SHOP) == ["held"]
    assert server.names("suspects", SHOP) == ["held"]
    server.ok("DELETE permissions/%2F/shop")
    assert server.names("suspects", SHOP) == []
    assert server.api("GET suspects/%2F/held", login=SHOP)[0] == 401
