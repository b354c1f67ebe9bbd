"""A private PostgreSQL."""

import os
import pwd
import secrets
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from reconciler.sandbox.processes import Server, StartError, free_port, write_secret
from reconciler.sandbox.programs import find_postgres, postgres_release
from reconciler.util.errors import ReconcilerError

USER = "reconciler"


class Postgres:
    """Its data and password are kept in `folder`, and used again by the next start."""

    def __init__(self, folder: Path, *, settings: Sequence[str] = ()) -> None:
        self.folder = folder.absolute()
        self.data = self.folder / "data"
        self.port = free_port()
        self.settings = list(settings)
        self._server: Server | None = None

    def __enter__(self) -> "Postgres":
        try:
            self.prepare()
        except OSError as error:
            raise ReconcilerError(f"can't keep a database in {self.folder}: {error}") from None
        self.start()
        write_secret(self.folder / "url", self.url() + "\n")
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://{USER}:{self.password}@127.0.0.1:{self.port}/{database}"

    def prepare(self) -> None:
        self.data.mkdir(mode=0o700, parents=True, exist_ok=True)
        marker = self.data / "PG_VERSION"
        password = self.folder / "password"
        release = int(marker.read_text()) if marker.exists() else None
        self.programs = find_postgres(release)
        if release not in (None, postgres_release(self.programs)):
            raise ReconcilerError(f"{self.data} needs PostgreSQL {release}; put that on PATH")
        if release is None:
            write_secret(password, secrets.token_hex(16))
        self.password = password.read_text().strip()
        if os.geteuid() == 0:
            os.chown(self.data, *_unprivileged())
        if release is None:
            self._initialise()

    def start(self) -> None:
        settings = ["listen_addresses=127.0.0.1", f"port={self.port}", "unix_socket_directories="]
        flags = [f"--{setting}" for setting in (*settings, *self.settings)]
        directory = os.open(self.data, os.O_RDONLY)
        try:
            self._server = Server(
                [self.programs / "postgres", "-D", self._data_path(directory), *flags],
                self.folder / "postgres.log",
                signal.SIGQUIT,  # SIGKILL would leave its children behind
                **_as_owner(directory),
            )
        finally:
            os.close(directory)
        self._server.wait_until(self._is_ready)

    def stop(self, *, crash: bool = False) -> None:
        if self._server:
            self._server.stop(signal.SIGQUIT if crash else signal.SIGINT)
        self._server = None

    def tool(self, name: str, *arguments: object) -> None:
        """Run a client such as pg_dump, of the server's own release."""
        command = [str(part) for part in (self.programs / name, *arguments)]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode:
            raise StartError(f"{name} failed: {' '.join(result.stderr.split())[:600]}")

    def _initialise(self) -> None:
        directory = os.open(self.data, os.O_RDONLY)
        # Through a pipe, as the file is only ours to read.
        source, sink = os.pipe()
        os.write(sink, self.password.encode())
        os.close(sink)
        if os.geteuid() == 0:
            os.fchown(source, *_unprivileged())
        try:
            result = subprocess.run(
                [
                    self.programs / "initdb",
                    "-D",
                    self._data_path(directory),
                    f"--username={USER}",
                    "--pwfile=/dev/stdin",
                    "--auth=scram-sha-256",
                    "--encoding=UTF8",
                    "--locale=C",
                    "--no-sync",
                ],
                stdin=source,
                capture_output=True,
                text=True,
                **_as_owner(directory),
            )
        finally:
            os.close(directory)
            os.close(source)
        if result.returncode:
            raise StartError(f"initdb failed: {' '.join(result.stderr.split())[:600]}")

    def _data_path(self, directory: int) -> str:
        """The other user may be unable to enter the folders above, but can use a descriptor."""
        by_descriptor = os.geteuid() == 0 and Path("/proc/self/fd").exists()
        return f"/proc/self/fd/{directory}/." if by_descriptor else str(self.data)

    def _is_ready(self) -> bool:
        try:
            lines = (self.data / "postmaster.pid").read_text().splitlines()
        except FileNotFoundError:
            return False
        ours = self._server is not None and lines[:1] == [str(self._server.process.pid)]
        return ours and lines[-1].strip() in ("ready", "standby")


def _unprivileged() -> tuple[int, int]:
    account = pwd.getpwnam("nobody")
    return account.pw_uid, account.pw_gid


def _as_owner(directory: int) -> dict[str, Any]:
    """PostgreSQL refuses to run as root, and must not follow the user's own PG* variables."""
    options: dict[str, Any] = {"cwd": "/", "env": {"PATH": os.defpath, "TZ": "UTC"}}
    if os.geteuid() == 0:
        user, group = _unprivileged()
        options |= {"user": user, "group": group, "extra_groups": [], "pass_fds": [directory]}
    return options
