"""The examples for Compose and Kubernetes, with a process on loopback for each container."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from cluster.nodes import LOGIN, PORTS, Cluster, Node
from management.server import until

DEPLOY = Path(__file__).parents[5] / "deploy"
LOCAL_PORTS = {"5672": "AMQP", "15672": "HTTP", "15673": "TCP", "5680": "peers"}


@dataclass
class Container:
    host: str
    arguments: list[str]
    variables: dict[str, str]
    # Where it finds the files `cluster` and `ops`.
    secrets: str


def image_variables() -> dict[str, str]:
    stage = (DEPLOY / "Dockerfile").read_text().split("AS queue\n")[1]
    return dict(re.findall(r"(PLAINSAIL_\w+)=(\S+)", stage))


def compose() -> Iterator[Container]:
    services = yaml.safe_load((DEPLOY / "cluster.compose.yaml").read_text())["services"]
    for name, service in services.items():
        assert service["secrets"] == ["cluster", "ops"]
        yield Container(name, service["command"], service["environment"], "/run/secrets")


def kubernetes() -> Iterator[Container]:
    documents = yaml.safe_load_all((DEPLOY / "cluster.kubernetes.yaml").read_text())
    (stateful_set,) = (it for it in documents if it["kind"] == "StatefulSet")
    spec = stateful_set["spec"]
    (container,) = spec["template"]["spec"]["containers"]
    mounts = {it["name"]: it["mountPath"] for it in container["volumeMounts"]}
    assert mounts["data"] == image_variables()["PLAINSAIL_QUEUE_DATA"]
    for number in range(spec["replicas"]):
        pod = f"{stateful_set['metadata']['name']}-{number}"
        arguments = [it.replace("$(POD)", pod) for it in container["args"]]
        variables = {it["name"]: it.get("value", pod) for it in container["env"]}
        yield Container(f"{pod}.{spec['serviceName']}", arguments, variables, mounts["secrets"])


@pytest.mark.parametrize("example", [compose, kubernetes])
def test_an_example_forms_a_cluster_that_survives_restarts(
    cluster: Cluster, example: Callable[[], Iterator[Container]]
) -> None:
    containers = dict(zip(cluster.nodes, example(), strict=True))
    (cluster.folder / "cluster").write_text((cluster.folder / "secret").read_text())
    (cluster.folder / "ops").write_text(LOGIN.split(":")[1] + "\n")

    def start(node: Node) -> None:
        container = containers[node]
        hosts = {it.host: other.host for other, it in containers.items()} | {"0.0.0.0": node.host}

        def localize(text: str) -> str:
            text = re.sub(
                r"([\w.-]+):(\d+)", lambda it: f"{hosts[it[1]]}:{PORTS[LOCAL_PORTS[it[2]]]}", text
            )
            return str(node.data) if text == "/data" else text.replace(container.secrets, ".")

        variables = image_variables() | container.variables
        variables |= {
            "PLAINSAIL_QUEUE_SEGMENT_BYTES": "65536",
            "PLAINSAIL_QUEUE_PASSWORD_COST": "4",
        }
        node.launch(
            [localize(it) for it in container.arguments],
            {name: localize(value) for name, value in variables.items()},
        )

    for node in cluster.nodes:
        start(node)
    leader = cluster.await_whole()
    cluster.others(leader)[0].push("kept", ["teapot"])
    leader.stop()
    start(leader)
    until(lambda: leader.request("GET /health")[0] == 200)
    assert leader.bodies("kept") == ["teapot"]
