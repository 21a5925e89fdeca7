"""Import and export. RabbitMQ 4.2 wrote the two files beside this one, from the same broker."""

import json
from pathlib import Path

from .server import Server

OVER_HTTP = Path(__file__).with_name("rabbitmq-http.json")
BY_RABBITMQCTL = Path(__file__).with_name("rabbitmqctl.json")


def assert_lists(problems: list[str], causes: list[str]) -> None:
    assert len(problems) == len(causes), problems
    assert all(any(cause in problem for problem in problems) for cause in causes), problems


def test_a_real_export_imports_with_its_passwords(server: Server) -> None:
    before = server.ok("GET definitions")
    assert "all of it" in server.command("import", OVER_HTTP, "--dry-run")
    assert server.ok("GET definitions") == before
    server.command("import", OVER_HTTP)
    server.crash_and_restart()

    assert server.logs_in("shop:teapot", "shop") and server.logs_in("watcher:pässword", "shop")
    assert not server.logs_in("shop:kettle", "shop") and not server.logs_in("shop:teapot")
    form = {"routing_key": "eu.1", "payload": "m", "properties": {"headers": {"kind": "order"}}}
    server.ok("POST exchanges/shop/sales/publish", form, "shop:teapot")
    queues = [(row["type"], row["policy"], row["messages"]) for row in server.ok("GET queues/shop")]
    assert queues == [("stream", None, 1), ("quorum", "cap", 1)]

    ours, theirs = json.loads(server.command("export")), json.loads(OVER_HTTP.read_text())
    for vhost in ours["vhosts"]:
        assert not vhost["metadata"].pop("protected_from_deletion")
    theirs["global_parameters"].pop()
    for kind in [key for key, value in theirs.items() if isinstance(value, list)]:
        assert len(ours[kind]) == len(theirs[kind])
        for entry in theirs[kind]:
            assert any(all(own.get(key, v) == v for key, v in entry.items()) for own in ours[kind])


def test_the_file_of_rabbitmqctl_imports_too(server: Server) -> None:
    *problems, _ = server.command("import", BY_RABBITMQCTL, "--skip-unsupported").splitlines()
    # It leaves out internal exchanges, and not their bindings.
    assert_lists(problems, ['to "sorter"', 'from "sorter"'])
    assert server.logs_in("shop:teapot", "shop")
    assert server.names("queues") == ["letters", "events", "orders"]


def test_our_export_rebuilds_the_server(server: Server) -> None:
    server.command("import", OVER_HTTP)
    server.fill("classic-among-quorum-queues", vhost="shop")
    server.channel().queue_declare("passing", exclusive=True)
    (server.folder / "all.json").write_text(exported := server.command("export"))
    server.command("import", "all.json")
    server.crash_and_restart(data="empty", memory_bytes=1 << 14)
    server.command("import", "all.json")
    assert server.command("export") == exported and "passing" not in exported
    assert server.ok("GET queues/shop/classic-among-quorum-queues")["type"] == "classic"


def test_an_import_may_be_larger_than_a_segment_and_the_memory(server: Server) -> None:
    server.crash_and_restart(data="small", segment_bytes=1 << 14, memory_bytes=1 << 14)
    names = [f"q{number:04}" for number in range(2000)]
    server.ok("POST definitions/%2F", {"queues": [{"name": name} for name in names]})
    server.crash_and_restart(data="small")
    assert server.names("queues?columns=name") == names


def test_a_file_may_be_larger_than_other_requests(server: Server) -> None:
    padding = {"_comment": "x" * (5 << 20)}
    server.ok("POST definitions/%2F", {"queues": [{"name": "q"}]} | padding)
    assert server.names("queues") == ["q"]
    too_long = {"Content-Length": str(5 << 20)}
    assert server.request("PUT", "/api/queues/%2F/q", **too_long)[0] == 413
    assert server.request("POST", "/api/definitions", login="no:body", **too_long)[0] == 401


def test_a_file_goes_into_one_vhost(server: Server) -> None:
    file = {"queues": [{"name": "q"}], "users": [{"name": "stray", "password": "x"}]}
    (server.folder / "one.json").write_text("\ufeff" + json.dumps(file))
    assert "names no vhost" in server.command("import", "one.json", code=1)
    server.command("import", "one.json", "--vhost", "/")
    assert server.ok("GET queues/%2F/q")["durable"] and server.names("users") == ["guest"]


def test_every_conflict_is_reported_and_nothing_changes(server: Server) -> None:
    server.fill("q", "kept")
    server.channel().queue_declare("private", exclusive=True)
    here, link = {"vhost": "/"}, {"source": "amq.match", "destination_type": "queue"}
    file = {
        "users": [{"name": "new", "password": "x"}, {"name": "odd", "password_hash": "AAAA"}],
        "permissions": [here | {"user": "odd", "configure": "", "write": "", "read": ""}],
        "exchanges": [here | {"name": "x", "type": "x-random"}],
        "queues": [
            here | {"name": "fine"},
            here | {"name": "fine", "durable": False},
            here | {"name": "q", "arguments": {"x-max-length": 1}},
            here | {"name": "private"},
            {"name": "q", "vhost": "nowhere"},
        ],
        "bindings": [
            here | link | {"destination": "absent"},
            here | link | {"destination": "fine", "arguments": {"x-match": "some"}},
        ],
    }
    before = server.ok("GET definitions")
    status, reply = server.api("POST definitions", file)
    causes = ["password_hash", "no such user", "x-random", "'durable'", "'x-max-length'"]
    assert_lists(reply["problems"], [*causes, "locked", "no such vhost", "absent", "x-match"])
    assert status == 400 and server.ok("GET definitions") == before
    assert (
        server.ok("POST definitions?skip_unsupported=true", file)["problems"] == reply["problems"]
    )
    assert server.names("queues") == ["fine", "private", "q"] and server.take("q") == ["kept"]
