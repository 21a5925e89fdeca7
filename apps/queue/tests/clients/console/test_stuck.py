"""What the overview says is stuck, and what it leaves in peace. The simulator tests each rule."""

import re
import subprocess

from playwright.sync_api import expect

from support import Broker

from .conftest import Console


def test_the_worst_come_first_at_once_and_all_can_be_seen(console: Console, aged: Broker) -> None:
    def stuck() -> list[str]:
        return [queue["name"] for queue in console.api("GET suspects/aged?stuck=true")]

    aged.until(lambda: "in-a-round" in stuck(), "the queues to age")
    for _ in range(2):
        aged.reject("poisoned", requeue=True)
    aged.assert_depth("poisoned", 6)
    findings = console.page.locator(".findings li", has_text=" in aged ")
    console.open()
    expect(console.page.locator("figcaption")).to_have_count(5)
    # The first verdict, with no second look.
    assert findings.locator("a").all_inner_texts()[:5] == [
        "forgotten",
        "poisoned",
        "held-up",
        "in-a-round",
        "slow",
    ]
    reasons = ["5,000 messages", "come back 2 times", "consumers hold 1 message", "open round"]
    expect(findings).to_contain_text([*reasons, "Nobody is consuming"])

    console.page.get_by_role("link", name=re.compile(r"See all \d+ stuck queues")).click()
    expect(console.row(" in aged")).to_have_count(15)
    expect(console.row("leaky")).to_contain_text('there is no queue "gone"')
    aged.get("slow", auto_ack=True)
    console.refresh()
    expect(console.row(" in aged")).to_have_count(14)
    console.visit("poisoned")
    expect(console.page.locator(".findings")).to_contain_text(reasons[1])
    expect(console.figure("Redelivered")).to_contain_text("1 in all")


def test_the_command_and_the_metrics_say_the_same(
    console: Console, programs: dict[str, str]
) -> None:
    url = console.origin.replace("//", "//guest:guest@")
    command = [programs["plainsail-queue"], "stuck", "--url", url]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert re.search(r"aged +leaky +dead_letters_lost +It drops", done.stdout), done.stdout
    lines = [it for it in console.request("GET", "/metrics").splitlines() if "queue_stuck{" in it]
    assert any('"leaky"' in it and '"dead_letters_lost"' in it for it in lines), lines


def test_a_chart_bridges_no_pause(console: Console) -> None:
    console.open()
    line = console.page.locator("figure", has_text="Memory").locator("path")
    expect(line).to_be_attached()
    console.page.evaluate("{ const now = Date.now; Date.now = () => now() + 60_000; 0 }")
    console.refresh()
    expect(line).to_have_attribute("d", re.compile("M.*M"))
