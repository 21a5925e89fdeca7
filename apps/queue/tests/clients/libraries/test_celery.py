"""A real Celery worker with one process, and results over rpc://."""

import contextlib
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from celery.result import AsyncResult
from workers import worker

from libraries.celery_app import create_app
from support import WAIT, Broker

QUORUM = {"task_default_queue_type": "quorum", "task_default_exchange_type": "topic"}
DELAY_LEVELS = [f"celery_delayed_{level}" for level in range(28)]


class Shop:
    """The application, with a task queue and a control exchange of its own."""

    def __init__(self, broker: Broker, folder: Path, **settings: Any) -> None:
        self.queue, self.folder = broker.name(), folder
        self.settings = settings | {
            "broker_url": broker.url,
            "broker_transport_options": {"confirm_publish": True},
            "result_backend": "rpc://",
            "task_default_queue": self.queue,
            "control_exchange": self.queue,
        }
        self.app = create_app(self.settings)

    def worker(self) -> contextlib.AbstractContextManager[None]:
        command = "celery --app=celery_app worker --concurrency=1 --hostname=till@shop -l info"
        environment = {"SHOP_SETTINGS": json.dumps(self.settings)}
        return worker(command.split(), environment, "till@shop ready.", self.folder / "worker.log")

    def send(self, task: str, *arguments: Any, **options: Any) -> AsyncResult:
        return self.app.tasks[task].apply_async(arguments, **options)


@contextlib.contextmanager
def open_shop(url: str, folder: Path, **settings: Any) -> Iterator[Shop]:
    broker = Broker(url)
    shop = Shop(broker, folder, **settings)
    try:
        with shop.app:
            yield shop
    finally:
        broker.ch.queue_delete(shop.app.backend.binding.name)
        for exchange in (f"{shop.queue}.pidbox", f"reply.{shop.queue}.pidbox"):
            broker.ch.exchange_delete(exchange)
        broker.cleanup()


@pytest.fixture(scope="module")
def shop(url: str, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Shop]:
    with open_shop(url, tmp_path_factory.mktemp("celery")) as shop, shop.worker():
        yield shop


@pytest.fixture(scope="module")
def quorum_shop(url: str, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Shop]:
    with open_shop(url, tmp_path_factory.mktemp("celery"), **QUORUM) as shop, shop.worker():
        yield shop
    broker = Broker(url)
    for name in (*DELAY_LEVELS, "celery_delayed_delivery"):
        broker.ch.queue_delete(name)
        broker.ch.exchange_delete(name)
    broker.cleanup()


def test_results_come_back(shop: Shop) -> None:
    results = [shop.send("add", number, 100) for number in range(20)]
    assert [result.get(WAIT) for result in results] == list(range(100, 120))


def test_failing_task_raises_in_the_caller(shop: Shop) -> None:
    with pytest.raises(ValueError, match="out of teapots"):
        shop.send("fail", "out of teapots").get(WAIT)


def test_task_is_retried(shop: Shop) -> None:
    assert shop.send("succeed_after", 2, 0.1).get(WAIT) == 2


def test_countdown_holds_a_task_back(shop: Shop) -> None:
    sent = time.time()
    assert shop.send("clock", countdown=1).get(WAIT) >= sent + 1


def test_inspect_ping(shop: Shop) -> None:
    assert shop.app.control.inspect(timeout=WAIT, limit=1).ping() == {"till@shop": {"ok": "pong"}}


def test_higher_priorities_run_first(url: str, tmp_path: Path) -> None:
    with open_shop(url, tmp_path, task_queue_max_priority=9) as shop:
        results = {level: shop.send("clock", priority=level) for level in (3, 0, 9, 1, 7, 5)}
        with shop.worker():
            ran_at = {level: result.get(WAIT) for level, result in results.items()}
    assert sorted(ran_at, key=ran_at.get) == [9, 7, 5, 3, 1, 0]


def test_acks_late_task_outlives_its_worker(broker: Broker, tmp_path: Path) -> None:
    marker = tmp_path / "started"
    with open_shop(broker.url, tmp_path) as shop:
        result = shop.send("hang_once", str(marker))
        with shop.worker():
            broker.until(marker.exists, "the task to start")
        broker.assert_depth(shop.queue, 1)
        with shop.worker():
            assert result.get(WAIT) is True


def test_immediate_task_does_not_wait_behind_countdowns(broker: Broker, tmp_path: Path) -> None:
    """The worker holds countdown tasks unacknowledged, and raises its prefetch for each."""
    if broker.wire().start().server_properties["product"] == "RabbitMQ":
        pytest.skip("RabbitMQ 4.2 does not apply a new basic.qos to a running consumer")
    with open_shop(broker.url, tmp_path) as shop, shop.worker():
        for _ in range(5 * shop.app.conf.worker_prefetch_multiplier):
            shop.send("clock", countdown=3600)
        assert shop.send("add", 1, 2).get(WAIT) == 3


def test_quorum_queue_gives_results(quorum_shop: Shop) -> None:
    assert quorum_shop.send("add", 1, 2).get(WAIT) == 3


def test_quorum_countdown_waits_in_the_broker(quorum_shop: Shop) -> None:
    """The key spells the delay in 28 binary digits, and level N holds a message for 2**N s."""
    sent = time.time()
    route = quorum_shop.send("route", countdown=3).get(WAIT)
    assert route["routing_key"].split(".") == [*"0" * 26, "1", "1", quorum_shop.queue]
    assert route["deaths"] == [["celery_delayed_0", "expired"], ["celery_delayed_1", "expired"]]
    assert route["time"] >= sent + 3


def test_quorum_retry_passes_the_same_delay_queue_twice(quorum_shop: Shop) -> None:
    assert quorum_shop.send("succeed_after", 2, 1).get(WAIT) == 2
