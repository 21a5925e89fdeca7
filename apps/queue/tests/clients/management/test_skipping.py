"""What an import ignores, and what `--skip-unsupported` may and may not leave out."""

import json

import pytest

from support import Table

from .server import SHOP, Server, closed_by_broker, until
from .test_accounts import salvage_without

HERE = {"vhost": "/"}
EVERYTHING = dict.fromkeys(["configure", "write", "read"], ".*")
SHOP_USER = {"name": "shop", "password": "t0p-s3cret"}
SKIPPING = "POST definitions?skip_unsupported=true"


def with_policy(keys: Table, pattern: str = "^work$") -> Table:
    """The queue `work`, whose policy sends dead letters to the queue `dead`."""
    definition = {"dead-letter-exchange": "amq.fanout"} | keys
    return {
        "queues": [HERE | {"name": "work"}, HERE | {"name": "dead"}],
        "bindings": [
            HERE | {"source": "amq.fanout", "destination": "dead", "destination_type": "queue"}
        ],
        "policies": [HERE | {"name": "p", "pattern": pattern, "definition": definition}],
    }


def assert_dead_letters_arrive(server: Server) -> None:
    assert server.call("push", {"queue": "work", "messages": ["rejected"]})[0] == 200
    server.ok("POST queues/%2F/work/get", {"count": 1, "ackmode": "reject_requeue_false"})
    assert until(lambda: server.take("dead")) == ["rejected"]


@pytest.mark.parametrize("keys", [{"ha-mode": "exactly", "ha-params": 2}, {"target-group-size": 3}])
def test_keys_that_place_replicas_are_ignored_with_a_notice(server: Server, keys: Table) -> None:
    (server.folder / "file.json").write_text(json.dumps(with_policy(keys)))
    assert f"ignored {', '.join(keys)}" in server.command("import", "file.json")
    server.crash_and_restart()
    assert_dead_letters_arrive(server)


@pytest.mark.parametrize(
    ("key", "passed_over"), [("ha-mode", "quorum"), ("target-group-size", "classic")]
)
def test_replica_keys_still_keep_a_policy_off_other_types(
    server: Server, key: str, passed_over: str
) -> None:
    file = with_policy({})
    file["queues"][0]["type"] = passed_over
    deleting = {key: 3, "max-length": 0, "dead-letter-exchange": "amq.direct"}
    top = HERE | {"name": "top", "pattern": "^work|^spare", "priority": 5, "definition": deleting}
    file["policies"].append(top)
    file["queues"].append(HERE | {"name": "spare", "type": passed_over})
    server.ok("POST definitions", file)
    assert_dead_letters_arrive(server)
    assert server.call("push", {"queue": "spare", "messages": ["kept"]})[0] == 200
    assert server.take("spare") == ["kept"]


DIRECT = {"dead-letter-exchange": "", "dead-letter-routing-key": "dead"}
UNUSABLE = HERE | {"name": "dead", "arguments": {"x-message-deduplication": True}}
FROM_FANOUT = HERE | {"source": "amq.fanout", "destination_type": "exchange"}
TO_DEAD = HERE | {"source": "amq.topic", "destination": "dead", "destination_type": "queue"}


@pytest.mark.parametrize("keys", [{"federation-upstream-set": "all"}, {"max-length": "many"}])
def test_skipping_a_key_keeps_the_rest_of_its_policy(server: Server, keys: Table) -> None:
    assert server.api("POST definitions", with_policy(keys))[0] == 400
    (problem,) = server.ok(SKIPPING, with_policy(keys))["problems"]
    assert all(key in problem for key in keys)
    assert_dead_letters_arrive(server)


def test_a_policy_with_no_keys_left_still_outranks_others(server: Server) -> None:
    cap = HERE | {"name": "cap", "pattern": "", "definition": {"max-length": 1}}
    top = HERE | {"name": "top", "pattern": "q", "definition": {"federation-upstream": "u"}}
    server.ok(SKIPPING, {"policies": [cap, top | {"priority": 1}]})
    server.fill("q", "a", "b")
    assert server.take("q") == ["a", "b"]


