"""A slice's start, phase by phase. Whatever it leaves when it fails, the slice's `clean` removes."""

import asyncio
import errno
import os
import shlex
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives import serialization as encodings
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from gpuaas.agent import commands, nvme, readiness
from gpuaas.agent.discovery.host import read_host
from gpuaas.agent.discovery.text import decode, printable
from gpuaas.agent.drivers.base import Launch, StartFailed, ask
from gpuaas.agent.drivers.sandbox import launch as words
from gpuaas.agent.drivers.sandbox import mounts, users
from gpuaas.agent.drivers.sandbox.accounts import Account
from gpuaas.agent.drivers.sandbox.driver import SandboxDriver
from gpuaas.agent.drivers.slices import companion, domain, layers, libvirt, link, seed, shares, vfio
from gpuaas.agent.drivers.slices.image_cache import ImageCache
from gpuaas.agent.drivers.slices.record import Folders
from gpuaas.agent.drivers.slices.workload import Slice
from gpuaas.agent.pci import SYSFS
from gpuaas.wire.lifetimes import first_to_end
from gpuaas.wire.mounts import HOME
from gpuaas.wire.workloads import WorkloadSpec

SPARE_BYTES = 256 * layers.MIB
"""Left free, so that the agent can still write its records."""
_TELL_EVERY_SECONDS = 30
READY_TRIES, _READY_PAUSE_SECONDS = 10, 2
"""The guest's driver may still be loading."""
_GUEST_PATH = f"{commands.HELPER_PATH}:/usr/local/cuda/bin:/opt/rocm/bin"


@dataclass(frozen=True)
class Site:
    folders: Folders
    images: ImageCache
    sandboxes: SandboxDriver
    emulated: bool
    gpu_tools: asyncio.Lock


