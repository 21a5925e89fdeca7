"""A server that does not answer, restarts, or fills its disk."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest
from playwright.sync_api import expect

from management.server import Server

from .conftest import Console

UNSHARE = ["unshare", "--map-root-user", "--mount"]


@pytest.fixture
def server(programs: dict[str, str], tmp_path: Path) -> Iterator[Server]:
    server = Server(programs["plainsail-queue"], tmp_path)
    yield server
    server.kill()


def console_of(server: Server, console: Console) -> Console:
    own = Console(console.page, f"http://127.0.0.1:{server.ports['HTTP']}", "v")
    own.api("PUT vhosts/V", {})
    return own


def test_every_page_shows_an_outage_and_recovers(console: Console) -> None:
    page = console.page
    console.fill("q")
    page.set_viewport_size({"width": 360, "height": 500})
    console.open()
    expect(page.locator(".verdict")).to_be_visible()
    page.route(lambda url: "/api/" in url or "/v1/" in url, lambda route: route.abort())
    console.refresh()
    expect(page.locator(".verdict")).to_be_hidden()
    for title in ("Overview", "Definitions", "Coroutines", "Users and vhosts", "Queues"):
        console.visit(title)
        expect(page).to_have_title(f"{title} – Plainsail")
        page.evaluate("scrollTo(0, 9999)")
        expect(console.banner).to_have_text("The server does not answer.")
        expect(console.banner).to_be_in_viewport()
    console.unfold("New queue")
    console.submit("Create queue", Name="lost")
    console.says("does not answer")
    console.visit("Transactions")
    expect(page.locator(".notice")).to_be_empty()
    page.reload()
    expect(console.banner).to_be_visible()

    page.unroute_all()
    console.refresh()
    console.unfold("New transaction")
    expect(page.get_by_label("Pull from q")).to_be_visible()
    expect(console.banner).to_be_hidden()


def test_a_restart_leads_to_the_login_and_back_to_the_open_round(
    console: Console, server: Server
) -> None:
    server.start()
    console = console_of(server, console)
    console.fill("out")
    console.call("createtransaction", transaction="work", push=["out"])
    console.open("transactions", "work")
    console.submit("Stage", Body="kept")
    console.agree("Take over")
    expect(console.bodies).to_have_text(["kept"])
    server.kill()
    console.press("Commit")
    console.says("The commit in work is repeated")
    server.start(http=console.origin.removeprefix("http://"))
    console.refresh()
    console.says("Log in again to go on with your open round.")
    console.submit("Log in", User="guest", Password="guest")
    console.says("Committed the round.")
    assert console.depths() == {"out": 1}


def test_a_full_disk_shows_on_every_page_until_there_is_room(
    console: Console, server: Server
) -> None:
    if subprocess.run([*UNSHARE, "true"]).returncode != 0:
        pytest.skip("a small disk takes a mount namespace, which this system does not allow")
    script = server.folder / "on-a-small-disk"
    inside = 'mkdir data && mount -t tmpfs -o size=2m none data && exec "$0" "$@"'
    script.write_text(
        f"#!/bin/sh\nexec {' '.join(UNSHARE)} sh -c '{inside}' {server.program} \"$@\""
    )
    script.chmod(0o700)
    server.program = str(script)
    server.start()
    console = console_of(server, console)
    console.fill("q")
    push = {"vhost": "v", "queue": "q", "messages": ["x" * 7000]}
    assert any(server.call("push", push)[0] == 507 for _ in range(400))

    console.open()
    expect(console.page.locator(".alarm")).to_contain_text("The disk is full.")
    expect(console.page.locator(".calm")).to_have_count(0)
    console.visit("Queues", "q")
    expect(console.banner).to_contain_text("the disk is full")
    console.press("Purge")
    console.agree("Purge")
    console.says("Purged the queue.")
    expect(console.banner).to_be_hidden()


def test_a_memory_alarm_is_not_blamed_on_the_disk(console: Console) -> None:
    overview = console.api("GET overview") | {"mem_alarm": True, "blocked_connections": 2}
    console.page.route("**/api/overview?*", lambda route: route.fulfill(json=overview))
    console.open()
    expect(console.page.locator(".alarm")).to_contain_text("have filled their memory")
