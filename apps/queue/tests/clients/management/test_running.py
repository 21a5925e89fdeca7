"""What an operator needs to start a server, to watch it and to get at it in trouble."""

import http.client
import json
import re
import ssl
import time

import pika
import pytest
from pika import spec

from certificates import issue_certificate
from support import WAIT, Wire

from .server import GUEST, SHOP, Server, closed_by_broker, until

# What RabbitMQ's Grafana overview reads, after `rabbitmq_`.
OVERVIEW = """
    build_info channels channels_closed_total channels_opened_total connections
    connections_closed_total connections_opened_total disk_space_available_bytes
    disk_space_available_limit_bytes erlang_uptime_seconds global_consumers global_publishers
    global_messages_acknowledged_total global_messages_confirmed_total
    global_messages_delivered_consume_auto_ack_total global_messages_delivered_total
    global_messages_delivered_consume_manual_ack_total global_messages_get_empty_total
    global_messages_delivered_get_auto_ack_total global_messages_delivered_get_manual_ack_total
    global_messages_received_confirm_total global_messages_received_total
    global_messages_redelivered_total global_messages_routed_total
    global_messages_unroutable_dropped_total global_messages_unroutable_returned_total identity_info
    message_size_bytes_bucket message_size_bytes_count message_size_bytes_sum process_max_fds
    process_open_fds process_resident_memory_bytes queue_messages_ready queue_messages_unacked
    queues queues_created_total queues_declared_total queues_deleted_total
    resident_memory_limit_bytes
""".split()


def test_the_log_says_who_did_what(server: Server) -> None:
    server.crash_and_restart(variables={"PLAINSAIL_LOG_FORMAT": "json"})
    server.add_user("management", configure="^q")
    parameters = pika.URLParameters(f"amqp://{SHOP}@127.0.0.1:{server.ports['AMQP']}")
    parameters.client_properties = {"connection_name": "till\n7"}
    with pika.BlockingConnection(parameters) as connection:
        channel = connection.channel()
        channel.queue_declare("q", durable=True)
        channel.queue_delete("q")
        with closed_by_broker(channel, 403):
            channel.queue_declare("other")
    server.fill("kept")
    server.call("createtransaction", {"transaction": "t", "pull": ["kept"]})
    server.call("droptransaction", {"transaction": "t"})
    server.call("push", {"queue": "missing", "messages": ["m"]})
    assert server.api("DELETE users/guest", login=SHOP)[0] == 401
    server.ok("DELETE users/shop")
    until(lambda: "DELETE /api/users/shop" in server.log())

    lines = [json.loads(line) for line in server.log().splitlines()]
    who = {"user": "shop", "vhost": "/"}
    for text, fields in [
        ("connection is opened", who | {"client": "till\n7"}),
        ('queue "q" is created', who),
        ('queue "q" is deleted', who),
        ("configure access to queue 'other'", who),
        ("connection is closed", who | {"client": "till\n7"}),
        ('transaction "t" is deleted', {"user": "guest"}),
        ("POST /v1/push is refused", {"user": "guest", "peer": "127.0.0.1"}),
        ("DELETE /api/users/guest is refused", {"user": "shop", "peer": "127.0.0.1"}),
        ("DELETE /api/users/shop", {"user": "guest", "peer": "127.0.0.1"}),
    ]:
        assert any(text in it["message"] and it.items() >= fields.items() for it in lines), text