@pytest.mark.parametrize(
    "file",
    [
        with_policy({"max-length": 9, "overflow": "refuse"}),
        with_policy({}, pattern="("),
        with_policy({}) | {"queues": [HERE | {"name": "work"}]},
        with_policy(DIRECT) | {"queues": [UNUSABLE], "bindings": []},
        with_policy(DIRECT) | {"queues": [UNUSABLE | {"durable": 7}], "bindings": []},
        with_policy({}) | {"bindings": [FROM_FANOUT | {"destination_type": "?"}]},
        with_policy({})
        | {"queues": [UNUSABLE], "bindings": [FROM_FANOUT | {"destination": "amq.topic"}, TO_DEAD]},
        with_policy({}) | {"topic_permissions": [HERE | {"user": "guest", "write": "^a"}]},
        {
            "topic_permissions": [
                HERE | {"user": "guest", "exchange": "x", "write": "(", "read": ""}
            ]
        },
        {"parameters": [HERE | {"component": "vhost-limits", "value": {"max-connections": "0"}}]},
    ],
)
def test_what_protects_messages_or_rights_cannot_be_skipped(server: Server, file: Table) -> None:
    before = server.ok("GET definitions")
    (server.folder / "file.json").write_text(json.dumps(file))
    said = server.command("import", "file.json", "--skip-unsupported", code=1)
    assert "cannot be skipped: " in said and server.ok("GET definitions") == before


@pytest.mark.parametrize(
    "cause",
    [
        {"users": [SHOP_USER | {"limits": {"max-connections": "none"}}]},
        {"users": [{"name": "shop", "password_hash": "AAAA"}]},
    ],
)
def test_skipping_lets_in_nobody_whom_the_file_keeps_out(server: Server, cause: Table) -> None:
    server.ok("PUT users/shop", SHOP_USER)
    file = {"permissions": [HERE | {"user": "shop"} | EVERYTHING]} | cause
    assert server.ok(SKIPPING, file)["problems"] and not server.logs_in(SHOP)


def test_a_vhost_keeps_its_protection_from_deletion(server: Server) -> None:
    vhost = {"name": "v", "metadata": {"protected_from_deletion": True}}
    server.ok("POST definitions", {"vhosts": [vhost]})
    export = server.ok("GET definitions")
    server.crash_and_restart(data="other")
    server.ok("POST definitions", export)
    server.ok("POST definitions", {"vhosts": [{"name": "v"}]})
    server.ok("PUT vhosts/v", {"description": "changed"})
    server.crash_and_restart(data="other")
    assert server.api("DELETE vhosts/v")[0] == 412
    server.command("vhost", "unprotect", "v")
    server.command("vhost", "protect", "v")
    assert "protected" in server.command("vhost", "delete", "v", "--force", code=1)
    server.command("vhost", "unprotect", "v")
    server.ok("DELETE vhosts/v")


def test_entries_that_change_nothing_for_clients_stop_no_import(server: Server) -> None:
    link = {"source": "", "destination": "q", "destination_type": "queue", "routing_key": "q"}
    file = {
        "_comment": ["written by hand", "on two lines"],
        "users": [SHOP_USER | {"limits": {"max-connections": -1}}],
        "topic_permissions": [HERE | EVERYTHING | {"user": "shop", "exchange": "amq.topic"}],
        "parameters": [HERE | {"component": "vhost-limits", "name": "limits", "value": {}}],
        "global_parameters": [{"name": "imported_definition_hash", "value": "00"}],
        "exchanges": [HERE | {"name": "", "type": "direct"}],
        "queues": [HERE | {"name": "q", "type": "", "arguments": []}],
        "bindings": [HERE | link],
    }
    assert server.api("POST definitions", file)[0] == 204 and server.names("queues") == ["q"]


def test_an_import_that_closes_a_channel_is_still_one_write(server: Server) -> None:
    server.add_user(read=".*")
    server.fill("q")
    channel = server.channel(SHOP)
    channel.basic_consume("q", print)
    file = {
        "vhosts": [{"name": "first", "description": "fills a batch " * 1000}],
        "permissions": [HERE | {"user": "shop"} | dict.fromkeys(EVERYTHING, "")],
        "queues": [HERE | {"name": "final"}],
    }
    with closed_by_broker(channel, 403):
        server.ok("POST definitions", file)
    salvage_without(server, b'"name":"final"')
    assert server.names("vhosts") == ["/"]
    assert server.ok("GET permissions/%2F/shop")["read"] == ".*"
