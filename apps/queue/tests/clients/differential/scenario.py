"""Makes a random sequence of steps from a seed.

RabbitMQ's queues run concurrently, so a scenario avoids whatever two of them could race for:

- A channel takes messages from one queue, and has at most one consumer.
- The consumers of a queue differ in priority.
- In one step, a queue is fed from one place, and never from itself. Either each queue dead-letters
  to a sink of its own, or the queues dead-letter around a ring and a publish reaches only one.
- A transaction holds either publishes or one acknowledgement.

It also has no transaction that could publish to a full queue: RabbitMQ keeps part of one, and we
keep none of it. Nor has it one with priorities, whose messages RabbitMQ hands to a waiting consumer
one by one, and we by priority.
"""

import random
from collections.abc import Iterator
from typing import Any

import pika
from pika import spec

from support import Table

from .steps import ADMIN, CONFIRMED, PLAIN, TRANSACTED, TRANSACTED_WORKERS, WORKERS, Step

ACTIONS = 70
NEVER = 3_600_000  # a TTL, in milliseconds, that no run reaches
KEYS = ["a", "a", "b", "a.b", "a.b.c", ""]
PATTERNS = [*KEYS, "#", "#", "*", "a.*", "a.#", "#.b", "*.b.#"]
KINDS = ["direct", "fanout", "topic", "headers"]
MATCHES = ["all", "any", "all-with-x", "any-with-x"]
INVALID_ARGUMENTS: list[Table] = [
    {"x-message-ttl": -1},
    {"x-message-ttl": "1"},
    {"x-expires": 0},
    {"x-max-length": -1},
    {"x-max-length": 1.5},
    {"x-max-length-bytes": "1"},
    {"x-overflow": "spill"},
    {"x-max-priority": 256},
    {"x-dead-letter-exchange": 1},
    {"x-dead-letter-strategy": "twice"},
    {"x-single-active-consumer": 1},
    {"x-queue-type": "round"},
]


