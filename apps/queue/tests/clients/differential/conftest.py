from collections.abc import Iterator

import pytest

from .reference import RabbitMQ, rabbitmq


@pytest.fixture(scope="package")
def reference(tmp_path_factory: pytest.TempPathFactory) -> Iterator[RabbitMQ]:
    with rabbitmq(tmp_path_factory.mktemp("rabbitmq")) as started:
        yield started
