"""What the cases share."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

# No step takes this many seconds, even on a loaded machine.
WAIT = 60


@dataclass
class Served:
    process: subprocess.Popen[str]
    address: str
    # None without TLS.
    certificate: Path | None

    def url(self, path: str) -> str:
        return f"{'https' if self.certificate else 'http'}://{self.address}{path}"


def run(*command: str | Path, given: bytes = b"", env: dict[str, str] | None = None) -> bytes:
    """Returns the output of a command that has to succeed."""
    done = subprocess.run(command, input=given, capture_output=True, timeout=WAIT, env=env)
    assert done.returncode == 0, done
    return done.stdout
