"""Users and vhosts: from the commands and the settings, over restarts, and after a salvage."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pika
import pytest

from support import HOUR, Inbox

from .server import GUEST, SHOP, Server, closed_by_broker, until

BOSS = "boss:b0ss-s3cret"


def listing(*logins: str) -> list[dict[str, str]]:
    return [dict(zip(["name", "password"], login.split(":"), strict=True)) for login in logins]


def test_the_commands_manage_users_and_vhosts(server: Server) -> None:
    run, vhost = server.command, "é/100% shop"
    run("vhost", "add", vhost, "--default-queue-type", "quorum")
    run("user", "add", "shop", "--tags", "management", stdin="t0p-s3cret\r\n")
    assert "exists already" in run("user", "add", "shop", stdin="another", code=1)
    assert "empty" in run("user", "add", "blank", code=1)
    assert "not a regular expression" in run("user", "grant", "shop", "--read", "(", code=1)
    assert not server.logs_in(SHOP, vhost)
    run("user", "grant", "shop", vhost, "--read", "^q$")
    assert "administrator" in run("user", "list", login=SHOP, code=1)
    server.crash_and_restart()

    server.channel(SHOP, vhost).queue_declare("q", durable=True)
    assert server.ok("GET queues")[0]["type"] == "quorum"
    assert re.search(rf"shop +{vhost} +\.\* +\.\* +\^q\$", run("user", "permissions"))
    run("user", "password", "shop", stdin="new-s3cret\n")
    assert not server.logs_in(SHOP, vhost) and server.ok("GET whoami", login="shop:new-s3cret")
    run("user", "tags", "shop", "monitoring,policymaker")
    listed = [json.loads(line) for line in run("user", "list", "--json").splitlines()]
    assert listed[1] == {"name": "shop", "tags": ["monitoring", "policymaker"]}
    assert server.logs_in("shop:new-s3cret", vhost)
    run("user", "revoke", "shop", vhost)
    assert not server.logs_in("shop:new-s3cret", vhost)

    server.fill("full", "m", vhost=vhost)
    assert "--force" in run("vhost", "delete", vhost, code=1)
    run("vhost", "delete", vhost, "--force")
    run("user", "delete", "shop")
    server.crash_and_restart()
    assert (server.names("users"), server.names("vhosts")) == (["guest"], ["/"])


def test_no_secret_is_repeated_or_stored(server: Server) -> None:
    server.add_user()
    assert not server.logs_in("shop:wrong-s3cret")
    for body in [{"password": ["s3cret"]}, {"password_hash": "s3cret"}]:
        status, reply = server.api("PUT users/shop", body)
        assert status == 400 and "s3cret" not in str(reply)
    server.command("queues", login="shop:wrong-s3cret", code=1)
    assert "%2F" in server.command("queues", login="127.0.0.1:1/s3cret", code=1)
    assert server.ok("GET users/shop")["password_hash"] not in server.log()
    assert all(b"s3cret" not in file.read_bytes() for file in (server.folder / "data").iterdir())


def test_a_user_without_a_password_cannot_log_in(server: Server) -> None:
    for body in [{}, {"password": ""}, {"password_hash": ""}]:
        server.ok("PUT users/shop", body | {"tags": "administrator"})
        assert server.api("GET whoami", login="shop:")[0] == 401


def test_only_changes_in_the_settings_are_applied(server: Server) -> None:
    server.add_user()
    settings = {"users": listing(BOSS), "vhosts": ["/", "a"]}
    server.crash_and_restart(**settings)
    assert not server.logs_in(GUEST) and server.logs_in(SHOP) and not server.logs_in(SHOP, "a")
    assert server.logs_in(BOSS, "a")

    server.ok("DELETE permissions/a/boss", login=BOSS)
    server.ok("PUT users/boss", {"password": "api"}, BOSS)
    for same in [settings, {}]:
        server.crash_and_restart(**same)
        assert server.logs_in("boss:api") and not server.logs_in("boss:api", "a")
        assert not server.logs_in(BOSS) and not server.logs_in(GUEST)

    server.crash_and_restart(users=listing("boss:file"), vhosts=["b"])
    assert server.names("vhosts", "boss:file") == ["/", "a", "b"]
    assert server.logs_in("boss:file", "b") and not server.logs_in("boss:file", "a")

    # A new password brings back a user that was deleted.
    server.ok("PUT users/shop", {"tags": "administrator"}, "boss:file")
    server.ok("DELETE users/boss", login="boss:file")
    server.crash_and_restart(users=listing("boss:again"))
    assert server.names("users", "boss:again") == ["boss", "shop"]
    assert server.logs_in("boss:again", "b")


def test_deleting_a_busy_vhost_leaves_nothing(server: Server) -> None:
    server.fill("q", "bystander")
    server.ok("PUT vhosts/v")
    server.ok("PUT policies/v/p", {"pattern": "", "definition": {"max-length": 9}})
    server.fill("q", "a", "b", "c", vhost="v")
    server.fill("empty", vhost="v")
    later = {"body": "later", "delay_ms": HOUR}
    assert server.call("push", {"vhost": "v", "queue": "q", "messages": [later]})[0] == 200

    def pull(queue: str) -> int:
        named = {"vhost": "v", "transaction": queue}
        token = server.call("createtransaction", named | {"pull": [queue]})[1]["token"]
        return server.call("pull", named | {"token": token, "wait_ms": 10_000})[0]

    assert pull("q") == 200
    channel = server.channel(vhost="v")
    channel.exchange_declare(
        "x", "x-delayed-message", durable=True, arguments={"x-delayed-type": "fanout"}
    )
    channel.exchange_declare("brief", "fanout", auto_delete=True)
    channel.exchange_bind("x", "brief")
    channel.queue_bind(channel.queue_declare("", exclusive=True).method.queue, "x")
    channel.basic_publish("x", "", b"", pika.BasicProperties(headers={"x-delay": HOUR}))
    Inbox(channel, "amq.rabbitmq.reply-to", auto_ack=True)
    held = Inbox(channel, "q").wait(2)
    channel.tx_select()
    channel.basic_ack(held[0].method.delivery_tag)
    channel.basic_publish("", "q", b"staged")
    channel.basic_qos()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(pull, "empty")
        until(lambda: len(server.call("querytransaction", {"vhost": "v"})[1]["transactions"]) == 2)
        with closed_by_broker(channel, 320):
            server.ok("DELETE vhosts/v")
        assert waiting.result() == 404

    server.ok("PUT vhosts/v")
    for _ in range(2):
        left = server.ok("GET definitions/v")
        assert not any(left[kind] for kind in ["queues", "exchanges", "bindings", "policies"])
        assert server.call("querytransaction", {"vhost": "v"})[1]["transactions"] == []
        server.stop()
        assert "holds 1 messages" in server.command("check", "--data=data")
        server.start()


def test_a_backup_has_the_users_and_policies(server: Server) -> None:
    server.add_user(read="^q")
    server.ok("PUT policies/%2F/p", {"pattern": "q", "definition": {"max-length": 9}})
    before = server.ok("GET definitions")
    server.command("backup", "--data=data", "--to=copy")
    server.crash_and_restart(data="copy")
    assert server.ok("GET definitions") == before and server.logs_in(SHOP)


def salvage_without(server: Server, *texts: bytes, **settings: object) -> str:
    """Damages the writes that hold `texts`, and serves what a salvage makes of the rest."""
    server.fill("last", "write")
    server.kill()
    for file in (server.folder / "data").iterdir():
        contents = file.read_bytes()
        for text in texts:
            contents = contents.replace(text, text.upper())
        file.write_bytes(contents)
    said = server.command("salvage", "--data=data", "--to=new")
    assert "password_hash" not in said
    server.start(data="new", **settings)
    return said


def test_a_lost_queues_messages_stay_reachable_and_private(server: Server) -> None:
    server.ok("PUT vhosts/v")
    server.fill("orders", "now", vhost="v")
    server.fill("timers", vhost="v")
    later = {"body": "later", "delay_ms": HOUR}
    server.call("push", {"vhost": "v", "queue": "timers", "messages": [later]})
    salvage_without(server, b'"name":"orders"', b'"name":"timers"')
    found = {row["vhost"]: row for row in server.ok("GET queues?name=salvaged")}
    assert found["v"]["messages_delayed"] == 1
    assert not server.logs_in(GUEST, "salvaged")
    server.command("user", "grant", "guest", "salvaged")
    assert server.take(found["salvaged"]["name"], "salvaged") == ["now"]


def test_a_lost_users_permissions_go_to_no_namesake(server: Server) -> None:
    server.add_user(read=".*")
    assert "its user is lost" in salvage_without(server, b'"name":"shop"')
    server.ok("PUT users/shop", {"password": "another"})
    assert not server.logs_in("shop:another")


@pytest.mark.parametrize("has_others", [False, True])
def test_the_settings_bring_back_a_lost_administrator(server: Server, has_others: bool) -> None:
    server.fill("first", "write")
    # The record of the settings is written again, so that it outlasts the user's.
    server.crash_and_restart(users=listing(GUEST), vhosts=["/", "more"])
    if has_others:
        server.add_user()
    said = salvage_without(server, b'"name":"guest"', users=listing(GUEST))
    assert ("only the settings have" if has_others else "all users are lost") in said
    assert server.take("last") == ["write"]
