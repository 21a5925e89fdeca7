"""Queues in the console: listing, creating, browsing and removing."""

from playwright.sync_api import expect

from support import Broker

from .conftest import Console

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>\"'&amp;"


def test_a_queue_is_created_filled_purged_and_deleted(console: Console) -> None:
    console.open("queues")
    console.page.get_by_text("New queue").click()
    console.submit("Create queue", Name="订单", Arguments='{"x-max-length": "many"}')
    console.says("invalid arg 'x-max-length'")
    console.submit("Create queue", Arguments='{"x-queue-type": "stream"}')
    console.says('Arguments set x-queue-type to "stream", and the form to "classic"')
    console.submit("Create queue", Arguments="")
    console.says("Created the queue 订单.")
    console.submit("Create queue", Name="订单")
    console.says("exists already")
    console.visit("订单")
    console.page.get_by_text("Push a message").click()
    big = '{"n": 9007199254740993}'
    console.submit("Push", Body='{"id":9007199254740993,\n"名":[]}', Headers=big)
    expect(console.page.locator(".pairs")).to_contain_text("9007199254740993")
    console.page.get_by_label("Show as").select_option("JSON")
    expect(console.bodies).to_have_js_property(
        "innerText", '{\n  "id": 9007199254740993,\n  "名": []\n}'
    )
    console.page.get_by_label("Show as").select_option("Hex")
    expect(console.bodies).to_contain_text("000000 7b 22 69 64 22")
    expect(console.bodies).to_contain_text("2c 0a 22")

    console.press("Purge")
    console.agree("Cancel")
    expect(console.figure("Waiting")).to_have_text("1")
    console.press("Purge")
    console.agree("Purge")
    expect(console.figure("Waiting")).to_have_text("0")
    console.press("Delete")
    console.agree("Delete")
    expect(console.page.get_by_text("There are no queues yet.")).to_be_visible()
    assert console.call("queryqueue")["queues"] == []


