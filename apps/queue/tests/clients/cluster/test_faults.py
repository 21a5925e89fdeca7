"""Nodes are killed, frozen, wiped and cut off while clients work."""

import contextlib
import json
import os
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from cluster.load import under_load
from cluster.nodes import Cluster, Node, open_cluster
from libraries.celery_app import create_app
from libraries.workers import worker
from management.server import until


def await_another_leader(cluster: Cluster, old: Node) -> None:
    for node in cluster.others(old):
        until(lambda node=node: node.status()["leader"] not in (None, old.address))


def test_nothing_is_lost_when_leaders_are_killed_frozen_wiped_and_stopped(cluster: Cluster) -> None:
    cluster.start()
    with under_load(cluster) as load:
        for fault in [Node.kill, Node.wipe, Node.stop]:
            leader = cluster.await_whole()
            fault(leader)
            load.await_progress()
            leader.start()

        leader = cluster.await_whole()
        leader.send(signal.SIGSTOP)
        await_another_leader(cluster, leader)
        load.await_progress()
        leader.send(signal.SIGCONT)

        for node in cluster.nodes:
            node.kill()
        cluster.start()


def test_a_failover_flags_only_what_may_have_been_delivered(cluster: Cluster) -> None:
    leader = cluster.start()
    for queue in ["read", "unread"]:
        leader.push(queue, [str(number) for number in range(200)])
    channel = leader.channel()
    assert all(channel.basic_get("read")[0] for _ in range(3))
    leader.kill()
    await_another_leader(cluster, leader)
    survivor = cluster.others(leader)[0]
    flags = [got["redelivered"] for got in survivor.peek("read")]
    assert len(flags) == 200 and all(flags[:3]) and not any(flags[40:])
    assert [got["redelivered"] for got in survivor.peek("unread")] == [False] * 200


def test_a_celery_worker_goes_on_after_a_failover(cluster: Cluster, tmp_path: Path) -> None:
    leader = cluster.start()
    settings = {
        "broker_url": ";".join(node.url for node in [leader, *cluster.others(leader)]),
        "broker_transport_options": {"confirm_publish": True},
        "result_backend": f"file://{tmp_path}",
        "task_acks_late": True,
    }
    command = "celery --app=celery_app worker --concurrency=1 --hostname=till@shop -l info"
    command += " --without-mingle --without-gossip"
    environment = {"SHOP_SETTINGS": json.dumps(settings)}
    with (
        create_app(settings) as app,
        worker(command.split(), environment, "till@shop ready.", tmp_path / "worker.log"),
    ):
        results = [app.tasks["add"].apply_async((1, it), countdown=it / 10) for it in range(10)]
        leader.kill()
        results += [app.tasks["add"].delay(1, number) for number in range(10, 20)]
        until(lambda: all(result.ready() for result in results))
        assert [result.result for result in results] == list(range(1, 21))


def ip(line: str) -> None:
    subprocess.run(["ip", *line.split()], check=True)


@contextlib.contextmanager
def in_namespaces(cluster: Cluster) -> Iterator[None]:
    """Gives each node a network namespace, on a bridge in ours."""
    assert "default" not in subprocess.check_output(["ip", "route"], text=True), "use unshare --net"
    ip("link add switch up type bridge")
    ip(f"address add {cluster.network}.254/24 dev switch")
    with contextlib.ExitStack() as stack:
        for number, node in enumerate(cluster.nodes):
            ip(f"netns add {node.host}")
            stack.callback(ip, f"netns delete {node.host}")
            ip(f"link add port{number} up master switch type veth peer eth0 netns {node.host}")
            ip(f"-n {node.host} address add {node.host}/24 dev eth0")
            ip(f"-n {node.host} link set eth0 up")
            ip(f"-n {node.host} link set lo up")
            node.wrapper = ["ip", "netns", "exec", node.host]
        yield


@contextlib.contextmanager
def dropping(links: list[tuple[Node, Node]]) -> Iterator[None]:
    """Packets from each first node to its second go to a hardware address that nobody has."""
    for source, target in links:
        ip(f"-n {source.host} neighbour replace {target.host} lladdr 02:00:00:00:00:99 dev eth0")
    yield
    for source, target in links:
        ip(f"-n {source.host} neighbour delete {target.host} dev eth0")


@pytest.mark.skipif("NAMESPACES" not in os.environ, reason="needs root; see docs/cluster.md")
def test_nothing_is_lost_in_real_partitions(programs: dict[str, str], tmp_path: Path) -> None:
    with (
        open_cluster(programs["plainsail-queue"], tmp_path, "10.77.0") as cluster,
        in_namespaces(cluster),
    ):
        cluster.start()
        with under_load(cluster) as load:
            for is_mute, is_deaf in [(True, True), (True, False), (False, True)]:
                leader = cluster.await_whole()
                links = [(leader, other) for other in cluster.others(leader) if is_mute]
                links += [(other, leader) for other in cluster.others(leader) if is_deaf]
                with dropping(links):
                    await_another_leader(cluster, leader)
                    until(lambda leader=leader: leader.request("GET /health")[0] == 503)
                    load.await_progress()

            leader = cluster.await_whole()
            term, far = leader.status()["term"], cluster.others(leader)[0]
            with dropping([(leader, far), (far, leader)]):
                until(lambda: far.status()["leader"] is None)
                load.await_progress()
            assert cluster.await_whole().status()["term"] == term