class Provisioning:
    def __init__(
        self, site: Site, made: Slice, spec: WorkloadSpec, launch: Launch, earlier: Sequence[Slice]
    ) -> None:
        assert spec.slice
        self._site, self._slice, self._spec, self._wanted = site, made, spec, spec.slice
        self._earlier = earlier
        self._launch, self._record = launch, made.record
        self._functions = [
            address
            for slot in spec.slice.slots
            for address in (*slot.functions, slot.fabric_function)
            if address
        ]
        self._disks = [slot.disk for slot in spec.slice.slots if slot.disk]

    async def run(self) -> None:
        """Raises StartFailed."""
        phases = {
            "checks": self._check,
            "vfio_bind": self._bind,
            "image": self._fetch_image,
            "cloud_init": self._write_seed,
            "disk": self._make_disks,
            "boot": self._boot,
            "readiness": self._get_ready,
        }
        for phase, step in phases.items():
            self._launch.tell(phase, None)
            try:
                # The others change the node in ways that must be seen to their end.
                if phase in ("image", "readiness"):
                    await first_to_end(step(), self._launch.stop_asked.wait())
                else:
                    await first_to_end(step(), self._keep_telling(phase))
            except OSError as error:
                raise _failure(phase, error) from error
            if self._launch.stop_asked.is_set():
                raise StartFailed("start_timeout", "It was stopped before it was ready.")

    async def _keep_telling(self, phase: str) -> None:
        """A first wipe, or pinning much memory, may take longer than the server waits for a word."""
        while True:
            await asyncio.sleep(_TELL_EVERY_SECONDS)
            self._launch.tell(phase, None)

    async def _check(self) -> None:
        spec, gpus = self._spec, self._record.gpus
        own = {"PATH": _GUEST_PATH, "USER": users.NAME, "LOGNAME": users.NAME}
        self._variables = words.variables(spec, gpus, Account(users.NAME, HOME, {}), own)
        words.check(spec.command or ["true"], self._variables)
        self._slice.save()
        if shutil.disk_usage(self._site.folders.disks).free < SPARE_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        for each in self._earlier:
            each.let_go_of(self._functions, self._disks)
        self._drivers = vfio.drivers_of(self._functions)
        for wwid in self._disks:
            with nvme.claimed(wwid):
                pass
        self._binds = (await mounts.prepare(self._site.sandboxes.host, spec))[: len(spec.volumes)]
        on_driver = [gpu for gpu in gpus if gpu.pci_address in self._drivers and not gpu.vfio_only]
        for gpu in on_driver:
            if gpu.vendor == "nvidia":
                with suppress(OSError):
                    await commands.call("nvidia-smi", "--id", gpu.id, "--persistence-mode", "0")
        self._device_files = [file for gpu in on_driver for file in gpu.device_files]

    async def _bind(self) -> None:
        async with self._site.gpu_tools:
            if holders := await asyncio.to_thread(vfio.holders, self._device_files):
                raise OSError(f"its GPU is held open on the node by {', '.join(holders)}")
            self._record.drivers = self._drivers
            self._slice.save()
            await vfio.take(self._functions)

    async def _fetch_image(self) -> None:
        if isinstance(source := self._wanted.source, str):
            self._source = self._site.folders.snapshots / source
            if not self._source.exists():
                raise StartFailed(
                    "snapshot_not_found", "Its node no longer has the snapshot. Choose another."
                )
        else:
            self._source = await self._site.images.get(source, lambda done: self._launch.tell("image", done))

    async def _write_seed(self) -> None:
        key, spec, folder = Ed25519PrivateKey.generate(), self._spec, self._slice.folder
        private = key.private_bytes(
            encodings.Encoding.PEM, encodings.PrivateFormat.OpenSSH, encodings.NoEncryption()
        )
        public = key.public_key().public_bytes(encodings.Encoding.OpenSSH, encodings.PublicFormat.OpenSSH)
        beside = await self._site.sandboxes.start(companion.spec_for(spec, private.decode()), ())
        self._slice.companion = beside
        assert beside.init
        self._namespace, self._cards = beside.init, await link.cards(spec, beside.init)
        folder.mkdir()
        os.chown(folder, 0, await libvirt.qemu_gid())
        folder.chmod(0o710)
        uid = self._site.sandboxes.volume_owner(spec.project_id or spec.id)
        assert uid
        seed.write(folder / domain.SEED, spec, self._cards, uid, public.decode())

    async def _make_disks(self) -> None:
        needed_mib = -(-await layers.size_bytes(self._source) // layers.MIB)
        # A snapshot keeps its size, so that a slice can be made smaller.
        if needed_mib > self._wanted.disk_mib and not isinstance(self._wanted.source, str):
            reason = f"Its image needs {needed_mib} MiB of disk, and it has {self._wanted.disk_mib}. Choose another."
            raise StartFailed("image_too_large", reason)
        size_mib = max(needed_mib, self._wanted.disk_mib)
        self._root_disk = await layers.stack(self._source, self._slice.folder, size_mib)
        self._record.disks = self._disks
        self._slice.save()
        await self._slice.wipe_disks()
        for wwid in self._disks:
            self._site.folders.wiped(wwid).unlink()

    async def _boot(self) -> None:
        made, host = self._slice, self._site.sandboxes.host
        assert made.companion
        for number, bind in enumerate(self._binds):
            self._record.helpers.append(shares.serve(host, bind, domain.share_socket(made.folder, number)))
            made.save()
        (file := made.folder / "domain.xml").write_bytes(
            domain.definition(
                self._spec,
                made.folder,
                root_disk=self._root_disk,
                scratch_disks=list(map(nvme.device, self._disks)),
                cards=self._cards,
                host_cpus={node.id: node.cpus for node in read_host(made.folder, SYSFS).numa_nodes},
                emulated=self._site.emulated,
            )
        )
        qemu = self._record.qemu = await libvirt.create_paused(made.name, file)
        made.save()
        await link.plug_in(self._namespace, self._cards)
        await companion.brief(made.companion, self._spec, self._variables)
        await libvirt.virsh("resume", made.name)
        made.listen()
        try:
            async with asyncio.timeout(self._wanted.boot_seconds):
                waits = (
                    companion.until_connected(made.companion),
                    qemu.gone(),
                    self._launch.stop_asked.wait(),
                )
                await first_to_end(*waits)
        except TimeoutError:
            raise self._no_boot("boot_timeout", f"did not come up in {self._wanted.boot_seconds} s") from None
        if not qemu.running():
            raise self._no_boot("boot_failed", "stopped while it booted")

    def _no_boot(self, code: str, what: str) -> StartFailed:
        said = printable(_end_of(self._slice.folder / domain.BOOT_LOG))[-300:]
        console = f'Its console last showed: "{said}"' if said else "Its console showed nothing."
        return StartFailed(code, f"Its guest {what}. An image needs cloud-init and sshd. {console}")

    async def _get_ready(self) -> None:
        made, spec = self._slice, self._spec
        assert made.companion
        check = readiness.on_the_bus([slot.pci_id for slot in self._wanted.slots if slot.pci_id])
        if complaint := await readiness.complaint(made.enter, check):
            raise readiness.failure(complaint)
        for _ in range(READY_TRIES):
            if not (
                complaint := await readiness.complaint(made.enter, readiness.script(made.gpus, in_guest=True))
            ):
                break
            await asyncio.sleep(_READY_PAUSE_SECONDS)
        else:
            raise readiness.failure(complaint or "")
        for number, each in enumerate(spec.volumes):
            if (await ask(made.enter, f"grep -q '^{seed.share_tag(number)} ' /proc/mounts"))[0]:
                reason = (
                    f"Its guest did not mount the volume {each.name}. An image needs a kernel with virtiofs."
                )
                raise StartFailed("volume_unavailable", reason)
        await companion.hand_over(made.companion, spec)
        if spec.command and (await ask(made.enter, f"cd; command -v -- {shlex.quote(spec.command[0])}"))[0]:
            raise words.not_started(spec.command[0], 127, "its image")


def _end_of(file: Path) -> str:
    with suppress(OSError), file.open("rb") as log:
        log.seek(max(0, file.stat().st_size - 2048))
        return decode(log.read(2048))
    return ""


def _failure(phase: str, error: OSError) -> StartFailed:
    if error.errno in (errno.ENOSPC, errno.EDQUOT) or os.strerror(errno.ENOSPC) in str(error):
        return StartFailed("disk_full", "Its node's disk is full. Try again, or tell an admin.")
    return StartFailed(
        "slice_failed", f"It failed in the phase {phase}: {error}. Try again, or tell an admin."
    )
