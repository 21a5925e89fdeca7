"""Changing the secret, and clients' TLS on a node that relays."""

import http.client
import json
import ssl
from pathlib import Path

import pika
import pytest

from certificates import issue_certificate
from cluster.nodes import LOGIN, PORTS, Cluster, open_cluster
from management.server import basic, until
from support import WAIT

HTTPS_PORT = 24671


def test_the_secret_is_changed_while_the_cluster_serves(cluster: Cluster) -> None:
    old, new = (cluster.folder / "secret").read_text(), cluster.command("cluster", "secret")
    cluster.start()
    for secrets in [old + new, new + old, new]:
        (cluster.folder / "changed").write_text(secrets)
        for node in cluster.nodes:
            node.stop()
            node.start(secret="changed")
            cluster.await_whole()
            node.push("kept", ["teapot"])
    assert cluster.nodes[0].bodies("kept") == ["teapot"] * 9

    node = cluster.nodes[0]
    node.stop()
    node.start(secret="secret")
    assert "is not the one that" in node.refusal()


def test_a_follower_ends_tls_and_tells_the_leader_of_it(
    programs: dict[str, str], tmp_path: Path
) -> None:
    with open_cluster(programs["plainsail-queue"], tmp_path, cluster_timeout_ms=2000) as cluster:
        names = ",".join(f"IP:{node.host}" for node in cluster.nodes)
        issue_certificate(tmp_path, "ca", "/CN=authority")
        issue_certificate(tmp_path, "server", "/CN=nodes", names, authority="ca")
        issue_certificate(tmp_path, "shop", "/CN=shop", "DNS:shop", authority="ca")
        issue_certificate(tmp_path, "unsigned", "/CN=shop", "DNS:shop")
        clients = {"authorities": "ca.pem", "name": "common_name"}
        for node in cluster.nodes:
            plain = {"http": f"{node.host}:{PORTS['HTTP']}"}
            tls = {"certificate": "server.pem", "key": "server.key", "plain": plain}
            node.variables = {"PLAINSAIL_QUEUE_TLS": json.dumps(tls | {"amqp_clients": clients})}
            node.flags = {"http": f"{node.host}:{HTTPS_PORT}"}
        leader = cluster.start()
        follower = cluster.others(leader)[0]
        leader.ok("PUT /api/users/shop", {"password_hash": "", "tags": ""})
        leader.ok("PUT /api/permissions/%2F/shop", {"configure": ".*", "write": ".*", "read": ".*"})

        def connect(name: str) -> pika.BlockingConnection:
            context = ssl.create_default_context(cafile=tmp_path / "ca.pem")
            context.load_cert_chain(tmp_path / f"{name}.pem", tmp_path / f"{name}.key")
            login, tls = pika.credentials.ExternalCredentials(), pika.SSLOptions(context)
            return pika.BlockingConnection(
                pika.ConnectionParameters(follower.host, PORTS["AMQP"], "/", login, ssl_options=tls)
            )

        with pytest.raises((pika.exceptions.AMQPConnectionError, OSError)):
            connect("unsigned")
        with connect("shop") as connection:
            channel, body = connection.channel(), bytes(range(256)) * 200
            channel.queue_declare("q", durable=True)
            channel.confirm_delivery()
            channel.basic_publish("", "q", body)
            assert channel.basic_get("q", auto_ack=True)[2] == body
            (listed,) = until(lambda: leader.ok("GET /api/connections"))
            assert (listed["user"], listed["ssl"], listed["host"]) == ("shop", True, follower.host)

        trust = ssl.create_default_context(cafile=tmp_path / "ca.pem")
        https = http.client.HTTPSConnection(follower.host, HTTPS_PORT, timeout=WAIT, context=trust)
        push = json.dumps({"queue": "q", "messages": ["over HTTPS"]})
        https.request("POST", "/v1/push", push, {"Authorization": basic(LOGIN)})
        assert https.getresponse().status == 200
        https.close()
        url = f"tls://{LOGIN}@{follower.listeners['TCP']}"
        assert cluster.command("pull", "q", "--url", url, "--ca-file=ca.pem") == "over HTTPS\n"
