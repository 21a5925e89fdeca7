"""Passwords, failed logins, who counts as local, and the last administrator."""

import base64
import hashlib
import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from .server import GUEST, SHOP, Server, until
from .test_accounts import BOSS, listing

SLOW = "plainsail_password_hashing_bcrypt_sha256"
LOCKED_OUT = "users_needing_new_password_on_rabbitmq"


def rabbit_hash(algorithm: str, password: bytes) -> str:
    return base64.b64encode(b"salt" + hashlib.new(algorithm, b"salt" + password).digest()).decode()


def test_every_way_to_set_a_password_gives_a_slow_hash(server: Server) -> None:
    server.crash_and_restart(users=listing(GUEST, BOSS), password_cost=None)
    server.add_user("management")
    users = [
        {"name": "plain", "password": "s3cret", "tags": "management"},
        {"name": "new", "password_hash": rabbit_hash("sha256", b"s3cret"), "tags": "management"},
        {"name": "old", "password_hash": rabbit_hash("md5", b"s3cret"), "tags": "management"},
    ]
    server.ok("POST definitions", {"rabbit_version": "3.5.7", "users": users})
    said = server.command("export", "--to=all.json")
    export = json.loads((server.folder / "all.json").read_text())
    assert export[LOCKED_OUT] == ["boss", "plain", "shop"] and '["boss", "plain", "shop"]' in said
    slow = [user for user in export["users"] if user["hashing_algorithm"] == SLOW]
    assert [base64.b64decode(user["password_hash"])[0] for user in slow] == [10, 10, 10]

    server.crash_and_restart(data="other")
    server.command("import", "all.json")
    for login in [BOSS, SHOP, "plain:s3cret", "new:s3cret", "old:s3cret"]:
        assert server.api("GET whoami", login=login)[0] == 200
    assert server.api("GET whoami", login="old:s3cre")[0] == 401


def test_failed_logins_are_slowed_and_logged(server: Server) -> None:
    server.add_user("management")
    attempts = [
        lambda: server.logs_in("shop:wrong-s3cret"),
        lambda: server.api("GET whoami", login="shop:wrong-s3cret")[0] != 401,
        lambda: server.call("about", {}, "no\nbody:s3cret", framed=True)[0] != 401,
    ]
    for succeeds in attempts:
        start = time.monotonic()
        assert not succeeds() and time.monotonic() - start >= 0.5
    until(lambda: 'login failed from 127.0.0.1 for user "no\\nbody"' in server.log())
    assert server.log().count('login failed from 127.0.0.1 for user "shop"') == 2


def test_a_local_proxy_names_the_address_that_is_guessing(server: Server) -> None:
    forwarded = {"X-Forwarded-For": "192.0.2.1, 192.0.2.7"}
    assert server.request("GET", "/api/whoami", None, "shop:x", **forwarded)[0] == 401
    until(lambda: 'login failed from 192.0.2.7 for user "shop"' in server.log())


def test_a_flood_of_guesses_locks_nobody_out_and_does_not_fill_the_log(server: Server) -> None:
    server.add_user("management")
    server.crash_and_restart()
    with ThreadPoolExecutor(40) as pool:
        guesses = [pool.submit(server.api, "GET whoami", login=f"shop:{n}") for n in range(80)]
        until(lambda: "login failed" in server.log())
        assert server.logs_in(SHOP) and server.logs_in(GUEST)
        assert {guess.result()[0] for guess in guesses} == {401}
    assert server.log().count("login failed") < 40


@pytest.mark.parametrize("header", ["X-Forwarded-For", "Forwarded", "X-Real-IP", "Via"])
def test_guest_cannot_come_through_a_proxy(server: Server, header: str) -> None:
    server.add_user("management")
    forwarded = {header: "127.0.0.1"}
    for method, path, body in [("GET", "/api/whoami", None), ("POST", "/v1/about", {})]:
        assert server.request(method, path, body, GUEST)[0] == 200
        assert server.request(method, path, body, GUEST, **forwarded)[0] == 401
        assert server.request(method, path, body, SHOP, **forwarded)[0] == 200


def test_nothing_takes_away_the_last_administrator(server: Server) -> None:
    server.add_user()
    server.ok("PUT users/mute", {"tags": "administrator"})
    before = server.ok("GET definitions")
    demoted = {"name": "guest", "password": "guest", "tags": "monitoring"}
    unusable = {"name": "heir", "password_hash": "AAAA", "tags": "administrator"}
    for line, body in [
        ("DELETE users/guest", None),
        ("POST users/bulk-delete", {"users": ["shop", "guest"]}),
        ("PUT users/guest", {"tags": "monitoring"}),
        ("PUT users/guest", {"password": ""}),
        ("POST definitions", {"users": [demoted | {"tags": "administrator"}, demoted]}),
        ("POST definitions?skip_unsupported=true", {"users": [demoted, unusable]}),
    ]:
        status, reply = server.api(line, body)
        assert status == 400 and "no administrator" in reply["reason"], line
    for words in [("delete", "guest"), ("tags", "guest")]:
        assert "no administrator" in server.command("user", *words, code=1)
    for users in [[], listing(SHOP)]:
        server.crash_and_restart(users=users)
        assert "last administrator" in server.log()
        assert server.ok("GET users/guest") == before["users"][0]
    assert server.names("users") == ["guest", "mute", "shop"]

    heir = {"name": "boss", "password": "b0ss-s3cret", "tags": "administrator"}
    server.ok("POST definitions", {"users": [demoted, heir]})
    server.crash_and_restart(users=listing(SHOP))
    assert server.names("users", BOSS) == ["boss", "mute", "shop"]
