"""Exchanges, bindings and policies, and where a message would go."""

from playwright.sync_api import expect

from support import Broker

from .conftest import Console


def test_an_exchange_is_created_found_bound_and_deleted(console: Console, amqp: Broker) -> None:
    console.fill("q")
    console.open("exchanges")
    console.unfold("New exchange")
    console.submit("Create exchange", Name="events", Type="topic")
    console.says("Created the exchange events.")
    console.visit("Routing")
    console.page.locator(".picture .box", has_text="events").click()
    console.unfold("New binding")
    console.submit("Bind", Named="q", Routing_key="eu.#/%")
    console.visit("q")
    console.unfold("New binding")
    console.submit("Bind", From_the_exchange="events", Routing_key="us.*")
    expect(console.row("events")).to_have_count(2)
    console.press("Unbind", console.row("eu.#/%"))
    console.agree("Unbind")
    expect(console.row("events")).to_have_count(1)
    assert [amqp.offer(key, exchange="events") for key in ("us.a", "eu.#/%")] == ["ack", "return"]

    amqp.ch.queue_declare("source", arguments={"x-dead-letter-exchange": "events"})
    console.visit("events")
    expect(console.page).to_have_title("events – Plainsail")
    console.press("Delete")
    expect(console.dialog.locator("li")).to_contain_text(["1 binding", "dead letters of source"])
    console.agree("Delete")
    console.says("Deleted the exchange events.")
    assert not amqp.exists("events", "exchange")


def test_a_policy_says_what_it_would_drop_and_is_changed_and_deleted(console: Console) -> None:
    console.fill("orders", "1", "2", "3")
    console.fill("other", "1", "2", "3")
    console.open("policies")
    console.unfold("New policy")
    console.submit("Create policy", Name="cap", Pattern="^ord", Definition='{"max-length": 2}')
    expect(console.dialog).to_contain_text("applies to 1 queue with 3 messages: orders.")
    expect(console.dialog).to_contain_text("over max-length 2 is dropped")
    console.agree("Apply")
    console.press("Change")
    assert console.depths() == {"orders": 2, "other": 3}
    console.dialog.get_by_label("Pattern").fill("^o")
    console.agree("Check")
    console.agree("Apply")
    expect(console.row("cap")).not_to_contain_text("^ord")
    assert console.depths() == {"orders": 2, "other": 2}
    console.press("Delete")
    console.agree("Delete")
    console.says("Deleted the policy cap.")
    assert console.api("GET policies/V") == []


def test_a_policy_says_which_other_it_displaces_or_lets_in(console: Console) -> None:
    console.fill("orders", "1", "2", "3")
    console.fill("other")
    big = {"max-length": 100, "dead-letter-exchange": "amq.fanout"}
    console.api("PUT policies/V/big", {"pattern": "^orders", "priority": 5, "definition": big})
    console.api("PUT policies/V/small", {"pattern": "", "definition": {"max-length": 1}})
    console.open("policies")
    console.press("Delete", console.row("big"))
    expect(console.dialog).to_contain_text("small may take over 1 queue with 3 messages: orders.")
    expect(console.dialog).to_contain_text("Under small, what is over max-length 1 is dropped")
    console.agree("Cancel")
    console.press("Change", console.row("big"))
    console.dialog.get_by_label("Pattern").fill("^none")
    for definition in ("{,}", '{"max-length": 9}'):
        console.dialog.get_by_label("Definition").fill(definition)
        console.agree("Check")
    expect(console.dialog).to_contain_text("small may take over 1 queue")
    console.agree("Cancel")
    console.unfold("New policy")
    fields = {"Pattern": "(?i)^ORD", "Priority": "6", "Definition": '{"max-length": 2}'}
    console.submit("Create policy", Name="cap", **fields)
    expect(console.dialog).to_contain_text("applies to 1 queue")
    expect(console.dialog).to_contain_text("orders. They lose dead-letter-exchange.")


def test_a_route_shows_the_key_that_matched_and_never_an_old_answer(
    console: Console, amqp: Broker
) -> None:
    rest = amqp.exchange("fanout")
    events = amqp.exchange("topic", {"alternate-exchange": rest})
    europe, leftovers = amqp.bound(events, "eu.#"), amqp.bound(rest)
    amqp.ch.queue_bind(europe, events, "asia.#")
    answer = console.page.get_by_text("It would go to")
    console.open("routing")
    expect(console.page.locator(".picture .box")).to_have_count(4)
    for key, queue, lit in (("us.order", leftovers, 3), ("eu.order", europe, 2)):
        console.submit("Show", Exchange=events, Routing_key=key)
        expect(answer).to_have_text(f"It would go to {queue}.")
        expect(console.page.locator(".box.lit")).to_have_count(lit)
    expect(console.page.locator(".edge.lit text")).to_have_text("eu.#")

    amqp.ch.queue_unbind(europe, events, "eu.#")
    console.api("PUT exchanges/V/a-new-one", {})
    console.refresh()
    expect(answer).to_have_text(f"It would go to {leftovers}.")
    expect(console.page.locator("option", has_text="a-new-one")).to_be_attached()
    expect(console.page.get_by_label("Exchange", exact=True)).to_have_value(events)
    console.page.get_by_label("Routing key").fill("another")
    expect(answer).to_have_count(0)
    expect(console.page.locator(".lit")).to_have_count(0)
    assert amqp.drain(europe) == amqp.drain(leftovers) == []
