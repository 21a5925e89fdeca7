"""JSON workers among policies, restarts and AMQP clients."""

import pika

from support import QUORUM, Inbox, Table

from .server import Server


def holder(step: Table, name: str) -> Table:
    return {"transaction": name, "token": step["token"]}


def pull_one(server: Server, **definition: list[str]) -> tuple[Table, Table]:
    """Gives a new worker's name and token, and the message that it has pulled."""
    worker = server.call("createworker", definition)[1]
    pulled = server.call("pull", holder(worker, worker["transaction"]) | {"wait_ms": 9000})[1]
    return holder(pulled, worker["transaction"]), pulled["messages"][0]


def test_a_commit_without_room_is_no_attempt_after_a_restart(server: Server) -> None:
    full = {"x-max-length": 0, "x-overflow": "reject-publish"}
    for name, arguments in [("q", QUORUM | {"x-delivery-limit": 0}), ("full", full)]:
        server.ok(f"PUT queues/%2F/{name}", {"durable": True, "arguments": arguments})
    server.call("push", {"queue": "q", "messages": ["good"]})
    worker, _ = pull_one(server, pull=["q"], push=["full"])
    assert server.call("commit", worker | {"push": [{"queue": "full", "messages": [""]}]})[0] == 429
    server.crash_and_restart()
    assert server.call("rollback", worker)[0] == 200
    assert pull_one(server, pull=["q"])[1]["attempt"] == 1


def test_a_policys_expiry_and_a_held_message_keep_no_worker_from_its_queue(server: Server) -> None:
    server.fill("q", "m")
    server.ok("PUT policies/%2F/p", {"pattern": "", "definition": {"expires": 86_400_000}})
    worker, _ = pull_one(server, pull=["q"])
    assert server.api("DELETE queues/%2F/q?if-empty=true")[0] == 400
    assert server.call("commit", worker)[0] == 200
    server.ok("DELETE queues/%2F/q?if-empty=true")


def test_a_worker_answers_an_amqp_request(server: Server) -> None:
    server.fill("q")
    channel = server.channel()
    replies = Inbox(channel, "amq.rabbitmq.reply-to", auto_ack=True)
    channel.basic_publish("", "q", "ping", pika.BasicProperties(reply_to="amq.rabbitmq.reply-to"))
    worker, request = pull_one(server, pull=["q"])
    reply = {"exchange": "", "routing_key": request["amqp"]["reply_to"], "mandatory": False}
    staged = server.call("publish", worker | reply | {"messages": ["staged"]})[1]
    last = {"token": staged["token"], "publish": [reply | {"messages": ["pong"]}]}
    assert server.call("commit", worker | last)[0] == 200
    assert replies.wait(2).bodies == [b"staged", b"pong"]


def test_a_seek_cannot_skip_what_is_still_to_come(server: Server) -> None:
    server.call("createqueue", {"queue": "s", "kind": "stream"})
    server.call("push", {"queue": "s", "messages": ["m"]})
    server.call("createtransaction", {"transaction": "t", "pull": ["s"]})
    seeks = [{"transaction": "t", "seek": {"s": offset}} for offset in (1, 2)]
    assert [server.call("altertransaction", seek)[0] for seek in seeks] == [200, 409]
