from collections.abc import Iterator
from pathlib import Path

import pytest

from cluster.nodes import Cluster, open_cluster


@pytest.fixture
def cluster(programs: dict[str, str], tmp_path: Path) -> Iterator[Cluster]:
    with open_cluster(programs["plainsail-queue"], tmp_path, vhosts=["/", "other"]) as cluster:
        yield cluster
