"""Exchanges of type x-delayed-message. RabbitMQ needs a plugin, so these run only on us."""

import time

import pika
import pytest

from support import CLOCK_SLACK, HOUR, Broker, Table

DELAYED = "x-delayed-message"


@pytest.fixture
def url(own_address: str) -> str:
    return f"amqp://{own_address}"


def delayed_exchange(broker: Broker, kind: str = "fanout", arguments: Table | None = None) -> str:
    return broker.exchange(DELAYED, {"x-delayed-type": kind} | (arguments or {}), durable=True)


@pytest.mark.parametrize("mode", [1, 2])
def test_each_message_is_released_at_its_own_time(broker: Broker, mode: int) -> None:
    exchange = delayed_exchange(broker)
    inbox, start = broker.consume(broker.bound(exchange)), time.monotonic()
    for delay in (HOUR, 100, 600):
        headers = {"x-delay": delay}
        broker.publish("", b"%d" % delay, exchange=exchange, headers=headers, delivery_mode=mode)
    for count, delay in enumerate((100, 600), 1):
        assert inbox.wait(count)[count - 1].body == b"%d" % delay
        assert time.monotonic() - start > delay / 1000 - CLOCK_SLACK
    inbox.exactly(2)


def test_equal_delays_keep_their_order(broker: Broker) -> None:
    exchange, bodies = delayed_exchange(broker), [b"%d" % number for number in range(50)]
    queue = broker.bound(exchange)
    broker.publish("", *bodies, exchange=exchange, headers={"x-delay": 50})
    assert broker.take(queue, 50) == bodies


def test_without_a_positive_delay_a_message_is_routed_at_once(broker: Broker) -> None:
    exchange = delayed_exchange(broker)
    queue = broker.bound(exchange)
    for headers in (None, {"x-delay": 0}, {"x-delay": -HOUR}, {"x-delay": "soon"}):
        assert broker.offer("", exchange=exchange, headers=headers) == "ack"
        assert broker.drain(queue) == [b"x"], headers


@pytest.mark.parametrize("delay", [2**32 + 1, 2**63 - 1, str(HOUR), float(HOUR)])
def test_a_huge_or_oddly_typed_delay_is_held_or_refused(broker: Broker, delay: object) -> None:
    exchange, ch = delayed_exchange(broker), broker.connect().channel()
    inbox = broker.consume(broker.bound(exchange))
    ch.confirm_delivery()
    try:
        ch.basic_publish(exchange, "", b"held", pika.BasicProperties(headers={"x-delay": delay}))
    except pika.exceptions.ChannelClosedByBroker as error:
        assert error.reply_code == 406
    broker.publish("", b"due", exchange=exchange, headers={"x-delay": 20})
    assert inbox.exactly(1).bodies == [b"due"]


@pytest.mark.parametrize(
    ("kind", "matching", "other"),
    [
        ("direct", ("a.b", None), ("a.*", None)),
        ("topic", ("a.*", None), ("b.*", None)),
        ("headers", ("", {"own": 1}), ("", {"own": 2})),
    ],
)
def test_the_delayed_type_decides_the_routing(
    broker: Broker, kind: str, matching: tuple[str, Table], other: tuple[str, Table]
) -> None:
    exchange = delayed_exchange(broker, kind)
    queue, passed_over = broker.bound(exchange, *matching), broker.bound(exchange, *other)
    broker.publish("a.b", b"x", exchange=exchange, headers={"x-delay": 20, "own": 1}, app_id="a")
    message = broker.get(queue)
    assert (message.method.exchange, message.method.routing_key) == (exchange, "a.b")
    assert (message.headers["own"], message.props.app_id) == (1, "a")
    assert (abs(message.headers["x-delay"]), broker.drain(passed_over)) == (20, [])


def test_a_held_message_is_confirmed_and_routed_by_the_bindings_at_its_release(
    broker: Broker,
) -> None:
    exchange, ch = delayed_exchange(broker), broker.channel(confirm=True)
    early, late = broker.bound(exchange), broker.queue()
    ch.basic_publish(exchange, "", b"x", pika.BasicProperties(headers={"x-delay": 1500}))
    broker.ch.queue_bind(late, exchange)
    broker.ch.queue_unbind(early, exchange, "")
    assert (broker.take(late, 1), broker.drain(early)) == ([b"x"], [])


def test_a_released_message_follows_alternates_and_bcc(broker: Broker) -> None:
    alternate = broker.exchange("direct")
    exchange = delayed_exchange(broker, "direct", {"alternate-exchange": alternate})
    queue = broker.bound(alternate, "hidden")
    broker.publish("key", b"x", exchange=exchange, headers={"x-delay": 20, "BCC": ["hidden"]})
    assert "BCC" not in broker.get(queue).headers


def test_only_a_committed_message_is_released(broker: Broker) -> None:
    exchange, ch = delayed_exchange(broker), broker.channel()
    inbox, properties = broker.consume(broker.bound(exchange)), {"headers": {"x-delay": 20}}
    ch.tx_select()
    for body, end in ((b"rolled back", ch.tx_rollback), (b"committed", ch.tx_commit)):
        ch.basic_publish(exchange, "", body, pika.BasicProperties(**properties))
        end()
    assert inbox.exactly(1).bodies == [b"committed"]


def test_other_exchanges_ignore_a_delay(broker: Broker) -> None:
    exchange = broker.exchange("fanout")
    queue = broker.bound(exchange)
    broker.publish("", b"x", exchange=exchange, headers={"x-delay": HOUR})
    assert broker.drain(queue) == [b"x"]


@pytest.mark.parametrize("kind", [None, "round", DELAYED, 1])
def test_a_missing_or_invalid_delayed_type_is_406(broker: Broker, kind: object) -> None:
    arguments = {} if kind is None else {"x-delayed-type": kind}
    with broker.channel_error(406) as ch:
        ch.exchange_declare(broker.name(), DELAYED, arguments=arguments)


def test_it_is_not_equivalent_to_an_exchange_of_its_delayed_type(broker: Broker) -> None:
    exchange, arguments = delayed_exchange(broker), {"x-delayed-type": "fanout"}
    broker.ch.exchange_declare(exchange, DELAYED, durable=True, arguments=arguments)
    with broker.channel_error(406) as ch:
        ch.exchange_declare(exchange, "fanout", durable=True, arguments=arguments)


def test_a_mandatory_message_is_returned_only_if_no_binding_would_take_it(broker: Broker) -> None:
    exchange, ch = delayed_exchange(broker, "direct"), broker.channel(confirm=True)
    queue, held = broker.bound(exchange, "bound"), pika.BasicProperties(headers={"x-delay": 50})
    with pytest.raises(pika.exceptions.UnroutableError):
        ch.basic_publish(exchange, "later", b"returned", held, mandatory=True)
    broker.ch.queue_bind(queue, exchange, "later")
    ch.basic_publish(exchange, "bound", b"held", held, mandatory=True)
    assert broker.take(queue, 1) == [b"held"]
