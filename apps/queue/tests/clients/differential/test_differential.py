"""We answer random operations as RabbitMQ does.

DIFFERENTIAL_SEEDS=100..200 chooses the seeds, the last one excluded; a single number runs one.
REFERENCE_AMQP_URL names a running RabbitMQ to use instead of starting one.
"""

import dataclasses
import os
import time
import uuid
import warnings
from collections.abc import Iterator

import pika
import pytest
from pika import spec

from .comparison import Comparison
from .player import Player
from .scenario import Scenario
from .steps import ADMIN, PLAIN, WORKERS, Step

PREFIX = f"diff-{uuid.uuid4().hex[:8]}-"
FENCE_QUEUE = f"{PREFIX}fence"
SHRINK_SECONDS = 30  # from the start of a case, which has to report before its time limit


def seeds() -> range:
    first, _, end = os.environ.get("DIFFERENTIAL_SEEDS", "0..25").partition("..")
    return range(int(first), int(end or int(first) + 1))


@pytest.fixture(scope="module")
def reference_url(request: pytest.FixtureRequest) -> str:
    return os.environ.get("REFERENCE_AMQP_URL") or request.getfixturevalue("reference").url


@pytest.fixture(scope="module")
def comparison(reference_url: str, url: str) -> Iterator[Comparison]:
    yield Comparison(lambda: Player(reference_url, FENCE_QUEUE), lambda: Player(url, FENCE_QUEUE))
    for address in (reference_url, url):
        with pika.BlockingConnection(pika.URLParameters(address)) as connection:
            connection.channel().queue_delete(FENCE_QUEUE)


@pytest.mark.parametrize("seed", seeds())
def test_both_brokers_answer_alike(comparison: Comparison, seed: int) -> None:
    steps, deadline = Scenario(seed, PREFIX).steps(), time.monotonic() + SHRINK_SECONDS
    if not (suspected := comparison.run(steps)):
        return
    # Nothing in AMQP says that a broker is at rest, so a step may have overtaken the one before.
    if difference := comparison.confirm(steps):
        trace = str(comparison.shrink(difference, deadline)).replace(PREFIX, "")
        pytest.fail(f"DIFFERENTIAL_SEEDS={seed}\n{trace}", pytrace=False)
    trace = str(suspected).replace(PREFIX, "")
    warnings.warn(f"seed {seed} differed, but not in a slower run:\n{trace}", stacklevel=1)


def test_a_planted_fault_is_found_and_reduced(comparison: Comparison, url: str) -> None:
    class NeverRequeues(Player):
        def play(self, step: Step) -> None:
            if isinstance(step.method, spec.Basic.Reject):
                step = dataclasses.replace(step, method=spec.Basic.Reject(requeue=False))
            super().play(step)

    queue = f"{PREFIX}planted"
    needed = [
        Step(ADMIN, spec.Queue.Declare(queue=queue)),
        Step(PLAIN, spec.Basic.Publish(routing_key=queue), pika.BasicProperties(), b"x"),
        Step(WORKERS[0], spec.Basic.Get(queue=queue)),
        Step(WORKERS[0], spec.Basic.Reject(requeue=True), held=0),
    ]
    noise = Step(ADMIN, spec.Queue.Declare(queue=queue, passive=True))
    faulty = Comparison(comparison.reference, lambda: NeverRequeues(url, FENCE_QUEUE), patience=0.3)
    difference = faulty.run([step for wanted in needed for step in (wanted, noise)])
    assert difference
    reduced = faulty.shrink(difference, time.monotonic() + SHRINK_SECONDS)
    assert reduced.steps == needed
    assert "RabbitMQ: 1 ready" in str(reduced) and "ours: 0 ready" in str(reduced)
