"""Builds the console into the wheel, so that an install from git has it. `GPUAAS_SKIP_CONSOLE=1` leaves it out."""

import asyncio
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).parent
SOURCES = ROOT / "console"
BUILT = ROOT / "src/gpuaas/server/console/built"
_INPUTS = (".npmrc", "*.json", "*.html", "*.ts", "src/**/*.*")
_KEPT_BUILDS = 5


class ConsoleHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        shutil.rmtree(BUILT, ignore_errors=True)
        if os.environ.get("GPUAAS_SKIP_CONSOLE", "") not in ("", "0"):
            return
        # The package is not installed yet, and fetches programs in a process of its own.
        sys.path.insert(0, str(ROOT / "src"))
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (sys.path[0], os.environ.get("PYTHONPATH"))))
        shutil.copytree(_cached_build(), BUILT)


def _cached_build() -> Path:
    from gpuaas.agent.programs import cache_dir

    files = sorted({file for pattern in _INPUTS for file in SOURCES.glob(pattern) if file.is_file()})
    digest = hashlib.sha256()
    for file in files:
        digest.update(f"{file.relative_to(SOURCES)} {hashlib.sha256(file.read_bytes()).hexdigest()}".encode())
    builds = cache_dir() / "console"
    cached = builds / digest.hexdigest()[:32]
    if not cached.exists():
        builds.mkdir(parents=True, exist_ok=True)
        for old in sorted(builds.glob("[!.]*"), key=lambda each: -each.stat().st_mtime)[_KEPT_BUILDS:]:
            shutil.rmtree(old, ignore_errors=True)
        # In a copy, which leaves a developer's node_modules alone.
        with tempfile.TemporaryDirectory(prefix=".", dir=builds) as work:
            for file in files:
                copy = Path(work, file.relative_to(SOURCES))
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
            _build(Path(work))
            # Another install may have been quicker.
            with suppress(OSError):
                Path(work, "dist").rename(cached)
    return cached


def _build(work: Path) -> None:
    # Vite would follow a developer's NODE_ENV, and the cache would keep that build.
    environment = {**os.environ, "PATH": search_path(), "NODE_ENV": "production"}
    for arguments in (["ci", "--omit=dev", "--ignore-scripts"], ["run", "build", "--", "--outDir", "dist"]):
        if subprocess.run(["npm", *arguments], cwd=work, env=environment).returncode:
            sys.exit(
                "The console did not build, for the reason above. GPUAAS_SKIP_CONSOLE=1 installs without it."
            )


def search_path() -> str:
    """A PATH that has npm, and a Node that Vite runs on."""
    from gpuaas.agent.programs import fetch

    path = os.environ.get("PATH", os.defpath)
    if shutil.which("node") and shutil.which("npm"):
        said = subprocess.run(["node", "--version"], capture_output=True, text=True).stdout
        version = tuple(map(int, re.findall(r"\d+", said)))
        if (20, 19) <= version < (21,) or version >= (22, 12):
            return path
    return f"{asyncio.run(fetch('nodejs=22'))}{os.pathsep}{path}"
