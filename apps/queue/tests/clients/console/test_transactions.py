"""A whole transaction, by hand."""

import base64
import urllib.error
from functools import partial
from typing import Any

import pytest
from playwright.sync_api import Route, expect

from management.server import until

from .conftest import Console


def lose_reply(console: Console, route: Route) -> None:
    path = route.request.url.removeprefix(console.origin)
    console.request("POST", path, route.request.post_data_json)
    route.abort()


def hold(console: Console, **definition: Any) -> None:
    """Opens the page of a transaction "work", from "in" to "out", and takes it over."""
    console.fill("in")
    console.fill("out")
    console.call("createtransaction", transaction="work", pull=["in"], push=["out"], **definition)
    console.open("transactions", "work")
    console.press("Take over")
    console.agree("Take over")
    expect(console.page.get_by_text("You hold this transaction.")).to_be_visible()


def test_a_newcomer_defines_a_transaction_rolls_back_and_commits(console: Console) -> None:
    console.open("queues")
    console.page.get_by_text("New queue").click()
    for name, kind in (("invoices", "classic"), ("orders", "stream")):
        console.submit("Create queue", Name=name, Type=kind)
        console.says(f"Created the queue {name}.")
    console.visit("orders")
    console.page.get_by_text("Push a message").click()
    console.submit("Push", Body="two teapots")
    console.says("Pushed 1 message.")
    expect(console.bodies).to_have_text(["two teapots"])

    console.visit("Transactions")
    console.page.get_by_text("New transaction").click()
    console.page.get_by_label("Pull from orders").check()
    console.page.get_by_label("Push to invoices").check()
    console.submit("Define transaction", Name="billing")
    for ending, stored, lag in (("Roll back", 0, 1), ("Commit", 1, 0)):
        expect(console.figure("Lag")).to_have_text("1 on orders")
        console.submit("Pull")
        console.says("Pulled 1 message.")
        console.submit("Stage", Body="36.00")
        console.says("Staged 1 message.")
        console.page.reload()
        expect(console.bodies).to_have_text(["two teapots", "36.00"])
        expect(console.page.get_by_label("Reject")).to_have_count(0)  # A stream's cannot be.
        assert console.depths()["invoices"] == 0
        console.press(ending)
        expect(console.bodies).to_have_count(0)
        expect(console.figure("Lag")).to_have_text(f"{lag} on orders")
        assert console.depths()["invoices"] == stored


def test_taking_over_from_a_worker_asks_first(console: Console) -> None:
    console.call("createqueue", queue="jobs")
    console.call("push", queue="jobs", messages=["one", "two"])
    token = console.call("createtransaction", transaction="work", pull=["jobs"])["token"]
    token = console.call("pull", transaction="work", token=token)["token"]
    console.open("transactions", "work")
    expect(console.page.get_by_text("Somebody else has a round open.")).to_be_visible()
    console.submit("Pull")
    expect(console.page.get_by_role("dialog")).to_contain_text("with 1 pulled and 0 staged")
    console.agree("Cancel")
    token = console.call("pull", transaction="work", token=token)["token"]

    console.press("Take over")
    console.agree("Take over")
    expect(console.page.get_by_text("You hold this transaction.")).to_be_visible()
    assert console.depths() == {"jobs": 2}
    with pytest.raises(urllib.error.HTTPError, match="409"):
        console.call("commit", transaction="work", token=token)

    console.call("rollback", transaction="work")
    console.refresh()
    expect(console.page.get_by_text("as somebody has taken the transaction over")).to_be_visible()


def test_a_slow_question_does_not_follow_to_another_page(console: Console) -> None:
    console.fill("jobs")
    console.call("createtransaction", transaction="work", pull=["jobs"])
    console.open("transactions", "work")
    expect(console.button("Take over")).to_be_visible()
    held: list[Route] = []
    console.page.route("**/v1/querytransaction", lambda route: held.append(route))
    console.press("Take over")
    pressed = console.button("Take over").element_handle()
    console.visit("jobs")
    expect(console.figure("Waiting")).to_be_visible()
    for route in held:
        route.continue_()
    until(lambda: pressed.get_attribute("aria-busy") is None)
    expect(console.dialog).to_have_count(0)


def test_a_round_outlasts_dropped_messages_and_lost_replies(console: Console) -> None:
    console.call("createqueue", queue="in", kind="stream", max_messages=1)
    console.call("createqueue", queue="out")
    console.call("createtransaction", transaction="work", pull=["in"], push=["out"])
    console.call("push", queue="in", messages=["dropped", "kept"])
    console.open("transactions", "work")
    for verb in ("push", "commit"):
        console.page.route(f"**/v1/{verb}", partial(lose_reply, console), times=1)
    expect(console.figure("Pulls from")).to_have_text("in")
    console.submit("Pull")
    console.agree("Take over")
    console.agree("Skip them")
    console.says("Pulled 1 message.")
    console.submit("Stage", Body="once")
    expect(console.bodies).to_have_text(["kept", "once"])
    console.press("Commit")
    console.says("Committed the round.")
    assert console.depths()["out"] == 1


