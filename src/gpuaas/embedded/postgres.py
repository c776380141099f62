"""The private PostgreSQL: fsync on, and reachable only through a socket in a folder closed to other users."""

import asyncio
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from urllib.parse import quote

import psutil

from gpuaas.embedded import postgres_programs, unprivileged
from gpuaas.embedded.children import Child
from gpuaas.wire.problem import Problem

_LONGEST_SOCKET_FOLDER = 90
_SETTINGS = {
    "listen_addresses": "",
    "port": "5432",
    "fsync": "on",
    "synchronous_commit": "on",
    "full_page_writes": "on",
    "log_checkpoints": "off",
}


class Postgres:
    def __init__(self, home: Path, programs: Path, sockets: Path) -> None:
        self._home = home
        self._data = home / "data"
        self._log = home.with_name("postgres.log")
        self._programs = programs
        self._sockets = sockets
        self._child: Child | None = None
        self._user = unprivileged.database_user() if os.geteuid() == 0 else None
        self.url = self._url_of("gpuaas")

    def _url_of(self, database: str) -> str:
        return f"postgresql://gpuaas@/{database}?host={quote(str(self._sockets))}"

    async def start(self) -> None:
        """Returns while it is still starting."""
        if self._user:
            _give_to(self._user.pw_uid, self._user.pw_gid, self._home, self._sockets)
        if not self._data.exists():
            await self._initialise()
        await self._clear_away_last_run()
        settings = {**_SETTINGS, "unix_socket_directories": f'"{self._sockets}"'}
        self._child = self._spawn(
            "postgres", "-D", str(self._data), *(f"--{k}={v}" for k, v in settings.items())
        )

    async def ready(self) -> None:
        import asyncpg

        assert self._child
        while self._child.exit_code is None:
            try:
                connection = await asyncpg.connect(self._url_of("postgres"), port=5432)
            except (OSError, asyncpg.PostgresError):
                await asyncio.sleep(0.01)
                continue
            if not await connection.fetchval("SELECT true FROM pg_database WHERE datname = 'gpuaas'"):
                await connection.execute("CREATE DATABASE gpuaas")
            return await connection.close()
        raise self._failure("start")

    async def keep_running(self) -> None:
        while self._child:
            await self._child.wait()
            await asyncio.sleep(0.5)
            await self.start()
            await self.ready()

    async def stop(self) -> None:
        if self._child:
            await self._child.stop()

    async def _initialise(self) -> None:
        draft = self._home / "data.draft"
        shutil.rmtree(draft, ignore_errors=True)
        initdb = self._child = self._spawn(
            "initdb", "-D", str(draft), "--username=gpuaas", "--auth=trust", "--encoding=UTF8", "--locale=C"
        )
        if await initdb.wait():
            raise self._failure("make its data folder")
        draft.rename(self._data)

    async def _clear_away_last_run(self) -> None:
        """We hold the data folder's lock, so any PostgreSQL that still works in it is a killed run's orphan."""
        if not (self._data / "postmaster.pid").exists():
            return
        for _ in range(600):
            if not (orphans := _working_in(self._data)):
                (self._data / "postmaster.pid").unlink(missing_ok=True)
                (self._sockets / ".s.PGSQL.5432.lock").unlink(missing_ok=True)
                return
            for orphan in orphans:
                with suppress(psutil.Error):
                    if "-D" in orphan.cmdline():
                        orphan.send_signal(signal.SIGINT)
            await asyncio.sleep(0.05)
        raise Problem(
            f"An earlier PostgreSQL (process {orphans[0].pid}) is still using {self._data}. Stop it."
        )

    def _spawn(self, program: str, *arguments: str) -> Child:
        needs = [self._home, self._sockets, self._programs.parent]
        prepare = partial(unprivileged.become, self._user, needs) if self._user else None
        try:
            with open(self._log, "ab", opener=partial(os.open, mode=0o600)) as log:
                return Child(
                    [str(self._programs / program), *arguments], signal.SIGINT, prepare=prepare, output=log
                )
        except subprocess.SubprocessError:
            raise Problem(
                "PostgreSQL cannot run as root, and this root may not make the mount namespace that lets another "
                "user reach its folder. In a container, add --privileged; or run as an ordinary user."
            ) from None

    def _failure(self, doing: str) -> Problem:
        last_lines = "\n".join(self._log.read_text(errors="replace").splitlines()[-5:])
        return Problem(f"PostgreSQL could not {doing}. The end of {self._log}:\n{last_lines}")


@asynccontextmanager
async def starting(data_dir: Path) -> AsyncIterator[Postgres]:
    home = data_dir / "postgres"
    version_file = home / "data" / "PG_VERSION"
    programs = await postgres_programs.find(int(version_file.read_text()) if version_file.exists() else None)
    home.mkdir(mode=0o700, exist_ok=True)
    # A socket's path holds about 100 bytes, and other characters would need quoting that clients differ on.
    usable = len(bytes(home)) <= _LONGEST_SOCKET_FOLDER and not set(str(home)) & set(',"\\')
    sockets = home if usable else Path(tempfile.mkdtemp(prefix="gpuaas-", dir="/tmp"))
    postgres = Postgres(home, programs, sockets)
    try:
        await postgres.start()
        yield postgres
    finally:
        await postgres.stop()
        if not usable:
            shutil.rmtree(sockets, ignore_errors=True)


def _give_to(uid: int, gid: int, home: Path, sockets: Path) -> None:
    if home.stat().st_uid != uid:
        for path in (*home.rglob("*"), home):
            os.chown(path, uid, gid, follow_symlinks=False)
    os.chown(sockets, uid, gid)


def _working_in(data: Path) -> list[psutil.Process]:
    return [
        process
        for process in psutil.process_iter(["name", "cwd"])
        if process.info["name"] == "postgres" and process.info["cwd"] == str(data)
    ]
