"""What a full queue does, in each overflow mode."""

import pika
import pytest
from pika import spec

from support import QUORUM, Broker, Table, each_queue_type

REJECT = {"x-overflow": "reject-publish"}
ROOM_FOR_TWO = [{"x-max-length": 2}, {"x-max-length-bytes": 2}]


@each_queue_type
@pytest.mark.parametrize("limit", ROOM_FOR_TWO, ids=str)
def test_drop_head_confirms_all_and_dead_letters_the_oldest(
    broker: Broker, kind: Table, limit: Table
) -> None:
    queue, dead = broker.dead_lettering(kind | limit)
    padding = {"headers do not count": "." * 100}
    assert {broker.offer(queue, b"%d" % n, headers=padding) for n in range(4)} == {"ack"}
    for body in (b"0", b"1"):
        message = broker.get(dead)
        assert (message.body, message.deaths) == (body, [(queue, "maxlen", 1)])
    assert broker.drain(queue) == [b"2", b"3"]


def test_a_large_message_pushes_out_as_many_as_it_must_even_itself(broker: Broker) -> None:
    queue, dead = broker.dead_lettering({"x-max-length-bytes": 4, "x-max-length": 100})
    broker.publish(queue, b"a", b"b", b"c", b"ddd")
    assert broker.take(dead, 2) == [b"a", b"b"]
    broker.publish(queue, b"eeeee")
    assert (broker.take(dead, 3), broker.drain(queue)) == ([b"c", b"ddd", b"eeeee"], [])


@each_queue_type
def test_a_message_requeued_into_a_full_queue_is_the_one_dropped(
    broker: Broker, kind: Table
) -> None:
    queue, dead = broker.dead_lettering(kind | {"x-max-length": 1})
    broker.publish(queue, b"held")
    held = broker.get(queue)
    broker.offer(queue, b"ready")
    broker.ch.basic_reject(held.method.delivery_tag, requeue=True)
    assert (broker.take(dead, 1), broker.drain(queue)) == ([b"held"], [b"ready"])


def test_a_requeue_into_a_full_priority_queue_drops_before_it_delivers(broker: Broker) -> None:
    queue, dead = broker.dead_lettering({"x-max-length": 1, "x-max-priority": 1})
    channel = broker.channel()
    channel.basic_qos(prefetch_count=1)
    inbox = broker.consume(queue, channel)
    broker.publish(queue, b"low")
    inbox.wait(1)
    broker.offer(queue, b"high", priority=1)
    channel.basic_reject(1, requeue=True)
    assert (inbox.wait(2).bodies, broker.take(dead, 1)) == ([b"low", b"low"], [b"high"])


@pytest.mark.parametrize("limit", ROOM_FOR_TWO, ids=str)
def test_reject_publish_nacks_while_the_queue_is_full(broker: Broker, limit: Table) -> None:
    queue, dead = broker.dead_lettering(limit | REJECT)
    assert [broker.offer(queue, body) for body in (b"1", b"2", b"3")] == ["ack", "ack", "nack"]
    held = broker.get(queue)
    assert [broker.offer(queue, body) for body in (b"4", b"5")] == ["ack", "nack"]
    broker.ch.basic_reject(held.method.delivery_tag, requeue=True)
    assert (broker.take(queue, 3), broker.drain(dead)) == ([b"1", b"2", b"4"], [])


def test_reject_publish_drops_silently_without_confirms(broker: Broker) -> None:
    queue = broker.queue({"x-max-length": 1} | REJECT)
    broker.publish(queue, b"1", b"2")
    assert broker.drain(queue) == [b"1"]


def test_reject_publish_dlx_nacks_and_dead_letters_the_newest(broker: Broker) -> None:
    queue, dead = broker.dead_lettering({"x-max-length": 1, "x-overflow": "reject-publish-dlx"})
    assert [broker.offer(queue, body) for body in (b"1", b"2")] == ["ack", "nack"]
    message = broker.get(dead)
    assert (message.body, message.deaths) == (b"2", [(queue, "maxlen", 1)])
    assert broker.drain(queue) == [b"1"]


def test_one_full_queue_means_a_nack_though_the_others_take_their_copies(broker: Broker) -> None:
    exchange, full = broker.exchange("fanout"), broker.queue({"x-max-length": 0} | REJECT)
    roomy = broker.bound(exchange)
    broker.ch.queue_bind(full, exchange)
    assert broker.offer("", exchange=exchange, delivery_mode=2) == "nack"
    assert (broker.take(roomy, 1), broker.drain(full)) == ([b"x"], [])


def test_a_commit_that_overflows_a_rejecting_queue_is_406(broker: Broker) -> None:
    queue = broker.queue({"x-max-length": 1} | REJECT)
    with broker.channel_error(406) as ch:
        ch.tx_select()
        for body in (b"1", b"2"):
            ch.basic_publish("", queue, body)
        ch.tx_commit()
    assert b"2" not in broker.drain(queue)


def test_a_quorum_queue_rejects_at_or_just_past_its_limit(broker: Broker) -> None:
    queue = broker.queue(QUORUM | REJECT | {"x-max-length": 2})
    outcomes = [broker.offer(queue, b"%d" % number) for number in range(8)]
    taken = outcomes.index("nack")
    assert 2 <= taken <= 4 and "ack" not in outcomes[taken:]
    assert broker.take(queue, taken) == [b"%d" % number for number in range(taken)]
    broker.until(lambda: broker.offer(queue) == "ack", "the queue to take messages again")


@pytest.mark.parametrize("mode", [1, 2])
def test_confirms_of_a_burst_say_exactly_which_messages_got_in(broker: Broker, mode: int) -> None:
    """A cumulative ack that passed a pending nack would claim a message that never arrives."""
    queue, wire = broker.queue({"x-max-length": 5} | REJECT), broker.wire().open()
    properties = b"".join(pika.BasicProperties(delivery_mode=mode).encode())
    broker.ch.basic_qos(prefetch_count=3)
    inbox, acknowledged = broker.consume(queue), 0
    wire.call(1, spec.Confirm.Select(), spec.Confirm.SelectOk)
    tags = range(1, 601)
    for tag in tags:
        wire.publish(1, queue, b"%d" % tag, properties)
        if tag % 30 == 0:
            acknowledged = len(inbox.wait(acknowledged + 1))
            broker.ch.basic_ack(acknowledged, multiple=True)

    pending, accepted = set(tags), set()
    while pending:
        _, confirm = wire.read_method()
        last = confirm.delivery_tag
        assert last in pending, f"{confirm} repeats a tag"
        covered = {tag for tag in pending if tag <= last} if confirm.multiple else {last}
        pending -= covered
        if isinstance(confirm, spec.Basic.Ack):
            accepted |= covered
    assert 5 < len(accepted) < len(tags)
    while acknowledged < len(accepted):
        acknowledged = len(inbox.wait(acknowledged + 1))
        broker.ch.basic_ack(acknowledged, multiple=True)
    assert [int(body) for body in inbox.exactly(len(accepted)).bodies] == sorted(accepted)
