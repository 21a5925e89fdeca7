"""Connections, definitions, and what holds for every page."""

import json
import os
from pathlib import Path

import pika
import pytest
from playwright.sync_api import expect

from .conftest import Console

RIGHT_EDGE = """Math.max(...[...document.querySelectorAll("main button")]
                       .map(it => it.getBoundingClientRect().right))"""
PAGES = [
    "Queues",
    "Transactions",
    "Exchanges",
    "Routing",
    "Policies",
    "Connections",
    "Users and vhosts",
    "Definitions",
    "Coroutines",
    "Overview",
]


def test_a_connection_is_found_by_its_client_or_its_consumer_and_closed(
    console: Console, own_address: str
) -> None:
    def connect(name: object) -> pika.BlockingConnection:
        parameters = pika.URLParameters(f"amqp://{own_address}/{console.vhost}")
        parameters.client_properties = {"connection_name": name}
        return pika.BlockingConnection(parameters)

    with connect("mailer"), connect({"toString": 1}):
        connection = connect("billing")
        channel = connection.channel()
        channel.basic_consume(channel.queue_declare("jobs").method.queue, print, consumer_tag="w-7")
        console.open("connections")
        for text, clients in (
            ("MAIL", ["mailer"]),
            ("nobody", []),
            ("guest", ["mailer", "billing", '{"toString":1}']),
        ):
            console.page.get_by_label("Search by name, client or user").fill(text)
            cells = console.page.locator("[data-title=Client]")
            expect(cells).to_have_count(len(clients))
            assert sorted(cells.all_inner_texts()) == sorted(clients)
        console.row("w-7").locator("[data-title=Connection] a").click()
        expect(console.figure("Client")).to_have_text("billing")
        expect(console.row("w-7")).to_contain_text("jobs")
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
    picker = console.page.get_by_label("Definitions file")
    file.write_text(json.dumps({"queues": [kept | {"durable": False}]}))
    picker.set_input_files(file)
    console.submit("Import")
    console.says("Nothing was imported, as all that the file defines is listed")

    file.write_text(json.dumps({"queues": [kept | {"durable": False}, kept | {"name": "new"}]}))
    os.utime(file, (0, 0))
    console.submit("Import")
    console.says("has changed or moved since you chose it")
    picker.set_input_files(file)
    console.submit("Import")
    expect(console.page.get_by_role("dialog")).to_contain_text("inequivalent arg 'durable'")
    assert len(console.call("queryqueue")["queues"]) == 1
    console.agree("Import the rest")
    console.says("Imported all but what is listed: 1 thing.")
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
        assert page.evaluate(RIGHT_EDGE) <= 360, title
        if title == "Coroutines":
            expect(page.get_by_role("cell", name="log writer")).to_be_visible()


def test_a_notice_does_not_cover_the_focused_button(console: Console) -> None:
    console.fill("q")
    console.page.set_viewport_size({"width": 360, "height": 640})
    console.open("queues", "q")
    console.unfold("Push a message")
    expect(console.figure("Waiting")).to_be_visible()
    push = console.button("Push")
    push.evaluate("it => (it.focus(), it.scrollIntoView({block: 'end'}), scrollBy(0, 20))")
    console.page.keyboard.press("Enter")
    console.says("Pushed 1 message.")
    notice, button = console.page.locator(".notice").bounding_box(), push.bounding_box()
    assert notice["y"] + notice["height"] < button["y"] < 640
