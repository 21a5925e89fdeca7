"""Logging in and out, users, and what a limited one is offered."""

import re
from urllib.parse import quote

from playwright.sync_api import expect

from .conftest import Console


def status(console: Console, authorization: str, method: str = "GET", **headers: str) -> int:
    headers["authorization"] = authorization
    url = f"{console.origin}/api/login"
    return console.page.request.fetch(url, method=method, headers=headers).status


def stored_login(console: Console) -> str:
    expect(console.page.get_by_role("navigation")).to_contain_text("Queues")
    return console.page.evaluate("sessionStorage.login")


def test_a_token_stands_for_the_password_until_logout_or_expiry(console: Console) -> None:
    console.log_in(password="wrong")
    console.says("The user or the password is wrong.")
    console.submit("Log in", User="guest", Password="guest")
    login = stored_login(console)
    assert re.fullmatch(r"Bearer [\w-]{22}", login)
    assert console.page.evaluate("Object.keys(sessionStorage)") == ["login"]
    assert status(console, login) == 200
    assert status(console, login, "POST") == 400
    assert status(console, login, via="a proxy") == 401
    console.press("Log out guest")
    expect(console.page.get_by_label("User")).to_be_focused()
    assert status(console, login) == 401

    assert console.api("POST login?lifetime_ms=999999999")["lifetime_ms"] == 8 * 3_600_000
    brief = console.api("POST login?lifetime_ms=1")["token"]
    console.page.evaluate("it => (sessionStorage.login = `Bearer ${it}`)", brief)
    console.page.reload()
    console.says("no longer accepts your login")


def test_a_new_password_keeps_ones_tags_and_ends_other_logins(console: Console) -> None:
    tags = ["administrator", "own-tag"]
    user = console.add_user(tags)
    console.log_in(user, "secret", "users")
    old = stored_login(console)
    console.page.get_by_label("Search users").fill(user)
    console.press("Password", console.row(user))
    console.dialog.get_by_label("Password").fill("another")
    console.agree("Set password")
    console.says("Set the password")
    assert [status(console, it) for it in (old, stored_login(console))] == [401, 200]
    console.press("Tags", console.row(user))
    console.dialog.get_by_label("impersonator").check()
    console.agree("Set tags")
    console.says("Set the tags")
    assert sorted(console.api("GET users/user-V")["tags"]) == sorted([*tags, "impersonator"])
    console.api("DELETE users/user-V")


def test_a_new_user_is_let_into_the_vhost_that_was_just_made(console: Console) -> None:
    user, vhost = f"用户-{console.vhost}", f"new-{console.vhost}"
    console.open("users")
    console.unfold("New user")
    console.page.get_by_label("management").check()
    console.submit("Create user", Name=user, Password="密码")
    console.says("Created the user")
    console.unfold("New virtual host")
    console.submit("Create virtual host", Name=vhost)
    console.says("Created the virtual host")
    console.unfold("Let a user into a virtual host")
    expect(console.page.get_by_label("In the virtual host")).to_have_value(vhost)
    console.submit("Set permissions", User=user)
    console.says(f"Set the permissions of {user} in the virtual host {vhost}.")
    console.submit("Set permissions", Configure="")
    console.agree("Cancel")
    console.press("Log out guest")

    console.submit("Log in", User=user, Password="密码")
    expect(console.page).to_have_url(f"{console.origin}/#overview/{vhost}")
    console.api("DELETE vhosts/new-V")
    console.page.goto(f"{console.origin}/?#overview/%E0%A4%A/%")
    expect(console.page.get_by_text("no permissions in any virtual host")).to_be_visible()
    console.api(f"DELETE users/{quote(user)}")
    console.refresh()
    console.says("no longer accepts your login")
    expect(console.page.get_by_label("User")).to_be_focused()


def test_a_limited_user_is_offered_only_what_it_may_do(console: Console) -> None:
    page, offers = console.page, console.page.locator("main :is(button, summary):visible")
    console.fill("mine")
    console.fill("theirs", "private")
    user = console.add_user(["management"], write="^mine$", read="^mine$")
    page.goto(f"{console.origin}/#users/%2F")
    console.submit("Log in", User=user, Password="secret")
    expect(page).to_have_url(f"{console.origin}/#overview/{console.vhost}")
    expect(page.get_by_role("navigation")).not_to_contain_text("Users")
    expect(page.get_by_label("Virtual host").locator("option")).to_have_text([console.vhost])
    for title in ("Policies", "Exchanges", "Transactions", "Queues"):
        console.visit(title)
        expect(page).to_have_title(f"{title} – Plainsail")
        expect(page.locator("main summary")).to_have_count(0)
    console.visit("theirs")
    expect(page.get_by_text("You may not read this queue.")).to_be_visible()
    expect(offers.and_(page.locator(":not(.harmless)"))).to_have_count(0)

    console.visit("Queues", "mine")
    console.unfold("Push a message")
    console.submit("Push", Body="my own")
    expect(console.bodies).to_have_text(["my own"])
    expect(console.button("Delete")).to_have_count(0)
    expect(console.banner).to_be_hidden()
    console.api("DELETE users/user-V")


def test_an_open_dialog_does_not_undo_a_revocation(console: Console) -> None:
    user = console.add_user([], read=".*")
    console.open("users")
    console.press("Change", console.row(user))
    expect(console.dialog).to_be_visible()
    console.api("DELETE permissions/V/user-V")
    console.agree("Replace")
    expect(console.page.locator(".notice .error")).to_be_visible()
    assert console.api("GET users/user-V/permissions") == []
    console.api("DELETE users/user-V")


def test_a_form_has_the_vhosts_default_and_outlasts_a_grant_elsewhere(console: Console) -> None:
    console.api("PUT vhosts/V", {"default_queue_type": "quorum"})
    console.open("queues")
    console.unfold("New queue")
    expect(console.page.get_by_label("Type", exact=True)).to_have_value("quorum")
    draft = console.page.get_by_label("Name", exact=True)
    draft.fill("draft")
    console.api("PUT vhosts/new-V", {})
    console.refresh()
    expect(console.page.locator("option", has_text=f"new-{console.vhost}")).to_be_attached()
    expect(draft).to_have_value("draft")
    console.api("DELETE vhosts/new-V")
