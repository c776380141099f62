"""One slice. It acts on its record alone, so a recovered one behaves as a fresh one does."""

import asyncio
import shutil
import signal
import socket
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from gpuaas.agent import cdi, nvme
from gpuaas.agent.drivers.base import CleanupFailed, Exit, Guest, Use, Visitor, ask
from gpuaas.agent.drivers.sandbox import removal
from gpuaas.agent.drivers.sandbox.cpu_use import CpuUse
from gpuaas.agent.drivers.sandbox.workload import Sandbox
from gpuaas.agent.drivers.slices import companion, domain, layers, libvirt, vfio
from gpuaas.agent.drivers.slices.record import Folders, Record
from gpuaas.agent.drivers.slices.telemetry import Telemetry
from gpuaas.wire.hardware import Gpu
from gpuaas.wire.lifetimes import first_to_end

SHUTDOWN_SECONDS = 60
_SIGNAL_SECONDS = 10
_FETCH_HOME_SECONDS = 300
_SSH_FAILED = 255


class Slice(Guest):
    image_digest = None

    def __init__(
        self, folders: Folders, record: Record, this_boot: bool, forgotten: Callable[[str], object]
    ) -> None:
        self.id, self.record, self.folder = record.id, record, folders.machine(record.id)
        self.name = libvirt.name_of(record.id)
        self.gpu_ids = [gpu.id for gpu in record.gpus]
        self.companion: Sandbox | None = None
        self.is_clean = False
        self._folders, self._forgotten = folders, forgotten
        self._this_boot = this_boot
        self._telemetry, self._cpu_use = Telemetry(), CpuUse()
        self._cleaning, self._copying = asyncio.Lock(), asyncio.Lock()
        self._tasks: set[asyncio.Task[object]] = set()

    def save(self) -> None:
        self._folders.save(self.record)

    def listen(self) -> None:
        self._attend(self._telemetry.listen(self.folder / domain.TELEMETRY))

    def leave(self) -> None:
        for task in self._tasks:
            task.cancel()

    def _attend(self, work: Coroutine[Any, Any, object]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    @property
    def _beside(self) -> Sandbox:
        assert self.companion
        return self.companion

    @property
    def gpus(self) -> list[Gpu]:
        return self._telemetry.applied_to(self.record.gpus)

    @property
    def max_seconds(self) -> int | None:
        return self.record.max_seconds

    @property
    def output(self) -> Path:
        return self._beside.output

    @property
    def home_kept(self) -> bool:
        return self._beside.home_kept

    def age_seconds(self) -> float:
        return self._beside.age_seconds() - (self.record.began_at_age or 0)

    def _running(self) -> bool:
        return self._this_boot and self.record.qemu is not None and self.record.qemu.running()

    def cpu_idle_seconds(self) -> float | None:
        with suppress(psutil.Error):
            if self.record.qemu and self._running():
                used = psutil.Process(self.record.qemu.pid).cpu_times()
                return self._cpu_use.idle_seconds(self.age_seconds(), used.user + used.system)
        return None

    def use(self) -> Use | None:
        return self._telemetry.use

    def set_limit(self, max_seconds: int | None) -> None:
        self.record.max_seconds = max_seconds
        self.save()

    def send_signal(self, number: signal.Signals) -> None:
        if self.record.has_command:
            self._attend(self._signal(number))

    async def _signal(self, number: signal.Signals) -> None:
        with suppress(OSError):
            async with asyncio.timeout(_SIGNAL_SECONDS):
                await ask(self.enter, f'kill -{int(number)} "$(cat {companion.RUN}/pid)"')

    async def wait(self) -> Exit:
        if self.record.exit is None:
            self.record.exit = await self._outcome()
            # A full disk must not hide the end.
            with suppress(OSError):
                self.save()
        return self.record.exit

    async def _outcome(self) -> Exit:
        watched = self._running()
        if self.record.qemu and watched:
            await first_to_end(self.record.qemu.gone(), self._beside.wait())
        try:
            ended = await asyncio.wait_for(self._beside.wait(), 0.1)
        except TimeoutError:
            return Exit(
                None,
                self.age_seconds() if watched else None,
                powered_off=await libvirt.ended_by_itself(self.name),
            )
        if ended.ran_seconds is None:
            return ended
        ran_seconds = max(0, ended.ran_seconds - (self.record.began_at_age or 0))
        if ended.code == _SSH_FAILED and not self._running():
            return Exit(None, ran_seconds, powered_off=await libvirt.ended_by_itself(self.name))
        return Exit(ended.code, ran_seconds)

    async def stop(self, grace_seconds: float) -> None:
        """The guest itself is shut down by `clean`, which is not paid for."""
        if self.record.exit is not None:
            return
        if self.record.has_command:
            last = _FETCH_HOME_SECONDS if self.record.keep_home else _SIGNAL_SECONDS
            for number, seconds in ((signal.SIGTERM, grace_seconds), (signal.SIGKILL, last)):
                self.send_signal(number)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._beside.wait(), seconds)
                    return
        await self._beside.stop(1)

    async def enter(
        self, script: str, env: Mapping[str, str], size: tuple[int, int] | None = None
    ) -> Visitor:
        return await companion.enter(self._beside, script, env, size)

    async def new_socket(self, family: socket.AddressFamily) -> socket.socket:
        return await self._beside.new_socket(family)

    async def dial(self, port: int) -> socket.socket:
        return await companion.dial(self._beside, port)

    async def console(self) -> Visitor:
        line = socket.socket(socket.AF_UNIX)
        with line:
            line.setblocking(False)
            line.connect(str(self.folder / domain.CONSOLE))
            line.send(b"\r")
            return Visitor(line.detach(), None, asyncio.get_running_loop().create_future())

    def keep_disk(self, snapshot_id: str) -> None:
        if self.record.keep_as != snapshot_id and not self.is_clean:
            self.record.keep_as = snapshot_id
            self.save()

    @property
    def kept_disk_bytes(self) -> int | None:
        kept = self._folders.snapshots / (self.record.keep_as or "none")
        return layers.used_bytes(kept) if kept.exists() else None

    async def snapshot(self, target: Path) -> None:
        """Raises OSError."""
        async with self._copying:
            with suppress(OSError):
                await asyncio.wait_for(ask(self.enter, "sync"), SHUTDOWN_SECONDS)
            (copy := self.folder / "copy").mkdir(exist_ok=True)
            copy.chmod(0o711)
            try:
                await libvirt.copy_disk(self.name, copy / "order.xml", copy / "layer0.qcow2")
                await asyncio.to_thread(layers.freeze, copy, target)
            finally:
                shutil.rmtree(copy, ignore_errors=True)

    async def clean(self) -> None:
        async with self._cleaning:
            if self.is_clean:
                return
            self.leave()
            try:
                await self._end_guest()
            except OSError as error:
                raise CleanupFailed(f"Its virtual machine does not end: {error}.") from error
            beside = [self.companion.clean()] if self.companion else []
            try:
                await _all(self._remove_files(), self.wipe_disks(), self._give_back(), *beside)
            except OSError as error:
                raise CleanupFailed(str(error)) from error
            self.is_clean = True

    async def _end_guest(self) -> None:
        if not self._this_boot:
            return
        qemu = self.record.qemu
        if qemu and self.record.began_at_age is not None and qemu.running():
            with suppress(OSError):
                await libvirt.virsh("shutdown", "--mode", "acpi", self.name)
                await asyncio.wait_for(qemu.gone(), SHUTDOWN_SECONDS)
        if (self.folder / "domain.xml").exists():
            await libvirt.destroy(self.name)
        for process in filter(None, (qemu, *self.record.helpers)):
            process.send(signal.SIGKILL)
            try:
                await asyncio.wait_for(process.gone(), SHUTDOWN_SECONDS)
            except TimeoutError:
                raise OSError(f"process {process.pid} cannot be killed. Restart the node") from None

    async def _remove_files(self) -> None:
        if self.record.keep_as and layers.of(self.folder):
            await asyncio.to_thread(layers.freeze, self.folder, self._folders.snapshots / self.record.keep_as)
        await removal.tree(self.folder)
        if self.record.began_at_age is not None:
            libvirt.log_of(self.name).unlink(missing_ok=True)

    async def wipe_disks(self) -> None:
        """Those that are not known to be blank. Raises OSError."""
        await _all(*map(self._wipe, self.record.disks))

    async def _wipe(self, wwid: str) -> None:
        if not (proof := self._folders.wiped(wwid)).exists():
            await nvme.wipe(wwid)
            proof.touch()

    async def _give_back(self) -> None:
        """A reboot has reset every device, and may have renumbered them."""
        if self._this_boot:
            await vfio.give_back(self.record.drivers)
            if "nvidia" in self.record.drivers.values():
                await cdi.refresh()

    def let_go_of(self, functions: Collection[str], disks: Collection[str]) -> None:
        """The server has sold them again. So no repeat of this one's clean-up may touch them."""
        record = self.record
        if record.drivers.keys() & functions or set(record.disks) & set(disks):
            record.drivers = {key: driver for key, driver in record.drivers.items() if key not in functions}
            record.disks = [wwid for wwid in record.disks if wwid not in disks]
            self.save()

    def forget(self) -> None:
        """Its record goes last, since without one its companion would pass for a container."""
        if self.companion:
            self.companion.forget()
        self._folders.record(self.id).unlink(missing_ok=True)
        self._forgotten(self.id)


async def _all(*steps: Awaitable[None]) -> None:
    """Each is tried, whatever becomes of the others."""
    if faults := [str(each) for each in await asyncio.gather(*steps, return_exceptions=True) if each]:
        raise OSError("; ".join(faults))
