import asyncio
import contextlib
import os
import socket
from collections.abc import Sequence
from pathlib import Path

import msgspec

from gpuaas.agent.drivers.base import StartFailed, interrupted
from gpuaas.agent.drivers.metal import account, file_systems, supervisor
from gpuaas.agent.drivers.metal.workload import MADE, Tenancy, Unstarted
from gpuaas.agent.drivers.sandbox import cell, cgroups, devices, files, launch, mounts, record, users
from gpuaas.agent.drivers.sandbox.accounts import Account
from gpuaas.agent.drivers.sandbox.driver import SandboxDriver, outcome_of_start, settled
from gpuaas.agent.drivers.sandbox.mounts import Bind
from gpuaas.agent.drivers.sandbox.processes import readable, spawn
from gpuaas.wire.files import write_private
from gpuaas.wire.hardware import Gpu
from gpuaas.wire.mounts import HOME, SENT_ARCHIVE
from gpuaas.wire.workloads import WorkloadSpec

_SYSTEMS_OWN = {"boot", "home", "root", "snap", "srv", "var"}
"""Besides those that no shape may mount on. A program of root's might trust what it finds there."""


class MetalDriver:
    def __init__(self, folder: Path, sandboxes: SandboxDriver) -> None:
        self._folder, self._host, self._networks = folder, sandboxes.host, sandboxes.networks
        self._volume_owner = sandboxes.volume_owner
        folder.mkdir(mode=0o700, exist_ok=True)

    def _in_use(self) -> bool:
        return any(self._folder.glob(f"*/{MADE}"))

    @property
    def obstacle(self) -> str | None:
        if self._host.ids is None:
            return "A whole machine needs an agent that runs as root."
        return None if self._in_use() else account.obstacle()

    async def recover(self) -> Sequence[Tenancy | StartFailed]:
        found: list[Tenancy | StartFailed] = []
        for folder in sorted(self._folder.iterdir()):
            facts = record.read(folder)
            this_boot = facts.cell is not None and facts.cell.boot_id == self._host.boot_id
            if facts.claim and this_boot:
                facts = await settled(folder, facts.claim.supervisor)
            if facts.forgotten:
                Unstarted(folder).forget()
            elif facts.claim and facts.failed is None and (facts.started_at is not None or not this_boot):
                found.append(self._tenancy(folder, facts))
            else:
                found.append(interrupted(Unstarted(folder)))
        return found

    def _tenancy(self, folder: Path, facts: record.Record) -> Tenancy:
        return Tenancy(
            folder, facts, self._host, self._networks, lambda _: (folder / MADE).unlink(missing_ok=True)
        )

    async def start(self, spec: WorkloadSpec, gpus: Sequence[Gpu]) -> Tenancy:
        if cause := "It has a tenant already." if self._in_use() else self.obstacle:
            raise StartFailed(
                "machine_unavailable", f"Its node cannot be handed over. {cause} Tell an admin."
            )
        folder = self._folder / spec.id
        try:
            try:
                return self._tenancy(folder, await self._start(folder, spec, gpus))
            except OSError as error:
                reason = f"Its account could not be set up: {str(error) or 'it timed out'}. Tell an admin."
                raise StartFailed("machine_unavailable", reason) from error
        except StartFailed as failure:
            failure.remains = Unstarted(folder)
            raise

    async def _start(self, folder: Path, spec: WorkloadSpec, gpus: Sequence[Gpu]) -> record.Record:
        host, home = self._host, account.home()
        assert host.ids
        binds = [_on_this_machine(bind, home) for bind in await mounts.prepare(host, spec)]
        groups = devices.groups(await devices.files(gpus), own_uid=True)
        if spec.volumes and (project := self._volume_owner(spec.project_id or "")):
            groups = [*groups, project]
        person = Account(account.NAME, str(home), {})
        script = launch.script(spec, gpus, person)
        uid, lease = users.lease(host.ids)
        gate, far_end = socket.socketpair()
        with lease, gate, far_end:
            if account.is_taken(uid):
                raise OSError(f"the uid {uid} is an account's")
            made = account.Made(uid=uid, home=str(home), folders=_missing_folders(binds, home))
            entry = record.CellEntry(
                boot_id=host.boot_id, uid=uid, cgroups=cgroups.plan(host.cgroups, spec.id)
            )
            folder.mkdir(mode=0o700)
            write_private(folder / MADE, msgspec.json.encode(made))
            record.append(folder, "cell", entry)
            await account.create(made, groups, spec.authorized_keys)
            await cgroups.create(entry.cgroups)
            cgroups.limit(entry.cgroups, cpu_millis=spec.cpu_millis, memory_mib=spec.memory_mib)
            files.append(f"{folder}/environment", msgspec.json.encode(launch.variables(spec, gpus, person)))
            if spec.sent_folder:
                Path(SENT_ARCHIVE).touch()
            started = cell.Cell(folder, entry, gate, None)
            text = supervisor.script(host, entry.cgroups, uid, groups, binds)
            self._spawn(
                started, text, {supervisor.GATE: far_end.fileno(), supervisor.UID_LEASE: lease.fileno()}
            )
            far_end.close()
            await asyncio.wait_for(readable(gate.fileno()), cell.STEP_TIMEOUT_SECONDS)
            if not gate.recv(1):
                raise OSError(cell.complaint(folder))
            cell.commit(started, spec, script, sorted(groups))
        return await outcome_of_start(started, spec)

    def _spawn(self, started: cell.Cell, script: str, descriptors: dict[int, int]) -> None:
        folder, uid = started.folder, started.entry.uid
        files.append(f"{folder}/output", b"")
        for fifo in ("starting", "alive"):
            os.mkfifo(folder / fifo, 0o600)
        with contextlib.ExitStack() as opened:
            own = dict(zip((supervisor.OUTPUT_READER, supervisor.OUTPUT_WRITER), os.pipe(), strict=True))
            opened.callback(lambda: list(map(os.close, own.values())))
            os.fchown(own[supervisor.OUTPUT_WRITER], uid, uid)
            own[supervisor.ALIVE] = os.open(folder / "alive", os.O_RDWR)
            own[supervisor.ERRORS] = os.open(folder / "errors", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            words = [self._host.shell, "-c", script, "gpuaas-supervisor", str(folder)]
            started.supervisor = spawn(words, descriptors | own | {1: own[supervisor.ERRORS]})


def _on_this_machine(bind: Bind, home: Path) -> Bind:
    path = Path(bind.path)
    if path.is_relative_to(HOME):
        return bind._replace(path=str(home / path.relative_to(HOME)))
    if path.parts[1] in _SYSTEMS_OWN or not (
        bind.path == SENT_ARCHIVE or (path.resolve() == path and file_systems.is_local(path))
    ):
        reason = f"On a whole machine, nothing can be mounted at {path}. Choose a path such as /data."
        raise StartFailed("invalid_workload", reason)
    return bind


def _missing_folders(binds: Sequence[Bind], home: Path) -> list[str]:
    paths = (Path(bind.path) for bind in binds if bind.path != SENT_ARCHIVE)
    wanted = {folder for path in paths for folder in (path, *path.parents)} - {home, home / ".ssh"}
    return [str(folder) for folder in sorted(wanted) if not folder.exists()]
