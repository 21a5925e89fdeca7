"""Moving messages, and deleting or sending back chosen ones."""

import json

import pika
import pytest

from support import QUORUM, Table, dead_letter_to

from .server import SHOP, Server, until
from .test_inspection import fill_with_dead_letters


def ids_by_body(server: Server, queue: str) -> dict[str, str]:
    seen = server.ok(f"GET queues/%2F/{queue}/messages?count=100")
    return {message["payload"]: message["id"] for message in seen}


@pytest.mark.parametrize("arguments", [{}, QUORUM, {"x-max-priority": 3}], ids=str)
def test_chosen_messages_leave_from_any_place(server: Server, arguments: Table) -> None:
    channel = server.channel()
    channel.queue_declare("q", durable=True, arguments=arguments)
    server.fill("to")
    for number, body in enumerate("abcdefgh"):
        properties = pika.BasicProperties(delivery_mode=1 + number % 2, priority=1)
        channel.basic_publish("", "q", body, properties)
    until(lambda: server.depth("q") == 8)
    ids = ids_by_body(server, "q")
    server.ok("POST queues/%2F/q/get", {"count": 3, "ackmode": "ack_requeue_true"})
    assert ids_by_body(server, "q") == ids and len(set(ids.values())) == 8

    def choose(bodies: str) -> Table:
        return {"ids": [ids[body] for body in bodies]}

    assert server.ok("POST queues/%2F/q/delete", choose("bg")) == {"deleted": 2}
    assert server.api("POST queues/%2F/q/delete", choose("ab"))[0] == 404
    assert server.ok("POST queues/%2F/q/move", choose("fc") | {"to": "to"}) == {"moved": 2}
    assert (server.take("q"), server.take("to")) == ([*"adeh"], [*"cf"])
    assert server.ok("GET queues/%2F/q")["message_bytes"] == 0


def test_a_cold_backlog_moves_in_order_with_its_properties(server: Server) -> None:
    bodies = [f"{number:<500}" for number in range(600)]
    properties = {"delivery_mode": 2, "message_id": "1", "headers": {"a": 1}, "type": "t"}
    server.fill("q")
    server.fill("to", "first")
    form = {"routing_key": "q", "payload": "rich", "properties": properties}
    server.ok("POST exchanges/%2F/amq.default/publish", form)
    server.fill("q", *bodies)
    server.crash_and_restart(memory_bytes=1 << 16)
    assert server.ok("POST queues/%2F/q/move", {"to": "to", "count": 2}) == {"moved": 2}
    assert server.ok("GET queues/%2F/to/messages?offset=1")[0]["properties"] == properties
    assert server.ok("POST queues/%2F/q/move", {"to": "to"}) == {"moved": 599}
    server.crash_and_restart()
    assert server.ok("POST queues/%2F/q/move", {"to": "to"}) == {"moved": 0}
    assert server.take("to") == ["first", "rich", *bodies]


def test_a_move_of_more_than_one_step_ends(server: Server) -> None:
    channel = server.channel()
    server.fill("to")
    channel.queue_declare("q")
    for number in range(5):
        channel.basic_publish("", "q", str(number).ljust(17 << 20))
    until(lambda: server.depth("q") == 5)
    assert server.ok("POST queues/%2F/q/move", {"to": "to"}) == {"moved": 5}
    seen = [server.ok(f"GET queues/%2F/to/messages?truncate=1&offset={n}&count=1") for n in (0, 4)]
    assert [it[0]["payload"] for it in seen] == ["0", "4"]


