"""Where we differ from RabbitMQ on purpose, so these run only on us."""

import time

import pytest
from pika import spec

from support import CLOCK_SLACK, HOUR, QUIET, Broker, Table, dead_letter_to, each_queue_type


@pytest.fixture
def url(own_address: str) -> str:
    return f"amqp://{own_address}"


# RabbitMQ expires a message only at the head of its queue.


@each_queue_type
@pytest.mark.parametrize("mode", [1, 2])
def test_a_short_ttl_expires_on_time_behind_a_longer_one(
    broker: Broker, kind: Table, mode: int
) -> None:
    queue, dead = broker.dead_lettering(kind)
    for body, ttl in ((b"first", None), (b"long", str(HOUR)), (b"short", "50"), (b"last", None)):
        broker.publish(queue, body, expiration=ttl, delivery_mode=mode)
    message = broker.get(dead)
    assert (message.body, message.deaths) == (b"short", [(queue, "expired", 1)])
    assert broker.take(queue, 3) == [b"first", b"long", b"last"]


def test_a_message_that_expires_in_mid_queue_makes_room(broker: Broker) -> None:
    queue = broker.queue({"x-max-length-bytes": 2, "x-overflow": "reject-publish"})
    assert [broker.offer(queue, b"1"), broker.offer(queue, b"2", expiration="50")] == ["ack"] * 2
    broker.assert_depth(queue, 1)
    assert broker.offer(queue, b"3") == "ack"
    assert broker.drain(queue) == [b"1", b"3"]


# RabbitMQ drops a dead letter that meets a full queue.


def test_a_dead_letter_waits_for_room(broker: Broker) -> None:
    dead = broker.queue({"x-max-length": 1, "x-overflow": "reject-publish"})
    queue = broker.queue(dead_letter_to(dead) | {"x-max-length": 0})
    for body in (b"1", b"2", b"3"):
        assert broker.offer(queue, body) == "ack"
    broker.assert_depth(dead, 1)
    assert [broker.get(dead, auto_ack=True).body for _ in range(3)] == [b"1", b"2", b"3"]


# RabbitMQ gives a consumer its prefetch once, when it starts.


@each_queue_type
def test_an_immediate_task_does_not_wait_behind_held_countdowns(
    broker: Broker, kind: Table
) -> None:
    """Celery raises its prefetch by one for each countdown task that it holds."""
    queue = broker.queue(kind)
    broker.ch.basic_qos(prefetch_count=1)
    inbox = broker.consume(queue)
    broker.publish(queue, *[b"countdown"] * 3, b"immediate")
    for held in range(1, 4):
        inbox.wait(held)
        broker.ch.basic_qos(prefetch_count=1 + held)
    assert inbox.wait(4)[-1].body == b"immediate"


def test_the_product_name_leads_celery_to_a_prefetch_per_consumer(broker: Broker) -> None:
    assert broker.wire().start().server_properties["product"] != "RabbitMQ"


def test_a_lowered_prefetch_holds_a_running_consumer_back(broker: Broker) -> None:
    queue = broker.queue()
    broker.publish(queue, b"1", b"2", b"3", b"4")
    broker.ch.basic_qos(prefetch_count=2)
    inbox = broker.consume(queue).wait(2)
    broker.ch.basic_qos(prefetch_count=1)
    broker.ch.basic_ack(1)
    inbox.exactly(2)
    broker.ch.basic_ack(2)
    inbox.exactly(3)


# RabbitMQ looks for overdue acknowledgements once a minute.


@each_queue_type
@pytest.mark.parametrize("by_get", [False, True])
def test_an_overdue_ack_closes_the_channel_and_requeues(
    broker: Broker, kind: Table, by_get: bool
) -> None:
    queue, wire = broker.queue(kind | {"x-consumer-timeout": 300}), broker.wire().open()
    broker.offer(queue)
    start = time.monotonic()
    if by_get:
        wire.call(1, spec.Basic.Get(queue=queue), spec.Basic.GetOk)
    else:
        wire.call(1, spec.Basic.Consume(queue=queue), spec.Basic.ConsumeOk)
        wire.expect(spec.Basic.Deliver, 1)
    wire.read_content()
    assert wire.expect(spec.Channel.Close, 1).reply_code == 406
    assert time.monotonic() - start > 0.3 - CLOCK_SLACK
    wire.send(1, spec.Channel.CloseOk())
    wire.call(1, spec.Channel.Open(), spec.Channel.OpenOk)
    assert broker.get(queue, auto_ack=True).method.redelivered


def test_the_timeout_spares_settled_deliveries_and_other_queues(broker: Broker) -> None:
    strict, unacknowledged = (broker.queue({"x-consumer-timeout": 1000}) for _ in range(2))
    lenient = broker.queue()
    for queue in (strict, unacknowledged, lenient):
        broker.publish(queue, b"x")
    broker.get(lenient)
    broker.consume(unacknowledged, auto_ack=True).wait(1)
    inbox = broker.consume(strict).wait(1)
    broker.ch.basic_ack(inbox[0].method.delivery_tag)
    broker.ch.connection.sleep(1 + QUIET)
    broker.publish(strict, b"later")
    assert inbox.wait(2)[1].body == b"later"


# What RabbitMQ would act on and we cannot is refused, so that nobody relies on it in vain.


def test_a_stream_filter_is_406(broker: Broker) -> None:
    queue = broker.queue({"x-queue-type": "stream"})
    with broker.channel_error(406) as ch:
        ch.basic_qos(prefetch_count=1)
        ch.basic_consume(queue, print, arguments={"x-stream-filter": "eu"})


def test_a_local_random_exchange_is_406(broker: Broker) -> None:
    with broker.channel_error(406) as ch:
        ch.exchange_declare(broker.name(), "x-local-random")
