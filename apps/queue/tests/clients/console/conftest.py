"""Headless Chromium, logged in to a virtual host of its own."""

import base64
import json
import re
import shutil
import urllib.request
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pytest
from playwright.sync_api import Locator, Page, expect, sync_playwright

from support import HOUR, Broker, dead_letter_to

GUEST = {"authorization": "Basic " + base64.b64encode(b"guest:guest").decode()}

expect.set_options(timeout=20_000)


@dataclass
class Console:
    page: Page
    origin: str
    vhost: str

    def request(self, method: str, path: str, body: Any = None) -> Any:
        """As guest, without the browser."""
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.origin + path, data, GUEST, method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            text = reply.read().decode()
            return json.loads(text) if "json" in reply.headers.get("content-type", "") else text

    def call(self, name: str, **body: Any) -> Any:
        return self.request("POST", f"/v1/{name}", {"vhost": self.vhost, **body})

    def api(self, line: str, body: Any = None) -> Any:
        """`line` is like "GET queues/V", where V stands for the vhost."""
        method, path = line.split()
        return self.request(method, "/api/" + re.sub(r"\bV\b", self.vhost, path), body)

    def fill(self, queue: str, *messages: Any, **settings: Any) -> None:
        self.call("createqueue", queue=queue, **settings)
        if messages:
            self.call("push", queue=queue, messages=messages)

    def depths(self) -> dict[str, int]:
        return {it["queue"]: it["messages"] for it in self.call("queryqueue")["queues"]}

    def add_user(self, tags: list[str], **patterns: str) -> str:
        """Its password is "secret"."""
        self.api("PUT users/user-V", {"password": "secret", "tags": tags})
        nothing = dict.fromkeys(["configure", "write", "read"], "")
        self.api("PUT permissions/V/user-V", nothing | patterns)
        return f"user-{self.vhost}"

    def open(self, page: str = "overview", *item: str) -> None:
        """As guest, without the login form."""
        token = self.api("POST login")["token"]
        self.page.goto(f"{self.origin}/console/icon.svg")
        self.page.evaluate("it => sessionStorage.setItem('login', `Bearer ${it}`)", token)
        self.page.goto(f"{self.origin}/#{'/'.join([page, self.vhost, *item])}")

    def log_in(self, user: str = "guest", password: str = "guest", page: str = "overview") -> None:
        self.page.goto(f"{self.origin}/#{page}/{self.vhost}")
        self.submit("Log in", User=user, Password=password)

    def refresh(self) -> None:
        """Saves the wait for the page's own timer."""
        self.page.evaluate("dispatchEvent(new Event('refresh'))")

    def visit(self, *links: str) -> None:
        for link in links:
            self.page.get_by_role("link", name=link, exact=True).first.click()

    def button(self, label: str, within: Locator | None = None) -> Locator:
        return (within or self.page).get_by_role("button", name=label, exact=True)

    def press(self, label: str, within: Locator | None = None) -> None:
        self.button(label, within).click()

    def unfold(self, summary: str) -> None:
        self.page.get_by_text(summary, exact=True).click()

    def row(self, text: str) -> Locator:
        return self.page.locator("tbody tr, article", has_text=text)

    def agree(self, verb: str) -> None:
        self.press(verb, self.dialog)

    def submit(self, form: str, **fields: str) -> None:
        """Fills in a form, whose labels have spaces for the underscores here."""
        found = self.page.get_by_role("form", name=form, exact=True)
        for label, text in fields.items():
            control = found.get_by_label(label.replace("_", " "), exact=True)
            is_choice = control.evaluate("element => element.tagName") == "SELECT"
            (control.select_option if is_choice else control.fill)(text)
        found.get_by_role("button", name=form, exact=True).click()

    def says(self, text: str) -> None:
        expect(self.page.locator(".notice")).to_contain_text(text)

    def figure(self, term: str) -> Locator:
        return self.page.locator(f".figures dt:text-is('{term}') + dd")

    @property
    def dialog(self) -> Locator:
        return self.page.get_by_role("dialog")

    @property
    def banner(self) -> Locator:
        return self.page.locator(".trouble")

    @property
    def bodies(self) -> Locator:
        return self.page.locator("article pre")


@pytest.fixture(scope="package")
def faults() -> list[str]:
    return []


@pytest.fixture(scope="package")
def tab(faults: list[str]) -> Iterator[Page]:
    """One for all cases, as a new one is slow to start."""
    path = shutil.which("chromium")
    assert path, "chromium is not on PATH"
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=path).new_page()
        page.set_default_timeout(20_000)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", lambda dialog: faults.append(f"a script ran: {dialog.message}"))
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        page.on("request", lambda it: "//127." in it.url or faults.append(it.url))
        yield page


@pytest.fixture
def console(tab: Page, faults: list[str], own_listeners: dict[str, str]) -> Iterator[Console]:
    """No script may fail, break the security policy or reach another host."""
    console = Console(tab, f"http://{own_listeners['HTTP']}", uuid.uuid4().hex)
    console.request("PUT", f"/api/vhosts/{console.vhost}", {})
    faults.clear()
    tab.set_viewport_size({"width": 1024, "height": 720})
    yield console
    tab.unroute_all()
    if tab.url != "about:blank":
        # Unlike `evaluate`, this outlasts the reload of a page whose login has just ended.
        tab.wait_for_function("() => sessionStorage.clear() ?? true")
    tab.goto("about:blank")
    console.request("DELETE", f"/api/vhosts/{console.vhost}")
    assert faults == []


@pytest.fixture(scope="package", autouse=True)
def aged(own_listeners: dict[str, str], own_address: str) -> Iterator[Broker]:
    """A vhost with queues whose messages grow old while the other cases run."""
    admin = Console(None, f"http://{own_listeners['HTTP']}", "aged")
    admin.request("PUT", "/api/vhosts/aged", {})
    broker = Broker(f"amqp://guest:guest@{own_address}/aged?heartbeat=0")
    queues = {f"idle-{number}": (1, {}) for number in range(9)}
    queues["stream"] = 3, {"x-queue-type": "stream"}
    queues["delay"] = 3, dead_letter_to("held-up") | {"x-message-ttl": HOUR}
    queues["leaky"] = 0, dead_letter_to("gone")
    queues |= {"slow": (2, {}), "held-up": (5, {}), "in-a-round": (4, {}), "poisoned": (6, {})}
    queues["forgotten"] = 5000, {}
    for name, (count, arguments) in queues.items():
        broker.ch.queue_declare(name, durable=True, arguments=arguments)
        broker.publish(name, *[b"x"] * count)
    broker.ch.basic_qos(prefetch_count=1)
    broker.consume("held-up")
    token = admin.call("createtransaction", transaction="t", pull=["in-a-round"])["token"]
    admin.call("pull", transaction="t", token=token)
    yield broker
    broker.cleanup()
    admin.request("DELETE", "/api/vhosts/aged")


@pytest.fixture
def amqp(console: Console, own_address: str) -> Iterator[Broker]:
    broker = Broker(f"amqp://guest:guest@{own_address}/{console.vhost}")
    yield broker
    broker.cleanup()
