"""A publisher and a transactional worker that go on through any fault, and their check."""

import contextlib
import itertools
import random
import threading
import time
from collections.abc import Callable, Iterator

import pika
from pika.adapters.utils.connection_workflow import AMQPConnectorException
from pika.exceptions import AMQPError

from cluster.nodes import Cluster
from management.server import until
from support import Channel

PERSISTENT = pika.BasicProperties(delivery_mode=2)
TARGETS = ["invoices", "emails"]


class Load:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster, self.is_over = cluster, False
        self.numbers = itertools.count()
        self.confirmed: list[int] = []
        self.commits = 0

    def keep_doing(self, work: Callable[[Channel], None]) -> None:
        while not self.is_over:
            url = f"{random.choice(self.cluster.nodes).url}?heartbeat=1&stack_timeout=1"
            with contextlib.suppress(AMQPError, AMQPConnectorException):
                with pika.BlockingConnection(pika.URLParameters(url)) as connection:
                    work(connection.channel())
            time.sleep(0.02)

    def publish(self, channel: Channel) -> None:
        channel.confirm_delivery()
        while not self.is_over:
            number = next(self.numbers)
            channel.basic_publish("", "orders", f"{number:1000}", PERSISTENT)
            self.confirmed.append(number)
            time.sleep(0.002)

    def transact(self, channel: Channel) -> None:
        channel.tx_select()
        channel.basic_qos(prefetch_count=4)
        for method, _, body in channel.consume("orders", inactivity_timeout=0.05):
            if self.is_over:
                return
            if method:
                for target in TARGETS:
                    channel.basic_publish("", target, body, PERSISTENT)
                channel.basic_ack(method.delivery_tag)
                channel.tx_commit()
                self.commits += 1

    def await_progress(self) -> None:
        confirmed, commits = len(self.confirmed), self.commits
        until(lambda: len(self.confirmed) > confirmed + 40 and self.commits > commits + 10)

    def check(self) -> None:
        """No message is sent twice, so each is in one place at most."""
        leader = self.cluster.await_whole()
        channel = leader.channel()
        until(lambda: leader.ok("GET /api/queues/%2F/orders")["consumers"] == 0)
        waiting, invoices, emails = (drain(channel, queue) for queue in ["orders", *TARGETS])
        channel.connection.close()
        assert sorted(invoices) == sorted(emails), "a transaction is torn"
        assert len(invoices) >= self.commits, "a commit is lost"
        assert len(waiting + invoices) == len({*waiting, *invoices}), "a message is doubled"
        assert not set(self.confirmed) - {*waiting, *invoices}, "confirmed messages are lost"


def drain(channel: Channel, queue: str) -> list[int]:
    count = channel.queue_declare(queue, passive=True).method.message_count
    deliveries = itertools.islice(channel.consume(queue, auto_ack=True), count)
    numbers = [int(body) for _, _, body in deliveries]
    channel.cancel()
    return numbers


@contextlib.contextmanager
def under_load(cluster: Cluster) -> Iterator[Load]:
    leader, load = cluster.await_whole(), Load(cluster)
    for queue in ["orders", *TARGETS]:
        leader.ok(f"PUT /api/queues/%2F/{queue}", {"durable": True})
    threads = [
        threading.Thread(target=load.keep_doing, args=[work], daemon=True)
        for work in [load.publish, load.transact]
    ]
    for thread in threads:
        thread.start()
    try:
        load.await_progress()
        yield load
        load.await_progress()
    finally:
        load.is_over = True
    for thread in threads:
        thread.join()
    load.check()
