"""curl, nghttp2's tools and grpcurl."""

import json
import random
import subprocess
from pathlib import Path

from served import WAIT, Served, run

BODY = random.Random(1).randbytes(1 << 20)


def curl(served: Served, *arguments: str, given: bytes = b"") -> bytes:
    choice = ["--cacert", served.certificate] if served.certificate else ["--http2-prior-knowledge"]
    options = ["--silent", "--show-error", "--noproxy", "*", "--data-binary", "@-"]
    options += ["--write-out", " %{http_version} %{http_code}"]
    command = ["curl", *options, *choice, *arguments, served.url("/echo")]
    return subprocess.run(command, input=given, stdout=subprocess.PIPE, timeout=WAIT).stdout


def grpcurl(served: Served, *options: str) -> list[str | Path]:
    trust = ["-cacert", served.certificate] if served.certificate else ["-plaintext"]
    return ["grpcurl", *trust, *options, served.address]


def test_curl_speaks_either_version(served: Served) -> None:
    assert curl(served, given=BODY) == BODY + b" 2 200"
    assert curl(served, "--header", "expect: 100-continue", given=b"a") == b"a 2 200"
    assert curl(served, "--http1.1", given=b"a") == b"a 1.1 200"


def test_curl_reads_a_refusal_that_comes_before_its_body_is_sent(served: Served) -> None:
    assert curl(served, "--request", "PUT", given=BODY[:200_000]).endswith(b"}} 2 405")
    # curl 7 ends a refused upload short of its stated length, and may lose the reason to the reset.
    assert curl(served, given=5 * BODY).endswith(b" 2 413")
    assert curl(served, "--header", "expect: 100-continue", given=5 * BODY).endswith(b" 2 413")


def test_nghttp_gets_a_body_through_small_windows(served: Served) -> None:
    options = ["--window-bits=10", "--connection-window-bits=16", "--padding=7", "--continuation"]
    echo = run("nghttp", *options, "--trailer=a: b", "--data=-", served.url("/echo"), given=BODY)
    assert echo == BODY


def test_h2load_gets_every_answer(served: Served, tmp_path: Path) -> None:
    (tmp_path / "body").write_bytes(BODY[:100])
    report = run("h2load", "-n2000", "-c4", "-m200", "-d", tmp_path / "body", served.url("/echo"))
    assert b" 2000 2xx" in report and b"(200000) data" in report, report


def test_grpcurl_needs_only_reflection(served: Served) -> None:
    assert run(*grpcurl(served), "list").split() == [b"grpc.health.v1.Health", b"tally.Tally"]
    assert b"google.protobuf.Duration pause = 2" in run(
        *grpcurl(served), "describe", "tally.Counting"
    )
    health = run(
        *grpcurl(served, "-d", '{"service": "tally.Tally"}'), "grpc.health.v1.Health/Check"
    )
    assert json.loads(health) == {"status": "SERVING"}

    for method, inputs, expected in [
        ("Double", "value: 21", "value: 42"),
        ("Count", "last: 2", "value: 1 value: 2"),
        ("Sum", "value: 3\x1evalue: 4", "value: 7"),
        ("Accumulate", "value: 3\x1evalue: 4", "value: 3 value: 7"),
    ]:
        output = run(*grpcurl(served, "-format", "text", "-d", inputs), f"tally.Tally/{method}")
        assert output.decode().split() == expected.split()

    command = [*grpcurl(served, "-d", f'{{"value": "{2**62}"}}'), "tally.Tally/Double"]
    refusal = subprocess.run(command, capture_output=True, text=True, timeout=WAIT).stderr
    assert "OutOfRange" in refusal and "≠ any int64" in refusal
