"""Finding out what this machine offers."""

import dataclasses
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from gpuaas.agent.drivers.sandbox import cgroups, seccomp, toolchain, users
from gpuaas.agent.drivers.sandbox.host import Host
from gpuaas.agent.store import Store
from gpuaas.wire.mounts import SYSTEM_FOLDERS
from gpuaas.wire.problem import Problem


async def survey(state_dir: Path, store: Store, hidden: Sequence[Path]) -> Host:
    """The host without outbound network."""
    try:
        os.close(os.pidfd_open(os.getpid()))
    except OSError as error:
        raise Problem(f"Sandboxes need Linux 5.4 or newer, with pidfd_open ({error.strerror}).") from None
    ids = users.spare_ids()
    cells = state_dir / "cells"
    cells.mkdir(mode=0o700, exist_ok=True)
    # Made now, because a full disk must not cost a workload its files.
    store.homes.mkdir(mode=0o700, exist_ok=True)
    private = tuple(folder.resolve() for folder in (state_dir, store.root, *hidden))
    return Host(
        cells=cells,
        store=store,
        private=private,
        hidden=_hidden(private),
        boot_id=Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
        ids=ids,
        shell=toolchain.shell(),
        bwrap=await toolchain.bubblewrap(),
        setpriv=await toolchain.setpriv() if ids else None,
        seccomp=_write_filter(state_dir),
        slirp4netns=None,
        nsenter=None,
        cgroups=cgroups.set_up(f"gpuaas-{hashlib.sha256(bytes(state_dir)).hexdigest()[:12]}"),
    )


async def with_network(host: Host) -> Host:
    try:
        os.close(os.open("/dev/net/tun", os.O_RDWR))
    except OSError as error:
        raise Problem(
            f"Cannot open /dev/net/tun ({error.strerror}). Load the tun module, and give that file mode 666."
        ) from None
    nsenter = toolchain.from_util_linux("nsenter")
    return dataclasses.replace(host, nsenter=nsenter, slirp4netns=await toolchain.slirp4netns())


def _hidden(folders: Sequence[Path]) -> tuple[Path, ...]:
    # Service accounts often have a home such as / or /usr/sbin, which is nobody's own.
    shared = {Path(folder).resolve() for folder in ("/", "/usr/bin", "/usr/sbin", *SYSTEM_FOLDERS)}
    homes = {home.resolve() for home in users.operator_homes()} - shared
    return tuple(homes | set(folders))


def _write_filter(state_dir: Path) -> Path | None:
    program = seccomp.program()
    if program is None:
        return None
    # Replaced in one step: a start that the last agent left under way may be reading it.
    draft = state_dir / "seccomp.new"
    draft.write_bytes(program)
    return draft.replace(state_dir / "seccomp.bpf")
