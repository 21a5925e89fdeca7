"""Certificates for the cases with TLS."""

import subprocess
from pathlib import Path


def issue_certificate(
    folder: Path, name: str, subject: str, hosts: str = "", authority: str = ""
) -> None:
    """Writes NAME.pem and NAME.key. One without `hosts` is an authority."""
    command = ["openssl", "req", "-x509", "-days", "2", "-subj", subject]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"]
    command += ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
    if hosts:
        command += ["-addext", "basicConstraints=CA:FALSE", "-addext", f"subjectAltName={hosts}"]
    else:
        command += ["-addext", "keyUsage=keyCertSign"]
    if authority:
        command += ["-CA", f"{authority}.pem", "-CAkey", f"{authority}.key"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