class Scenario:
    def __init__(self, seed: int, prefix: str) -> None:
        self.random = random.Random(seed)
        self.ring = self.chance(0.35)
        self.with_quorum = seed % 2 == 1
        self.with_priorities = self.chance(0.4)
        self.with_refusals = self.chance(0.5)
        self.queues = [
            f"{prefix}q{number}" for number in range(self.random.randint(1 + self.ring, 3))
        ]
        self.sinks = {} if self.ring else {queue: f"{queue}-dead" for queue in self.queues}
        self.exchanges = [] if self.ring else [f"{prefix}x{number}" for number in range(3)]
        self.missing = f"{prefix}missing"
        self.quorum = {queue for queue in self.queues if self.with_quorum and self.chance(0.85)}
        self.declarations = {queue: self.new_queue(queue) for queue in self.queues}
        self.declarations |= {name: self.new_exchange(name) for name in self.exchanges}
        self.workers = {
            queue: [
                (TRANSACTED_WORKERS if self.chance(0.2) else WORKERS)[3 * number + slot]
                for slot in range(3)
            ]
            for number, queue in enumerate(self.queues)
        }
        self.bindings: list[Step] = []
        self.takers: list[int] = []
        self.published = 0

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def pick(self, choices: Any) -> Any:
        return self.random.choice(choices)

    def steps(self) -> list[Step]:
        weights = {
            self.publish: 36,
            self.get: 14,
            self.settle: 20,
            self.keep_failing: 5,
            self.consume: 6,
            self.cancel: 2,
            self.give_back: 3,
            self.declare_queue: 3,
            self.empty_or_delete_queue: 2,
        }
        if not self.ring:
            weights |= {self.bind: 7, self.unbind: 3, self.change_exchange: 3}
        if not (self.ring or self.with_refusals or self.with_priorities):
            weights[self.transact] = 8
        steps = list(self.set_up())
        for action in self.random.choices(list(weights), list(weights.values()), k=ACTIONS):
            steps += action()
        return steps

    # Topology

    def set_up(self) -> Iterator[Step]:
        for queue, sink in self.sinks.items():
            if target := self.declarations[queue].arguments.get("x-dead-letter-exchange"):
                yield Step(ADMIN, spec.Exchange.Declare(exchange=target, type="topic"))
            if target is not None:
                yield Step(ADMIN, spec.Queue.Declare(queue=sink))
            if target:
                key = self.pick(["#", "#", "#", "a", "b"])
                yield Step(ADMIN, spec.Queue.Bind(queue=sink, exchange=target, routing_key=key))
        for declaration in self.declarations.values():
            yield Step(ADMIN, declaration)
        for _ in range(2 * len(self.exchanges)):
            yield from self.bind()

    def new_queue(self, queue: str) -> spec.Queue.Declare:
        arguments = self.limits(queue) | self.dead_lettering(queue)
        if self.chance(0.2):
            arguments["x-single-active-consumer"] = True
        if self.chance(0.15):
            arguments[self.pick(["x-message-ttl", "x-expires"])] = NEVER
        if queue in self.quorum:
            arguments["x-queue-type"] = "quorum"
            if self.chance(0.9):
                arguments["x-delivery-limit"] = self.pick([-1, 0, 0, 1, 1, 1, 2])
            return spec.Queue.Declare(queue=queue, durable=True, arguments=arguments)
        if self.with_priorities and self.chance(0.7):
            arguments["x-max-priority"] = self.pick([1, 3, 10])
        return spec.Queue.Declare(
            queue=queue, durable=self.chance(0.5), auto_delete=self.chance(0.1), arguments=arguments
        )

    def limits(self, queue: str) -> Table:
        limits: Table = {}
        if self.chance(0.4):
            limits["x-max-length"] = self.pick([0, 1, 2, 2, 3, 4])
        # In a ring, what is dropped by size and priority would race with what comes round.
        if self.chance(0.2) and not (self.ring and self.with_priorities):
            limits["x-max-length-bytes"] = self.pick([5, 12, 25])
        if limits and self.chance(0.6):
            # How far a quorum queue overshoots before it rejects a publish depends on timing.
            # RabbitMQ drops a dead letter that comes round a ring to a full queue, and we keep it.
            refuses = self.with_refusals and queue not in self.quorum and not self.ring
            rejecting = ["reject-publish", "reject-publish-dlx"] if refuses else []
            limits["x-overflow"] = self.pick(["drop-head", *rejecting])
        return limits

    def dead_lettering(self, queue: str) -> Table:
        if self.ring:
            target = self.queues[self.queues.index(queue) - 1]
            return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": target}
        sink = self.sinks[queue]
        return self.pick(
            [
                {},
                {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": sink},
                {"x-dead-letter-exchange": sink},
                {"x-dead-letter-exchange": sink, "x-dead-letter-routing-key": "a"},
            ]
        )

    def new_exchange(self, name: str) -> spec.Exchange.Declare:
        alternate = {"alternate-exchange": self.pick([*self.exchanges, self.missing])}
        return spec.Exchange.Declare(
            exchange=name,
            type=self.pick(KINDS),
            durable=self.chance(0.5),
            auto_delete=self.chance(0.15),
            internal=self.chance(0.1),
            arguments=alternate if self.chance(0.4) else {},
        )

    def declare_queue(self) -> Iterator[Step]:
        queue = self.pick(self.queues)
        usual = self.declarations[queue]
        changes = self.pick(
            [
                {},
                {"passive": True},
                {"durable": not usual.durable},
                {"arguments": self.new_queue(queue).arguments},
                {"arguments": usual.arguments | self.pick(INVALID_ARGUMENTS)},
                {"arguments": usual.arguments | {"x-unheard-of": 1}},
            ]
        )
        yield Step(ADMIN, spec.Queue.Declare(**vars(usual) | changes))

    def empty_or_delete_queue(self) -> Iterator[Step]:
        queue = self.pick(self.queues)
        if self.chance(0.5):
            yield Step(ADMIN, spec.Queue.Purge(queue=queue))
            return
        # RabbitMQ closes the connection on a conditional delete of a quorum queue.
        conditions = [] if queue in self.quorum else [{"if_empty": True}, {"if_unused": True}]
        yield Step(ADMIN, spec.Queue.Delete(queue=queue, **self.pick([{}, *conditions])))
        if self.chance(0.3):
            arguments = self.declarations[queue].arguments | self.pick(INVALID_ARGUMENTS)
            yield Step(ADMIN, spec.Queue.Declare(queue=queue, durable=True, arguments=arguments))
        if self.chance(0.8):
            yield Step(ADMIN, self.declarations[queue])

    def change_exchange(self) -> Iterator[Step]:
        name = self.pick(self.exchanges)
        usual = self.declarations[name]
        if self.chance(0.4):
            yield Step(ADMIN, spec.Exchange.Delete(exchange=name, if_unused=self.chance(0.5)))
        changes = self.pick(
            [
                {},
                {},
                {"passive": True},
                {"type": self.pick([*KINDS, "round"])},
                {"arguments": {"alternate-exchange": self.pick([1, *self.exchanges])}},
                vars(self.new_exchange(name)),
            ]
        )
        yield Step(ADMIN, spec.Exchange.Declare(**vars(usual) | changes))

    def bind(self) -> Iterator[Step]:
        source = self.pick(self.exchanges)
        kind = self.declarations[source].type
        arguments = self.headers() if kind == "headers" or self.chance(0.1) else {}
        if kind == "headers" and self.chance(0.7):
            arguments["x-match"] = "most" if self.chance(0.05) else self.pick(MATCHES)
        key = self.pick(PATTERNS if kind == "topic" else KEYS)
        fields = {"routing_key": key, "arguments": arguments}
        if self.chance(0.04):
            source = self.pick(["", self.missing])
        if self.chance(0.3):
            destination = self.pick(self.exchanges)
            method = spec.Exchange.Bind(destination=destination, source=source, **fields)
        else:
            method = spec.Queue.Bind(queue=self.pick(self.queues), exchange=source, **fields)
        self.bindings.append(Step(ADMIN, method))
        yield self.bindings[-1]

    def unbind(self) -> Iterator[Step]:
        bind = self.pick(self.bindings).method
        fields = {name: value for name, value in vars(bind).items() if name != "nowait"}
        if self.chance(0.2):
            fields |= self.pick([{"routing_key": self.pick(KEYS)}, {"arguments": self.headers()}])
        unbind = spec.Queue.Unbind if isinstance(bind, spec.Queue.Bind) else spec.Exchange.Unbind
        yield Step(ADMIN, unbind(**fields))

    # Publishing

    def headers(self) -> Table:
        values = {"size": [1, 2, "1"], "kind": ["a", "b", None], "x-mark": [True, False]}
        return {name: self.pick(choices) for name, choices in values.items() if self.chance(0.4)}

    def publish(self, channel: int | None = None) -> Iterator[Step]:
        exchange = "" if self.ring or self.chance(0.4) else self.pick(self.exchanges)
        keys = KEYS if exchange else self.queues
        headers = self.headers()
        for name in () if self.ring else ("CC", "BCC"):
            if self.chance(0.15):
                headers[name] = self.random.choices([*keys, "b"], k=self.random.randint(0, 2))
        properties = pika.BasicProperties(
            headers=headers or None,
            delivery_mode=self.pick([None, 1, 2]),
            priority=self.pick([None, 0, 1, 2, 5, 200]) if self.with_priorities else None,
            expiration=str(NEVER) if self.chance(0.15) else None,
        )
        key = self.pick(keys)
        if "BCC" in headers and "CC" in headers:
            # A hidden key that repeats a shown one makes RabbitMQ reorder those in x-death.
            headers["BCC"] = [it for it in headers["BCC"] if it not in (key, *headers["CC"])]
        match self.random.randrange(100):
            case 0:
                exchange = self.missing
            # With a missing exchange as well, either refusal would be right.
            case 1 if not exchange:
                properties.expiration = "soon"
            case 2 if not exchange:
                properties.headers = {self.pick(["CC", "BCC"]): "a"}
            case 3 | 4:
                key = self.missing
        self.published += 1
        yield Step(
            channel or self.pick([PLAIN, CONFIRMED, CONFIRMED]),
            spec.Basic.Publish(exchange=exchange, routing_key=key, mandatory=self.chance(0.5)),
            properties,
            b"m%d" % self.published + b"." * self.pick([0, 0, 3, 8]),
        )

    def transact(self) -> Iterator[Step]:
        for _ in range(self.random.randint(0, 3)):
            yield from self.publish(TRANSACTED)
        yield self.end_transaction(TRANSACTED)

    def end_transaction(self, channel: int) -> Step:
        return Step(channel, spec.Tx.Commit() if self.chance(0.7) else spec.Tx.Rollback())

    # Consuming

    def taker(self) -> int:
        """A channel that may well hold deliveries."""
        return self.pick(self.takers[-4:] or WORKERS)

    def worker(self, getting: bool) -> tuple[str, int]:
        queue = self.pick(self.queues)
        plain, prioritized, getter = self.workers[queue]
        # RabbitMQ takes back what was got and what was consumed in no particular order.
        if getting:
            return queue, getter
        return queue, prioritized if self.chance(0.25) else plain

    def get(self) -> Iterator[Step]:
        queue, channel = self.worker(getting=True)
        self.takers.append(channel)
        yield Step(channel, spec.Basic.Get(queue=queue, no_ack=self.chance(0.15)))
        if self.chance(0.5):
            yield from self.settle(channel)

    def keep_failing(self) -> Iterator[Step]:
        """Chance alone would seldom reach a delivery limit, or go twice around a ring."""
        requeue = not self.ring or self.chance(0.5)
        queue, channel = self.worker(getting=True)
        for _ in range(self.random.randint(2, 4)):
            yield Step(channel, spec.Basic.Get(queue=queue))
            yield Step(channel, spec.Basic.Reject(requeue=requeue), held=-1)
            if channel in TRANSACTED_WORKERS:
                yield Step(channel, spec.Tx.Commit())
            if not requeue:
                queue, channel = self.worker(getting=True)

    def consume(self) -> Iterator[Step]:
        queue, channel = self.worker(getting=False)
        self.takers.append(channel)
        no_ack = self.chance(0.15)
        priority = {"x-priority": self.pick([-1, 5, 5, 5, "high"])}
        method = spec.Basic.Consume(
            queue=queue,
            no_ack=no_ack,
            exclusive=self.chance(0.1),
            arguments=priority if channel == self.workers[queue][1] else {},
        )
        yield Step(channel, method, prefetch=0 if no_ack else self.pick([0, 1, 1, 2, 3]))

    def cancel(self) -> Iterator[Step]:
        yield Step(self.worker(getting=False)[1], spec.Basic.Cancel())

    def settle(self, channel: int | None = None) -> Iterator[Step]:
        channel = channel or self.taker()
        multiple, requeue = self.chance(0.3), self.chance(0.5)
        method = self.pick(
            [
                spec.Basic.Ack(multiple=multiple),
                spec.Basic.Nack(multiple=multiple, requeue=requeue),
                spec.Basic.Reject(delivery_tag=0, requeue=requeue),
            ]
        )
        if self.chance(0.04):
            # Everything if `multiple` is set, and otherwise an unknown tag.
            yield Step(channel, method)
        else:
            yield Step(channel, method, held=self.random.randrange(4))
        if channel in TRANSACTED_WORKERS:
            yield self.end_transaction(channel)

    def give_back(self) -> Iterator[Step]:
        method = self.pick([spec.Basic.Recover(requeue=True), spec.Channel.Close(200, "", 0, 0)])
        yield Step(self.taker(), method)
