"""Starts the example, as `cargo test --workspace` has built it, with and without TLS."""

import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from served import WAIT, Served, run

TARGET = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).parents[4] / "target"))


@pytest.fixture(scope="session")
def program() -> Path:
    return TARGET / "debug/tally"


@pytest.fixture(scope="session")
def identity(tmp_path_factory: pytest.TempPathFactory) -> tuple[Path, Path]:
    """The files of a certificate for this machine, and of its key."""
    folder = tmp_path_factory.mktemp("tls")
    chain, key = folder / "chain.pem", folder / "key.pem"
    request = """openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"""
    run(*request.split(), "-out", chain, "-keyout", key)
    return chain, key


@pytest.fixture(params=["plain", "tls"])
def served(
    request: pytest.FixtureRequest, program: Path, identity: tuple[Path, Path]
) -> Iterator[Served]:
    """It has to log no error, and stop cleanly."""
    files = identity if request.param == "tls" else ()
    command = [program, "serve", "127.0.0.1:0", *files]
    environment = os.environ | {"RUST_LOG": "info"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            addresses = (re.search(r"listening on (\S+)", line) for line in process.stderr)
            yield Served(process, next(filter(None, addresses))[1], files[0] if files else None)
            process.terminate()
            log = process.communicate(timeout=WAIT)[1]
            assert process.returncode == 0 and " ERROR " not in log, log
        finally:
            process.kill()