def test_browsing_takes_nothing_and_marks_nothing(console: Console, amqp: Broker) -> None:
    queue = amqp.queue({"x-max-priority": 1})
    for number in range(25):
        amqp.publish(queue, b"%d" % number, priority=number % 2, delivery_mode=1 + number % 3 // 2)
    in_order = [str(number) for number in [*range(1, 25, 2), *range(0, 25, 2)]]
    console.open("queues", queue)
    for first in (0, 10, 20):
        expect(console.bodies).to_have_text(in_order[first : first + 10])
        if first < 20:
            console.press("Next")
    expect(console.page.get_by_role("button", name="Next")).to_be_focused()
    messages = [amqp.get(queue) for _ in in_order]
    assert [(it.body.decode(), it.method.redelivered) for it in messages] == [
        (body, False) for body in in_order
    ]
    amqp.publish(queue, b"late")
    amqp.assert_depth(queue, 1)
    console.refresh()
    expect(console.bodies).to_have_text(["late"])


def test_markup_in_names_and_bodies_is_shown_as_text(console: Console, amqp: Broker) -> None:
    amqp.ch.queue_declare(MARKUP, durable=True)
    amqp.ch.queue_bind(MARKUP, "amq.topic", MARKUP)
    amqp.publish(MARKUP, MARKUP.encode(), headers={MARKUP: MARKUP})
    console.call("createtransaction", transaction=MARKUP, pull=[MARKUP])
    console.open()
    for links in (
        ["Routing"],
        ["Exchanges", "amq.topic"],
        ["Transactions"],
        ["Transactions", MARKUP],
        ["Queues"],
        ["Queues", MARKUP],
    ):
        console.visit(*links)
        expect(console.page.locator("main")).to_contain_text(MARKUP)
        expect(console.page.locator("main img, main script")).to_have_count(0)
    expect(console.page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    expect(console.bodies).to_have_text(MARKUP)
    # Even a script of our own could not turn it into markup.
    attempt = "text => { try { document.body.innerHTML = text } catch { return 'refused' } }"
    assert console.page.evaluate(attempt, MARKUP) == "refused"


def test_a_refresh_moves_no_row_under_the_focus_or_the_pointer(console: Console) -> None:
    links = console.page.locator("tbody a")

    def create(queue: str) -> None:
        console.call("createqueue", queue=queue)
        console.refresh()

    create("c")
    console.open("queues")
    links.focus()
    create("b")
    expect(links).to_have_text(["b", "c"])
    expect(links.last).to_be_focused()

    links.first.hover()
    console.call("dropqueue", queue="b")
    create("a")
    expect(console.page.locator("tr.gone a")).to_have_text("b")
    expect(links).to_have_text(["b", "c"])
    console.page.mouse.move(0, 0)
    console.refresh()
    expect(links).to_have_text(["a", "c"])


def test_an_odd_name_is_legible_and_reaches_its_own_queue(console: Console, amqp: Broker) -> None:
    for name in ("..", "a/../%41#? \u202e\t ", "a"):
        amqp.ch.queue_declare(name)
    amqp.ch.queue_bind(amqp.ch.queue_declare("+ %\t").method.queue, "amq.direct", "key ")
    console.open("routing")
    expect(console.page.locator(".picture text")).to_contain_text(["key␣", "+ %\\u0009"])
    console.visit("Queues")
    # The page before has a search box too.
    expect(console.page.locator("tbody a")).to_have_count(4)
    console.page.get_by_label("Search by name").fill("+ %")
    expect(console.page.locator("tbody a")).to_have_text(["+ %\\u0009"])
    amqp.ch.queue_delete("+ %\t")
    console.page.get_by_label("Search by name").clear()
    console.visit("..")
    expect(console.page.get_by_role("alert")).to_contain_text("cannot address")
    console.visit("Queues", "a/../%41#? \\u202e\\u0009␣")
    console.press("Delete")
    console.agree("Delete")
    expect(console.page.locator("tbody a")).to_have_text(["..", "a"])


def test_a_queue_that_is_deleted_meanwhile_says_so(console: Console) -> None:
    console.call("createqueue", queue="q")
    console.call("push", queue="q", messages=["kept on the page"])
    console.open("queues", "q")
    expect(console.bodies).to_have_count(1)
    console.call("dropqueue", queue="q")
    console.refresh()
    expect(console.banner).to_contain_text('there is no queue "q"')
    for leftover in (console.bodies, console.figure("Waiting"), console.button("Purge")):
        expect(leftover).to_be_hidden()
    console.fill("q")
    console.refresh()
    expect(console.figure("Waiting")).to_be_visible()
    expect(console.bodies).to_have_count(0)


def test_ten_thousand_queues_are_searched_sorted_and_paged_and_back_keeps_that(
    console: Console,
) -> None:
    queues = [{"name": f"q{number:05}", "durable": False} for number in range(10_000)]
    console.request("POST", f"/api/definitions/{console.vhost}", {"queues": queues})
    message = {"routing_key": "q07777", "payload": "x"}
    console.request("POST", f"/api/exchanges/{console.vhost}/amq.default/publish", message)
    console.open("queues")
    names = console.page.locator("tbody a")
    expect(names.first).to_have_text("q00000")
    console.press("Next")
    expect(console.page.get_by_text("Page 2 of 200, 10,000 in all")).to_be_visible()
    expect(names.first).to_have_text("q00050")
    console.page.get_by_label("Search by name").fill("q0")
    console.press("Name")
    console.press("Next")
    console.visit("q09949")
    expect(console.figure("Waiting")).to_be_visible()
    console.page.go_back()
    expect(names.first).to_have_text("q09949")
    expect(console.page.get_by_label("Search by name")).to_have_value("q0")
    console.press("Previous")
    expect(names.first).to_have_text("q09999")
    console.press("Waiting")
    expect(names.first).to_have_text("q07777")
    console.page.get_by_label("Search by name").fill("Q0999")
    expect(names).to_have_count(10)
