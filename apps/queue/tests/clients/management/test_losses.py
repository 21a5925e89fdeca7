"""What must not cost a message, and how the server tells of those that it rightly drops."""

import signal
import time

import pika

from support import QUORUM

from .server import Server, until


def test_a_get_that_requeues_is_no_attempt(server: Server) -> None:
    server.ok("PUT queues/%2F/q", {"durable": True, "arguments": QUORUM | {"x-delivery-limit": 0}})
    server.call("push", {"queue": "q", "messages": ["1", "2"]})
    for ackmode in ("ack_requeue_true", "reject_requeue_true"):
        assert len(server.ok("POST queues/%2F/q/get", {"count": 2, "ackmode": ackmode})) == 2
    _, properties, body = server.channel().basic_get("q")
    assert (body, properties.headers) == (b"1", {"x-delivery-count": 0})


def test_what_has_no_route_is_counted_apart_and_logged_once(server: Server) -> None:
    channel = server.channel()
    channel.queue_declare("dead")
    for queue, target in (("routed", "dead"), ("astray", "missing")):
        onward = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": target}
        channel.queue_declare(queue, arguments=onward | {"x-message-ttl": 0})
    channel.exchange_declare("later", "x-delayed-message", arguments={"x-delayed-type": "fanout"})
    delayed = pika.BasicProperties(headers={"x-delay": 1})
    for _ in range(50):
        for exchange, key in (("", "routed"), ("", "astray"), ("later", ""), ("amq.topic", "k")):
            channel.basic_publish(exchange, key, b"x", delayed)

    def counts(path: str) -> tuple[int, int]:
        stats = server.ok(f"GET {path}")["message_stats"]
        return stats["dead_letter"], stats["drop_unroutable"]

    until(lambda: counts("overview") == (50, 150))
    assert (counts("queues/%2F/routed"), counts("queues/%2F/astray")) == ((50, 0), (0, 50))
    assert "plainsail_broker_messages_unroutable_total 150" in server.request("GET", "/metrics")[1]
    warnings = [line for line in server.log().splitlines() if "no route" in line]
    sources = ("astray", "later", "amq.topic")
    assert [sum(source in line for line in warnings) for source in sources] == [1, 1, 1]


def test_input_that_waits_out_a_pause_beats_the_timeouts(server: Server) -> None:
    channel, user = server.channel(), server.channel()
    channel.queue_declare("q", arguments={"x-consumer-timeout": 1000})
    channel.basic_publish("", "q", b"x")
    tag = channel.basic_get("q")[0].delivery_tag
    user.queue_declare("leased", arguments={"x-expires": 1000})
    server.process.send_signal(signal.SIGSTOP)
    try:
        channel.basic_ack(tag)
        time.sleep(1.5)
    finally:
        server.process.send_signal(signal.SIGCONT)
    user.queue_declare("leased", passive=True)
    assert channel.queue_declare("q", passive=True).method.message_count == 0