def test_rabbitmqs_metrics_are_true_and_need_no_login(server: Server) -> None:
    server.crash_and_restart(prometheus="127.0.0.1:0")
    before = server.metrics(listener="Prometheus")
    names = {series.split("{")[0].removeprefix("rabbitmq_") for series in before}
    assert names >= set(OVERVIEW)
    assert before["plainsail_broker_logins_failed_total"] == 0

    channel = server.channel()
    channel.queue_declare("q")
    channel.confirm_delivery()
    for key, size in [("q", 100), ("q", 101), ("nowhere", 1)]:
        channel.basic_publish("", key, b"x" * size)
    channel.basic_get("q")
    server.call("createqueue", {"queue": "s", "kind": "stream"})
    server.call("createtransaction", {"transaction": "t", "pull": ["s"]})
    server.call("push", {"queue": "s", "messages": ["", ""]})

    amqp, queue = '{protocol="amqp091"}', '{queue="q",vhost="/"}'
    expected = {
        f"rabbitmq_global_messages_received_total{amqp}": 5,
        f"rabbitmq_global_messages_confirmed_total{amqp}": 3,
        f"rabbitmq_global_messages_unroutable_dropped_total{amqp}": 1,
        f"rabbitmq_global_messages_delivered_get_manual_ack_total{amqp}": 1,
        f"rabbitmq_global_publishers{amqp}": 1,
        'rabbitmq_message_size_bytes_bucket{protocol="amqp091",le="100"}': 2,
        f"rabbitmq_message_size_bytes_sum{amqp}": 202,
        f"rabbitmq_queue_messages_ready_bytes{queue}": 101,
        f"rabbitmq_queue_messages_bytes{queue}": 201,
        "rabbitmq_connections_opened_total": 1,
        "rabbitmq_channels_opened_total": 1,
        'plainsail_transaction_lag_messages{queue="s",transaction="t",vhost="/"}': 2,
    }
    after = server.metrics("/metrics/per-object", "Prometheus")
    assert {series: after.get(series) for series in expected} == expected


def test_a_full_server_says_so_and_lets_the_operator_in(server: Server) -> None:
    server.crash_and_restart(limits={"max_connections": 2}, prometheus="127.0.0.1:0")
    leaked = [server.channel(), server.channel()]
    with pytest.raises(pika.exceptions.AMQPConnectionError, match="connection limit is reached"):
        server.channel()
    assert len(server.ok("GET connections")) == len(leaked)
    assert server.metrics()["plainsail_broker_connections"] == 2
    assert server.metrics(listener="Prometheus")["rabbitmq_alarms_file_descriptor_limit"] == 1
    assert server.request("GET", "/")[0] == 200
    assert server.api("GET health/checks/below-node-connection-limit")[0] == 503
    assert server.call("push", {"queue": "q", "messages": ["m"]})[0] == 503
    server.ok("DELETE connections/username/guest")
    until(lambda: server.logs_in(GUEST))


def test_a_start_in_kubernetes(server: Server) -> None:
    server.stop()
    (server.folder / "password").write_text("t0p-s3cret\r\n")
    file = {
        "queues": [{"vhost": "/", "name": "q", "arguments": {"x-max-length": 5}}],
        # As exported before the settings gave it another password and fewer rights.
        "users": [{"name": "shop", "password": "old", "tags": "administrator"}],
        "permissions": [{"vhost": "/", "user": "shop", "configure": ".*", "write": "", "read": ""}],
    }
    (server.folder / "definitions.json").write_text(json.dumps(file))
    reads = {"configure": "", "write": "", "read": "^q$"}
    users = [
        {"name": "guest", "password": "guest"},
        {"name": "shop", "password_file": "password", "permissions": {"/": reads}},
    ]
    links = {
        "PLAINSAIL_QUEUE_PORT": "tcp://10.0.0.1:5672",
        "PLAINSAIL_QUEUE_PORT_5672_TCP_ADDR": "10.0.0.1",
        "PLAINSAIL_QUEUE_SERVICE_HOST": "10.0.0.1",
        "PLAINSAIL_QUEUE_HEADLESS_SERVICE_PORT_AMQP": "5672",
    }
    server.start(links, users=users, definitions="definitions.json")
    assert server.api("GET whoami", login=SHOP)[0] == 401
    channel = server.channel(SHOP)
    assert channel.basic_get("q")[0] is None
    with closed_by_broker(channel, 403):
        channel.queue_delete("q")
    for path, status in [("/api/health/checks/ready-to-serve-clients", 200), ("/api/nodes", 401)]:
        client = http.client.HTTPConnection("127.0.0.1", server.ports["HTTP"], timeout=WAIT)
        client.request("GET", path)
        assert client.getresponse().status == status
        client.close()

    # A queue that a client has made otherwise does not keep the server down.
    server.ok("DELETE queues/%2F/q")
    server.fill("q", "kept")
    server.crash_and_restart(users=users, definitions="definitions.json")
    assert server.logs_in(SHOP) and not server.logs_in("shop:old")
    assert server.take("q") == ["kept"] and "stays as it is" in server.log()


