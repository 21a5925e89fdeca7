"""A queue's messages: how they are shown, moved, sent back and destroyed."""

import json

from playwright.sync_api import expect

from support import Broker, dead_letter_to

from .conftest import Console


def test_dead_letters_go_back_past_a_plain_message_and_only_once(
    console: Console, amqp: Broker
) -> None:
    queue, dead = amqp.dead_lettering()
    amqp.publish(dead, b"plain")
    amqp.publish(queue, b"first", b"second", b"third", delivery_mode=2)
    for _ in range(3):
        amqp.reject(queue)
    console.open("queues", dead)
    expect(console.page.get_by_text(f"rejected in {queue}")).to_have_count(3)
    console.press("Send back", console.row("second"))
    console.says(f"Sent the message back to {queue}.")
    console.press("Send dead letters back")
    console.agree("Send back")
    console.says("Sent 2 messages back. Passed over 1 message")
    expect(console.bodies).to_have_text(["plain"])
    console.visit("Queues", queue)
    expect(console.bodies).to_have_text(["second", "first", "third"])
    expect(console.page.get_by_role("button", name="Send")).to_have_count(0)


def test_messages_are_moved_and_one_is_deleted(console: Console) -> None:
    console.fill("from", "one", "two", "three", "four", "five")
    console.fill("to")
    console.open("queues", "from")
    console.press("Delete it", console.row("two"))
    console.agree("Delete it")
    console.press("Move it", console.row("four"))
    console.dialog.get_by_label("To the queue").fill("to")
    console.page.keyboard.press("Enter")
    console.says("Moved 1 message to to.")
    console.unfold("Move messages")
    console.submit("Move", To_the_queue="to", How_many="2")
    console.agree("Move")
    expect(console.bodies).to_have_text(["five"])
    console.visit("Queues", "to")
    expect(console.bodies).to_have_text(["four", "one", "three"])


def test_a_cut_body_is_not_called_invalid_and_a_drained_one_goes(
    console: Console, amqp: Broker
) -> None:
    console.fill("q", json.dumps({"t": "名" * 9000}, ensure_ascii=False))
    console.open("queues", "q")
    for form, start in (("Text", '{"t": "名'), ("JSON", '{ "t": "名')):
        console.page.get_by_label("Show as").select_option(form)
        expect(console.bodies).to_contain_text(start)
        expect(console.page.locator("article .hint")).to_have_text(
            ["Only the first 16 kB of 27 kB are shown."]
        )
    console.press("Hold still")
    expect(console.page.get_by_text("These are the messages as of")).to_be_visible()
    amqp.drain("q")
    console.refresh()
    expect(console.figure("Waiting")).to_have_text("0")
    expect(console.bodies).to_have_count(1)
    console.press("Go on")
    expect(console.page.get_by_text("No messages are waiting.")).to_be_visible()


def test_delete_says_what_goes_and_asks_again_if_more_has_come(
    console: Console, amqp: Broker
) -> None:
    source, queue = amqp.dead_lettering()
    amqp.ch.queue_bind(queue, "amq.topic", "#")
    amqp.ch.basic_qos(prefetch_count=1)
    amqp.consume(queue)
    console.open("queues")
    console.visit(queue)
    console.press("Delete")
    expect(console.dialog.locator("p, li")).to_contain_text(
        ["its 0 messages", "1 consumer", "1 binding", f"dead letters of {source}"]
    )
    console.call("push", queue=queue, messages=["x"] * 500)
    console.agree("Delete")
    expect(console.dialog).to_contain_text("its 500 messages")

    console.page.go_back()
    expect(console.dialog).to_have_count(0)
    assert console.depths()[queue] == 499

    console.visit(queue)
    console.press("Purge")
    for _ in range(2):
        expect(console.dialog).to_be_visible()
        console.call("push", queue=queue, messages=["x"])
        if (anyway := console.dialog.get_by_label("Go ahead even if more arrives")).count():
            anyway.check()
        console.agree("Purge")
    console.says("Purged the queue.")
    assert console.depths()[queue] == 0


def test_delete_says_that_a_waitlist_is_kept(console: Console, amqp: Broker) -> None:
    console.fill("full", "inside", max_messages=1)
    source = amqp.queue(dead_letter_to("full"))
    amqp.publish(source, b"outside", delivery_mode=2)
    amqp.reject(source)
    amqp.until(lambda: console.api("GET queues/V/full")["messages_waitlisted"], "the dead letter")
    console.open("queues", "full")
    console.press("Delete")
    expect(console.dialog).to_contain_text("and its 1 message?")
    expect(console.dialog).to_contain_text("of 1 message, becomes the queue full.waitlist.")
    console.agree("Delete")
    console.visit("full.waitlist")
    expect(console.bodies).to_have_text(["outside"])


def test_a_move_takes_what_it_named_and_warns_of_expiry(console: Console, amqp: Broker) -> None:
    brief = amqp.queue({"x-message-ttl": 60_000})
    console.fill("q", "one", "two")
    console.api("PUT operator-policies/V/op", {"pattern": "^q$", "definition": {"max-length": 9}})
    amqp.publish("q", b"odd", headers={"x-death": [{"queue": "a", "reason": {"toString": 1}}]})
    amqp.assert_depth("q", 3)
    console.open("queues", "q")
    expect(console.page.get_by_text("operator policy: op")).to_be_visible()
    console.press("Hold still")
    console.press("Delete it", console.row("odd"))
    console.agree("Delete it")
    expect(console.bodies).to_have_text(["one", "two"])
    console.unfold("Move messages")
    console.submit("Move", To_the_queue=brief)
    expect(console.dialog.locator("p")).to_contain_text(["2 messages", "for 1 min are dropped"])
    console.call("push", queue="q", messages=["late"])
    console.agree("Move")
    console.says("Moved 2 messages")