def test_a_move_that_cannot_be_whole_moves_nothing(server: Server) -> None:
    server.fill("q", *"abc")
    for name, arguments in {
        "dropping": {"x-max-length": 2},
        "refusing": {"x-max-length-bytes": 2, "x-overflow": "reject-publish"},
        "stream": {"x-queue-type": "stream"},
    }.items():
        server.ok(f"PUT queues/%2F/{name}", {"durable": True, "arguments": arguments})
    server.ok("PUT queues/%2F/fleeting", {})
    server.channel().queue_declare("private", exclusive=True)
    for queue, body, status in [
        ("q", {"to": "dropping"}, 400),
        ("q", {"to": "refusing"}, 400),
        ("q", {"to": "private"}, 400),
        ("q", {"to": "fleeting"}, 400),
        ("q", {"to": "q"}, 400),
        ("q", {"to": "absent"}, 404),
        ("q", {"to": "stream", "count": 0}, 400),
        ("q", {"to": "stream", "cuont": 1}, 400),
        ("q", {"to": "stream", "ids": ["1"]}, 400),
        ("q", {"to": "stream", "ids": None}, 400),
        ("stream", {"to": "q"}, 400),
    ]:
        assert server.api(f"POST queues/%2F/{queue}/move", body)[0] == status, body
    server.add_user("management")
    for rights in [{"read": "^q$"}, {"write": ".*"}]:
        server.grant(**rights)
        assert server.api("POST queues/%2F/q/move", {"to": "stream"}, SHOP)[0] == 401
    assert server.ok("POST queues/%2F/q/move", {"to": "stream"}) == {"moved": 3}


def test_a_message_that_is_moved_up_a_chain_comes_down_again(server: Server) -> None:
    server.fill("end")
    for queue, onward in [("middle", "end"), ("start", "middle")]:
        arguments = dead_letter_to(onward) | {"x-message-ttl": 0}
        server.ok(f"PUT queues/%2F/{queue}", {"durable": True, "arguments": arguments})
    server.call("push", {"queue": "start", "messages": ["m"]})
    until(lambda: server.depth("end") == 1)
    server.ok("POST queues/%2F/end/move", {"to": "start"})
    assert until(lambda: server.take("end")) == ["m"]


def test_another_brokers_dead_letter_goes_back(server: Server) -> None:
    server.fill("work")
    server.fill("dead", "plain")
    death = {"queue": "work", "reason": "rejected", "exchange": "x", "routing-keys": ["k"]}
    properties = pika.BasicProperties(headers={"x-death": [death]})
    server.channel().basic_publish("", "dead", "shovelled", properties)
    until(lambda: server.depth("dead") == 2)
    both = {"ids": list(ids_by_body(server, "dead").values())}
    assert server.api("POST queues/%2F/dead/redrive", both)[0] == 400
    assert server.ok("POST queues/%2F/dead/redrive", {"count": 1})["skipped"] == 1
    [back] = server.ok("GET queues/%2F/work/messages")
    assert (back["payload"], back["exchange"], back["routing_key"]) == ("shovelled", "x", "k")


def test_browsing_shows_delivery_counts(server: Server) -> None:
    server.ok("PUT queues/%2F/q", {"durable": True, "arguments": QUORUM})
    server.call("push", {"queue": "q", "messages": ["a", "b"]})
    channel = server.channel()
    for _ in range(3):
        channel.basic_reject(channel.basic_get("q")[0].delivery_tag)
    channel.close()
    assert [it["delivery_count"] for it in server.ok("GET queues/%2F/q/messages")] == [3, 0]


def test_the_commands(server: Server) -> None:
    fill_with_dead_letters(server, [*"abcde", "\x1b[2J"])
    server.fill("aside")
    rows = [line.split() for line in server.command("browse", "dead").splitlines()[1:]]
    assert [row[1:] for row in rows[4:]] == [
        ["0", "work", "1", "e"],
        ["0", "work", "4", "\\u{1b}[2J"],
    ]
    ids = [row[0] for row in rows]
    assert server.command("delete", "dead", "--id", ids[5]) == "deleted 1 message\n"
    assert "no longer waits" in server.command("delete", "dead", "--id", ids[5], code=1)
    assert server.command("redrive", "dead", "--id", ids[3]) == "moved 1 message\n"
    assert json.loads(server.command("move", "dead", "aside", "-n1", "--json")) == {"moved": 1}
    server.fill("dead", "plain")
    said = server.command("redrive", "dead").splitlines()
    assert said == ["moved 3 messages", "passed over 1 message with no queue to go back to"]
    assert (server.take("work"), server.take("aside")) == ([*"dbce"], ["a"])