def test_a_start_applies_only_the_policies_that_changed_in_the_file(server: Server) -> None:
    def capped(most: int) -> dict[str, object]:
        return {"vhost": "/", "name": "cap", "pattern": "^q$", "definition": {"max-length": most}}

    def restart_with(most: int) -> None:
        (server.folder / "definitions.json").write_text(json.dumps({"policies": [capped(most)]}))
        server.crash_and_restart(definitions="definitions.json")

    restart_with(1)
    server.ok("PUT policies/%2F/cap", capped(10))
    server.fill("q", "a", "b", "c")
    restart_with(1)
    assert server.ok("GET queues/%2F/q")["messages"] == 3
    restart_with(2)
    assert server.take("q") == ["b", "c"]


def test_a_listed_proxy_names_its_client(server: Server) -> None:
    server.add_user()
    server.crash_and_restart(proxies={"amqp": ["127.0.0.1/32"]})

    def through_proxy(login: str) -> Wire:
        wire = Wire(pika.URLParameters(f"amqp://{login}@127.0.0.1:{server.ports['AMQP']}"))
        wire.sock.sendall(b"PROXY TCP4 192.0.2.7 192.0.2.1 4321 5672\r\n")
        return wire

    with through_proxy(SHOP).open().sock:
        [seen] = server.ok("GET connections")
        assert (seen["peer_host"], seen["peer_port"]) == ("192.0.2.7", 4321)
    guest = through_proxy(GUEST)
    guest.start()
    guest.login()
    assert guest.expect(spec.Connection.Close).reply_code == 403
    guest.sock.close()


def test_a_null_hash_takes_the_password_away(server: Server) -> None:
    server.add_user()
    server.ok("PUT users/shop", {"password_hash": None, "tags": ""})
    assert not server.logs_in(SHOP)


def test_an_export_past_the_limit_on_bodies_is_imported(server: Server) -> None:
    server.crash_and_restart(limits={"max_body_bytes": 1000})
    queues = [{"vhost": "/", "name": f"queue-{number}"} for number in range(600)]
    server.ok("POST definitions", {"queues": queues})
    server.ok("POST definitions", server.ok("GET definitions"))
    assert len(server.names("queues")) == 600


def test_a_client_logs_in_by_its_certificate(server: Server) -> None:
    def logs_in(name: str) -> bool:
        context = ssl.create_default_context(cafile=server.folder / "ca.pem")
        context.load_cert_chain(server.folder / f"{name}.pem", server.folder / f"{name}.key")
        port = re.search(r"AMQP listening on \S+:(\d+) with TLS", server.log())[1]
        login = pika.credentials.ExternalCredentials()
        tls = pika.SSLOptions(context, "localhost")
        parameters = pika.ConnectionParameters("127.0.0.1", int(port), "/", login, ssl_options=tls)
        try:
            pika.BlockingConnection(parameters).close()
        except (pika.exceptions.AMQPConnectionError, OSError):
            return False
        return True

    issue_certificate(server.folder, "ca", "/CN=authority")
    for name, subject, authority in [
        ("server", "/CN=localhost", "ca"),
        ("shop", "/O=Acme/CN=shop", "ca"),
        ("whole", "/CN=nobody", "ca"),
        ("unsigned", "/CN=shop", ""),
    ]:
        issue_certificate(server.folder, name, subject, "DNS:localhost", authority)
    for user in ["shop", "CN=nobody"]:
        server.ok(f"PUT users/{user}", {"password_hash": "", "tags": ""})
        server.ok(f"PUT permissions/%2F/{user}", {"configure": "", "write": "", "read": ""})
    identity = {"certificate": "server.pem", "key": "server.key", "plain": {"http": "127.0.0.1:0"}}
    for choice, admitted in [({}, ["whole"]), ({"name": "common_name"}, ["shop"])]:
        clients = {"authorities": "ca.pem"} | choice
        server.crash_and_restart(tls=identity | {"amqp_clients": clients})
        assert list(filter(logs_in, ["shop", "whole", "unsigned"])) == admitted

    expiry = server.metrics()["plainsail_broker_certificate_expiry_timestamp_seconds"]
    assert 47 < (expiry - time.time()) / 3600 <= 48
    check = "GET health/checks/certificate-expiration/1"
    assert [server.api(f"{check}/{unit}")[0] for unit in ("days", "weeks")] == [200, 503]
