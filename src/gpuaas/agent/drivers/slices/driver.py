import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gpuaas.agent.chores import ChoreFailed
from gpuaas.agent.drivers.base import Launch, StartFailed, interrupted
from gpuaas.agent.drivers.sandbox import removal
from gpuaas.agent.drivers.sandbox.driver import SandboxDriver
from gpuaas.agent.drivers.sandbox.toolchain import installed
from gpuaas.agent.drivers.slices import companion, layers, libvirt
from gpuaas.agent.drivers.slices.image_cache import ImageCache
from gpuaas.agent.drivers.slices.provisioning import Provisioning, Site
from gpuaas.agent.drivers.slices.record import Folders, Record
from gpuaas.agent.drivers.slices.workload import Slice
from gpuaas.wire.hardware import Gpu
from gpuaas.wire.tasks import DeleteSnapshot, TakeSnapshot
from gpuaas.wire.workloads import WorkloadSpec

DEFAULT_FOLDER = Path("/var/lib/libvirt/images/gpuaas")
"""SELinux and AppArmor let QEMU use disks there."""
PROGRAMS = ("virsh", "qemu-img", "ssh", "ip")
_LONGEST_FOLDER = 50
"""A socket's path below it must fit in 107 bytes."""


class SliceDriver:
    def __init__(
        self, folders: Folders, sandboxes: SandboxDriver, gpu_tools: asyncio.Lock, *, emulated: bool
    ) -> None:
        self.obstacle: str | None = "It has not been tried yet."
        self._folders, self._sandboxes, self._emulated = folders, sandboxes, emulated
        self._gpu_tools = gpu_tools
        self._site: Site | None = None
        self._slices: dict[str, Slice] = {}
        folders.records.mkdir(mode=0o700, exist_ok=True)
        for record in folders.load():
            self._remember(record)

    def _remember(self, record: Record) -> Slice:
        this_boot = record.boot_id == self._sandboxes.host.boot_id
        made = self._slices[record.id] = Slice(self._folders, record, this_boot, self._forget)
        return made

    def _forget(self, workload_id: str) -> None:
        self._slices.pop(workload_id, None)

    async def try_out(self) -> None:
        """Until it works, since libvirt may come up after the agent."""
        if self._site:
            return
        self.obstacle = self._lack()
        if self.obstacle:
            return
        try:
            await libvirt.qemu_gid()
            for folder in reversed([self._folders.disks, *self._folders.disks.parents]):
                if not folder.exists():
                    folder.mkdir()
                    folder.chmod(0o711)
            self._folders.snapshots.mkdir(mode=0o700, exist_ok=True)
            images = await asyncio.to_thread(ImageCache, self._folders.disks / "images")
        except OSError as error:
            self.obstacle = f"Slices cannot be set up ({error}). Start libvirtd, or see `gpuaas agent check`."
        else:
            self._site = Site(self._folders, images, self._sandboxes, self._emulated, self._gpu_tools)

    def _lack(self) -> str | None:
        host = self._sandboxes.host
        if not (host.ids and host.slirp4netns):
            return "Slices need an agent that runs as root, with the `outbound_network` fence."
        if os.uname().machine != "x86_64":
            return "Slices need an x86-64 node."
        if missing := [name for name in PROGRAMS if not installed(name)]:
            return f"{', '.join(missing)}: not installed. Run `gpuaas agent check --slices --install`."
        if not (self._emulated or Path("/dev/kvm").exists()):
            return "There is no /dev/kvm. Turn on virtualisation in the firmware."
        if len(bytes(self._folders.disks)) > _LONGEST_FOLDER:
            return f"The path of --slice-dir is longer than {_LONGEST_FOLDER} bytes."
        return None

    def owns(self, workload_id: str) -> bool:
        return workload_id in self._slices

    def lent(self) -> dict[str, Gpu]:
        return {gpu.id: gpu for each in self._slices.values() if not each.is_clean for gpu in each.gpus}

    async def recover(self) -> Sequence[Slice | StartFailed]:
        companions = {each.id: each for each in await self._sandboxes.recover()}
        found: list[Slice | StartFailed] = []
        for each in self._slices.values():
            each.companion = companions.get(each.id)
            if each.companion is None or each.record.began_at_age is None:
                found.append(interrupted(each))
                continue
            each.listen()
            with suppress(OSError):
                await companion.open_gate(each.companion)
            found.append(each)
        return found

    async def start(self, spec: WorkloadSpec, gpus: Sequence[Gpu], launch: Launch) -> Slice:
        if self._site is None:
            raise StartFailed("slice_failed", "Its node cannot run slices. Tell an admin.")
        earlier = list(self._slices.values())
        made = self._remember(
            Record(
                id=spec.id,
                boot_id=self._sandboxes.host.boot_id,
                gpus=list(gpus),
                has_command=spec.command is not None,
                keep_home=spec.keep_home,
                max_seconds=spec.max_seconds,
            )
        )
        try:
            await Provisioning(self._site, made, spec, launch, earlier).run()
            await _begin(made)
        except StartFailed as failure:
            failure.remains = made
            raise
        return made

    async def take_snapshot(self, task: TakeSnapshot) -> int:
        if not (target := self._folders.snapshots / task.subject_id).exists():
            source = self._slices.get(task.workload_id)
            if source is None or source.record.exit:
                raise ChoreFailed("The slice ended before its disk was copied.")
            await source.snapshot(target)
        return layers.used_bytes(target)

    async def delete_snapshot(self, task: DeleteSnapshot) -> None:
        await removal.tree(self._folders.snapshots / task.subject_id)

    def close(self) -> None:
        for each in self._slices.values():
            each.leave()


async def _begin(made: Slice) -> None:
    assert made.companion
    try:
        made.record.began_at_age = made.companion.age_seconds()
        made.save()
        await companion.open_gate(made.companion)
    except OSError as error:
        raise StartFailed("slice_failed", f"It could not be started: {error}. Try again.") from error
