"""Policies, on queues and exchanges that exist already."""

from typing import Any

from support import Table

from .server import Server, until


def put(server: Server, name: str, pattern: str, definition: Table, **more: Any) -> None:
    server.ok(f"PUT policies/%2F/{name}", {"pattern": pattern, "definition": definition} | more)


def test_a_policy_cuts_a_backlog_lasts_and_can_be_lifted(server: Server) -> None:
    server.fill("q", *"abcd")
    server.fill("dead")
    dead_letters = {"dead-letter-exchange": "", "dead-letter-routing-key": "dead"}
    put(server, "cap", "^q", {"max-length": 2} | dead_letters)
    until(lambda: server.depth("dead") == 2)
    server.crash_and_restart()
    server.fill("q", "e")
    until(lambda: server.depth("dead") == 3)
    assert server.ok("GET queues/%2F/q")["policy"] == "cap"

    server.ok("DELETE policies/%2F/cap")
    server.fill("q", "f")
    server.crash_and_restart()
    assert (server.take("dead"), server.take("q")) == ([*"abc"], [*"def"])


def test_a_byte_limit_measures_what_was_stored_before_the_start(server: Server) -> None:
    bodies = [f"{number:0500}" for number in range(600)]
    server.fill("q", *bodies)
    server.stop()
    server.start(memory_bytes=1 << 16)
    channel = server.channel()
    assert channel.basic_get("q", auto_ack=True)[2] == bodies[0].encode()
    put(server, "cap", "", {"max-length-bytes": 5000})
    until(lambda: server.depth("q") == 10)
    server.fill("q", "x" * 501)
    until(lambda: server.depth("q") == 9)
    assert server.take("q") == [*bodies[-8:], "x" * 501]


def test_time_limits_reach_what_is_there_but_spare_a_transactions_queue(server: Server) -> None:
    for queue in ["stale", "unused", "unused-but-named"]:
        server.fill(queue, "m")
    server.call("createtransaction", {"transaction": "t", "pull": ["unused-but-named"]})
    put(server, "ttl", "stale", {"message-ttl": 1})
    put(server, "lease", "unused", {"expires": 1})
    until(lambda: server.depth("stale") == 0)
    until(lambda: server.names("queues") == ["stale", "unused-but-named"])
    server.crash_and_restart()
    assert server.take("unused-but-named") == ["m"]


def test_a_rollback_counts_toward_a_policys_delivery_limit(server: Server) -> None:
    server.ok("PUT queues/%2F/q", {"durable": True, "arguments": {"x-queue-type": "quorum"}})
    put(server, "strict", "q", {"delivery-limit": 1})
    server.call("push", {"queue": "q", "messages": ["m"]})
    named = {"transaction": "t"}
    server.call("createtransaction", named | {"pull": ["q"]})
    for count in (1, 1, 0):
        token = server.call("rollback", named)[1]["token"]
        assert len(server.call("pull", named | {"token": token})[1]["messages"]) == count
    assert server.depth("q") == 0


def test_one_policy_counts_and_the_lower_limit_wins(server: Server) -> None:
    server.ok("PUT queues/%2F/own", {"durable": True, "arguments": {"x-max-length": 1}})
    server.ok("PUT queues/%2F/quorum", {"durable": True, "arguments": {"x-queue-type": "quorum"}})
    server.fill("plain")
    put(server, "low", r"^(?!amq\.)", {"max-length": 1})
    put(server, "high", "own|plain", {"max-length": 2}, priority=1)
    put(server, "picky", "", {"delivery-limit": 3}, priority=2, **{"apply-to": "queues"})
    rows = server.ok("GET queues")
    assert [row["policy"] for row in rows] == ["high", "high", "picky"]
    for row in rows:
        server.call("push", {"queue": row["name"], "messages": [*"abc"]})
    assert [server.take(row["name"]) for row in rows] == [["c"], ["b", "c"], ["a", "b", "c"]]


def test_a_policy_gives_an_exchange_an_alternate(server: Server) -> None:
    def is_routed() -> bool:
        form = {"routing_key": "", "payload": "m"}
        return server.ok("POST exchanges/%2F/amq.direct/publish", form)["routed"]

    server.fill("q")
    server.ok("POST bindings/%2F/e/amq.fanout/q/q", {})
    assert not is_routed()
    put(server, "spare", "direct", {"alternate-exchange": "amq.fanout"})
    assert is_routed()
    server.crash_and_restart()
    assert is_routed()
    server.ok("DELETE policies/%2F/spare")
    assert not is_routed()


def test_what_cannot_be_honoured_is_refused(server: Server) -> None:
    for pattern, definition, cause in [
        ("", {"federation-upstream": "u"}, "federation-upstream"),
        ("", {"max-length": -1}, "max-length"),
        ("", {}, "empty"),
        ("(", {"max-length": 1}, "regular expression"),
    ]:
        status, reply = server.api(
            "PUT policies/%2F/p", {"pattern": pattern, "definition": definition}
        )
        assert status == 400 and cause in reply["reason"]
    assert server.ok("GET policies") == []
