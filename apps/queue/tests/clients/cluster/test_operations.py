"""What an operator does with a cluster, and is told by it."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

from cluster.nodes import PORTS, Cluster, open_cluster
from management.server import until
from support import Table

# They fill more segments than a node keeps for one that is behind.
BODIES = [f"{number:4000}" for number in range(200)]
# Those that are about connections and traffic. The rest mostly wait for the broker's timers.
RELAYED_CASES = (
    "connection consumers delivery json_api queues reply_to routing topology transactions".split()
)


def test_the_client_cases_pass_through_a_follower(programs: dict[str, str], tmp_path: Path) -> None:
    # A busy machine must not start an election, which would end every connection.
    settings = {"vhosts": ["/", "other"], "cluster_timeout_ms": 2000, "segment_bytes": 8 << 20}
    with open_cluster(programs["plainsail-queue"], tmp_path, **settings) as cluster:
        follower = cluster.others(cluster.start())[0]
        subprocess.run(
            [sys.executable, "-m", "pytest", "--quiet", "-p", "no:cacheprovider"]
            + [Path(__file__).parent.parent / f"test_{name}.py" for name in RELAYED_CASES],
            env=os.environ | {"OWN_LISTENERS": json.dumps(follower.listeners)},
            check=True,
        )


def test_a_single_server_becomes_a_cluster_that_grows_and_shrinks(cluster: Cluster) -> None:
    single = cluster.nodes[1]
    single.start(alone=True)
    until(lambda: single.request("GET /health")[0] == 200)
    single.push("kept", BODIES)
    assert "in no cluster" in cluster.command("cluster", "status", code=1)
    single.stop()
    assert "single server" in cluster.command("cluster", "rejoin", "--data", single.data, code=1)
    assert cluster.start() is single

    for node in [cluster.add(), cluster.add()]:
        node.start()
    cluster.await_whole()
    assert cluster.nodes[4].status()["tolerates"] == 2

    for node in [single, cluster.nodes[0]]:
        assert "has been removed" in cluster.command("cluster", "remove", node.address)
        assert "has been removed" in node.refusal()
        cluster.nodes.remove(node)
    assert cluster.await_whole().bodies("kept") == BODIES
    assert "has no node" in cluster.command("cluster", "remove", single.address, code=1)

    single.start(alone=True)
    assert "cluster" in single.refusal()

    for node in cluster.made:
        node.wipe()
    cluster.nodes = [single]
    single.start()
    assert "three or more" in single.refusal()


def test_a_wiped_node_copies_at_its_rate_and_shows_its_progress(cluster: Cluster) -> None:
    leader = cluster.start()
    for first in range(0, len(BODIES), 10):
        leader.push("kept", BODIES[first : first + 10])
    node, began = cluster.others(leader)[0], time.monotonic()
    node.wipe()
    node.variables = {"PLAINSAIL_QUEUE_CLUSTER_COPY_BYTES_PER_SECOND": "300000"}
    node.start()
    progress = rf"{node.address} is catching up, and has copied [1-9]\d* of \d+ files"
    until(lambda: re.search(progress, str(leader.status())))
    cluster.await_whole()
    assert time.monotonic() - began > 1.5, "the files have over 600,000 bytes"


def test_every_node_tells_the_truth_with_and_without_a_leader(cluster: Cluster) -> None:
    leader = cluster.start()
    first, second = cluster.others(leader)
    critical = "GET /api/health/checks/node-is-quorum-critical"
    leader.ok("PUT /api/queues/%2F/q", {"durable": True, "arguments": {"x-queue-type": "quorum"}})
    for node in cluster.nodes:
        assert [row["running"] for row in node.ok("GET /api/nodes")] == [True] * 3
        assert node.ok(critical) == node.ok("GET /health") == {"status": "ok"}
        node.ok(f"GET /api/health/checks/port-listener/{PORTS['AMQP']}")
        assert "<html" in node.ok("GET /")
        for port in ["HTTP", "Prometheus"]:
            metrics = node.request("GET /metrics", port=port)[1]
            assert f"plainsail_cluster_is_leader {int(node is leader)}\n" in metrics
            assert "plainsail_cluster_tolerated_failures 1\n" in metrics
    name = first.ok("GET /api/overview")["node"]
    assert first.ok(f"GET /api/nodes/{name}")["os_pid"] == str(leader.process.pid)

    second.kill()
    until(lambda: first.request(critical)[0] == leader.request(critical)[0] == 503)
    queue = first.ok("GET /api/queues/%2F/q")
    assert (queue["leader"], len(queue["members"]), len(queue["online"])) == (name, 3, 2)
    assert f"{second.address} cannot be reached" in cluster.command("cluster", "status")
    assert "no majority" in cluster.command("cluster", "remove", first.address, code=1)

    leader.kill()
    until(lambda: first.status()["leader"] is None)
    assert "there is no leader" in cluster.command("cluster", "status")
    assert sum(row["running"] for row in first.ok("GET /api/nodes")) == 1
    assert (
        first.request("GET /health")[0] == first.request("GET /health", port="Prometheus")[0] == 503
    )


def test_a_wrong_secret_and_wrong_folders_are_refused(cluster: Cluster, tmp_path: Path) -> None:
    leader = cluster.start()
    leader.push("kept", BODIES)
    node, other = cluster.others(leader)
    node.stop()

    (tmp_path / "wrong").write_text(cluster.command("cluster", "secret"))
    node.start(secret="wrong")
    assert "secret" in node.refusal()

    node.wipe()
    other.stop()
    shutil.copytree(other.data, node.data)
    other.start()
    node.start()
    assert f"is that of the node {other.address}" in node.refusal()

    assert "set-aside" in cluster.command("cluster", "rejoin", "--data", node.data)
    node.start()
    assert cluster.await_whole().bodies("kept") == BODIES

    for each in cluster.nodes:
        each.kill()
    node.data.rename(tmp_path / "old")
    for each in cluster.others(node):
        each.wipe()
    cluster.start()
    node.wipe()
    (tmp_path / "old").rename(node.data)
    node.start()
    assert "belongs to another cluster" in node.refusal()


def test_a_backup_or_one_survivor_has_all_the_data(cluster: Cluster, tmp_path: Path) -> None:
    leader = cluster.start()
    survivor, other = cluster.others(leader)
    leader.push("kept", BODIES)
    cluster.command("backup", "--data", survivor.data, "--to", tmp_path / "backup")

    survivor.kill()
    for node in [leader, other]:
        node.wipe()
    for node in cluster.nodes:
        node.start()
    for node in cluster.nodes:
        until(lambda node=node: "none can be elected" in str(node.status()))
        lags = {it["node"]: it["lag"] for it in node.status()["nodes"]}
        assert lags == {survivor.address: 0, leader.address: None, other.address: None}
    for node in cluster.nodes:
        node.stop()
    assert "no cluster" in cluster.command("cluster", "recover", "--data", other.data, code=1)
    cluster.command("cluster", "recover", "--data", survivor.data)
    kept = cluster.start().peek("kept")
    assert [(got["payload"], got["redelivered"]) for got in kept] == [(it, True) for it in BODIES]

    for node in cluster.nodes:
        node.wipe()
    (tmp_path / "backup").rename(other.data)
    kept = cluster.start().peek("kept")
    assert [(got["payload"], got["redelivered"]) for got in kept] == [(it, True) for it in BODIES]


def test_one_command_starts_a_trial(cluster: Cluster) -> None:
    url = "http://127.0.0.1:31872"
    trial = subprocess.Popen(
        [cluster.program, "cluster", "trial", "--port=21872"],
        cwd=cluster.folder,
        stdout=subprocess.PIPE,
        text=True,
    )
    try:
        table = [trial.stdout.readline() for _ in range(4)]
        assert url in table[1]
        until(lambda: cluster.command("cluster", "status", "--url", url).count("follower") == 2)
    finally:
        trial.terminate()
    assert trial.wait() == 0
    assert not any(Path("/proc", row.split()[-1]).exists() for row in table[1:])


def test_an_operators_changes_survive_a_failover(cluster: Cluster) -> None:
    leader = cluster.start()
    follower = cluster.others(leader)[0]
    follower.push("from", [*"abcd"])
    follower.push("to", ["first"])
    chosen = follower.ok("GET /api/queues/%2F/from/messages")[2]["id"]
    cap = {"pattern": "^capped$", "definition": {"max-length": 1}}
    for line, body in [
        ("PUT /api/vhost-limits/%2F/max-queues", {"value": 3}),
        ("PUT /api/user-limits/ops/max-connections", {"value": 9}),
        ("PUT /api/operator-policies/%2F/cap", cap),
        (
            "PUT /api/topic-permissions/%2F/ops",
            {"exchange": "amq.topic", "write": "^a", "read": ""},
        ),
        ("PUT /api/global-parameters/site", {"value": "east"}),
        ("POST /api/vhosts/other/deletion/protection", None),
        ("POST /api/queues/%2F/from/move", {"to": "to", "count": 2}),
    ]:
        follower.ok(line, body)
    before = follower.ok("GET /api/definitions")

    leader.kill()
    until(lambda: follower.request("GET /api/definitions") == (200, before))
    follower.ok("POST /api/queues/%2F/from/delete", {"ids": [chosen]})
    follower.push("capped", [*"12"])
    assert [follower.bodies(it) for it in ("from", "to", "capped")] == [
        ["d"],
        ["first", *"ab"],
        ["2"],
    ]
    for line, body, status in [
        ("PUT /api/queues/%2F/fourth", {}, 400),
        ("POST /api/exchanges/%2F/amq.topic/publish", {"routing_key": "b", "payload": ""}, 401),
        ("DELETE /api/vhosts/other", None, 412),
    ]:
        assert follower.request(line, body)[0] == status, line


def test_a_definitions_file_is_imported_once_and_a_bad_one_stops_no_node(cluster: Cluster) -> None:
    def give_all(definitions: Table) -> None:
        (cluster.folder / "definitions.json").write_text(json.dumps(definitions))
        for node in cluster.nodes:
            node.flags = {"definitions": "definitions.json"}

    def restart_in_turn() -> list[str]:
        for node in cluster.nodes:
            node.stop()
            node.start()
            leader = cluster.await_whole()
        return [queue["name"] for queue in leader.ok("GET /api/queues")]

    give_all({"queues": [{"vhost": "/", "name": "first", "durable": True}]})
    cluster.start().ok("DELETE /api/queues/%2F/first")
    assert restart_in_turn() == []
    give_all({"queues": [{"vhost": "missing", "name": "bad", "durable": True}]})
    assert restart_in_turn() == []
    assert any("no such vhost" in node.log_file.read_text() for node in cluster.nodes)
    give_all({"queues": [{"vhost": "/", "name": "second", "durable": True}]})
    assert restart_in_turn() == ["second"]