def test_a_step_waits_out_a_server_that_is_stopping_or_hangs_on_any_page(console: Console) -> None:
    page = console.page
    hold(console)
    refusal = {"error": {"code": "stopping", "message": "back soon"}}
    page.route("**/v1/commit", lambda route: route.fulfill(status=503, json=refusal))
    console.press("Commit")
    console.says("back soon")

    page.evaluate("void (window.timeout = AbortSignal.timeout.bind(AbortSignal))")
    page.evaluate("void (AbortSignal.timeout = () => timeout(200))")
    page.route("**/v1/commit", lambda _: None)
    console.refresh()
    expect(console.banner).to_contain_text("does not answer. The commit in work is repeated")
    console.visit("Queues")
    page.unroute_all()
    page.evaluate("void (AbortSignal.timeout = timeout)")
    console.refresh()
    console.says("Committed the round.")


@pytest.mark.parametrize("has_landed", [True, False])
def test_a_lost_commit_is_told_truly_after_a_takeover(console: Console, has_landed: bool) -> None:
    def let_a_worker_in(route: Route) -> None:
        if has_landed:
            console.request("POST", "/v1/commit", route.request.post_data_json)
        token = console.call("rollback", transaction="work")["token"]
        console.call("commit", transaction="work", token=token)
        route.abort()

    hold(console)
    console.submit("Stage", Body="once")
    console.says("Staged")
    console.page.route("**/v1/commit", let_a_worker_in, times=1)
    console.press("Commit")
    console.says("Committed the round. The reply was lost" if has_landed else "was not committed")
    assert console.depths()["out"] == has_landed


def test_the_holder_is_told_truly_after_a_redefinition_and_a_timeout(console: Console) -> None:
    verdict = console.page.locator(".findings")
    hold(console)
    console.page.route("**/v1/querytransaction", lambda route: route.abort())
    console.call("droptransaction", transaction="work")
    console.call("createtransaction", transaction="work", push=["out"], timeout_ms=1)
    console.page.unroute_all()
    console.refresh()
    expect(verdict).to_contain_text("deleted and defined again. You do not hold")
    console.submit("Stage")
    console.agree("Take over")
    expect(verdict).to_contain_text("idle for too long. You do not hold this transaction. Nobody")


def test_a_round_says_what_it_leaves_out_and_can_reject(console: Console) -> None:
    hold(console)
    binary = {"body_base64": base64.b64encode(b"\xff" * 9000).decode(), "headers": {"trace": 7}}
    console.call("push", queue="in", messages=["x"] * 200 + [binary])
    for count in (100, 100, 1):
        console.submit("Pull", How_many=str(count))
        console.says(f"Pulled {count} message")
    expect(console.page.get_by_text("The round has 201. Only the last 200")).to_be_visible()
    last = console.row("#201")
    expect(last).to_contain_text("Only the first 4 kB of 9 kB are shown.")
    expect(last.locator(".pairs")).to_contain_text("trace7")
    last.get_by_label("Reject").check()
    to_out = {"dead-letter-exchange": "", "dead-letter-routing-key": "out"}
    console.api("PUT policies/V/dead", {"pattern": "^in$", "definition": to_out})
    console.press("Commit")
    console.says("Committed the round. It rejected 1 message.")
    assert [it["payload_bytes"] for it in console.api("GET queues/V/out/messages")] == [9000]


def test_a_double_press_acts_once(console: Console) -> None:
    def round_now() -> list[Any]:
        (found,) = console.call("querytransaction")["transactions"]
        return [found[field] for field in ("round", "pulled", "staged")]

    hold(console)
    console.call("push", queue="in", messages=["one", "two"])
    for label, outcome, expected in (
        ("Pull", "Pulled", [2, 1, 0]),
        ("Stage", "Staged", [2, 1, 1]),
        ("Commit", "Committed", [3, 0, 0]),
    ):
        console.button(label).dblclick(delay=100)
        console.says(outcome)
        expect(console.button(label)).to_be_enabled()
        assert round_now() == expected

    console.visit("out")
    console.unfold("Push a message")
    console.button("Push").dblclick(delay=100)
    expect(console.button("Push")).to_be_enabled()
    assert console.depths() == {"in": 1, "out": 2}
    for _ in range(3):
        console.page.keyboard.down("Enter")
        expect(console.button("Push")).to_be_enabled()
    console.page.keyboard.up("Enter")
    assert console.depths() == {"in": 1, "out": 3}


def test_logging_out_announces_an_open_round_and_ends_it(console: Console) -> None:
    hold(console)
    console.call("push", queue="in", messages=["one"])
    console.submit("Pull")
    console.says("Pulled 1 message.")
    console.visit("Overview")
    console.press("Log out guest")
    expect(console.dialog).to_contain_text("You have a round open in work.")
    console.agree("Roll back and log out")
    expect(console.page.get_by_label("User")).to_be_focused()
    assert console.depths()["in"] == 1
