"""Logging in, routing, and the administrator's pages."""

import json
from pathlib import Path
from urllib.parse import quote

import pika
import pytest
from playwright.sync_api import expect

from support import Broker

from .conftest import Console

PAGES = [
    "Queues",
    "Transactions",
    "Routing",
    "Connections",
    "Users and vhosts",
    "Definitions",
    "Coroutines",
    "Overview",
]


def test_a_login_has_only_its_users_permissions(console: Console) -> None:
    user = f"用户-{console.vhost}"
    console.log_in(password="wrong")
    console.says("give a user and a password")
    console.submit("Log in", User="guest", Password="guest")
    console.visit("Users and vhosts")
    console.page.get_by_text("New user, or a new password").click()
    console.submit("Save user", Name=user, Password="密码", Console_access="management")
    console.says("Saved the user")
    console.page.get_by_text("Let a user into a virtual host").click()
    console.submit("Set permissions", User=user, Configure="^mine")
    console.says("Set the permissions")
    console.submit("Set permissions", Configure="")
    console.agree("Cancel")
    console.press("Log out guest")

    console.submit("Log in", User=user, Password="密码")
    console.visit("Queues")
    expect(console.page.get_by_role("navigation").get_by_role("link")).to_have_count(5)
    expect(console.page.get_by_label("Virtual host").locator("option")).to_have_text(
        [console.vhost]
    )
    console.page.get_by_text("New queue").click()
    console.submit("Create queue", Name="theirs")
    console.says("configure access to queue 'theirs'")
    console.submit("Create queue", Name="mine")
    console.says("Created the queue mine.")

    console.request("DELETE", f"/api/permissions/{console.vhost}/{quote(user)}")
    console.page.goto(f"{console.origin}/?#overview/%E0%A4%A/%")
    expect(console.page.get_by_text("no permissions in any virtual host")).to_be_visible()
    console.request("DELETE", f"/api/users/{quote(user)}")
    console.refresh()
    console.says("no longer accepts your login")
    expect(console.page.get_by_label("User")).to_be_focused()


def test_routing_shows_where_a_key_would_go(console: Console, amqp: Broker) -> None:
    rest = amqp.exchange("fanout")
    events = amqp.exchange("topic", {"alternate-exchange": rest})
    europe, leftovers = amqp.bound(events, "eu.#"), amqp.bound(rest)
    console.open("routing")
    expect(console.page.locator(".picture .box")).to_have_count(4)
    for key, queue, lit in (("eu.order", europe, 2), ("us.order", leftovers, 3)):
        console.submit("Show", Exchange=events, Routing_key=key)
        expect(console.page.get_by_text("It would go to")).to_have_text(f"It would go to {queue}.")
        expect(console.page.locator(".box.lit")).to_have_count(lit)
    console.request("PUT", f"/api/exchanges/{console.vhost}/a-new-one", {})
    console.refresh()
    expect(console.page.locator("option", has_text="a-new-one")).to_be_attached()
    expect(console.page.get_by_label("Exchange", exact=True)).to_have_value(events)
    assert amqp.drain(europe) == amqp.drain(leftovers) == []


def test_a_connection_is_listed_with_its_consumer_and_closed(
    console: Console, own_address: str
) -> None:
    connection = pika.BlockingConnection(
        pika.URLParameters(f"amqp://{own_address}/{console.vhost}")
    )
    channel = connection.channel()
    channel.basic_consume(
        channel.queue_declare("jobs").method.queue, print, consumer_tag="worker-7"
    )
    console.open("connections")
    expect(console.page.get_by_text("worker-7")).to_be_visible()
    console.press("Close")
    console.agree("Close")
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="320"):
        connection.sleep(20)


def test_definitions_are_exported_and_imported(console: Console, tmp_path: Path) -> None:
    console.call("createqueue", queue="kept")
    console.open("definitions")
    with console.page.expect_download() as download:
        console.press("Download definitions.json")
    console.says("Keep the file private")
    queues = json.loads(download.value.path().read_text())["queues"]
    (kept,) = [queue for queue in queues if queue["vhost"] == console.vhost]
    file = tmp_path / "definitions.json"
    file.write_text(json.dumps({"queues": [kept | {"durable": False}, kept | {"name": "new"}]}))
    console.page.get_by_label("Definitions file").set_input_files(file)
    console.submit("Import")
    expect(console.page.get_by_role("dialog")).to_contain_text("inequivalent arg 'durable'")
    assert len(console.call("queryqueue")["queues"]) == 1
    console.agree("Import the rest")
    console.says("Imported all but")
    assert [queue["queue"] for queue in console.call("queryqueue")["queues"]] == ["kept", "new"]


def test_every_page_is_reached_by_keyboard_and_fits_a_narrow_window(console: Console) -> None:
    page = console.page
    console.call("createqueue", queue="a-long-name-" * 20)
    page.set_viewport_size({"width": 360, "height": 640})
    page.goto(f"{console.origin}/#overview/{console.vhost}")
    expect(page.get_by_label("User")).to_be_focused()
    page.keyboard.type("guest")
    page.keyboard.press("Tab")
    page.keyboard.type("guest\n")
    for scheme, colour in (("dark", "rgb(17, 22, 29)"), ("light", "rgb(245, 247, 250)")):
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("body")).to_have_css("background-color", colour)
    for title in PAGES:
        page.get_by_role("link", name=title, exact=True).press("Enter")
        expect(page).to_have_title(f"{title} – Plainsail")
        expect(page.locator("main")).to_be_focused()
        expect(
            page.locator("main :is(table, .empty, figure, input[type=file])")
            .locator("visible=true")
            .first
        ).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, title
        if title == "Coroutines":
            expect(page.get_by_role("cell", name="log writer")).to_be_visible()
