"""With shell scripts for Node and npm. `e2e/test_up.py` runs the real build."""

import importlib.util
import sys

import pytest

from gpuaas.agent import programs
from tests.rigs.components import ROOT


@pytest.fixture
def hook(tmp_path, monkeypatch):
    spec = importlib.util.spec_from_file_location("hatch_build", ROOT / "hatch_build.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    module.SOURCES, module.BUILT = tmp_path / "console", tmp_path / "built"
    module.SOURCES.mkdir()

    async def fetch(spec):
        return tmp_path / spec

    monkeypatch.setattr(programs, "fetch", fetch)
    # The hook changes these two.
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("PYTHONPATH", "")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("GPUAAS_SKIP_CONSOLE", raising=False)
    return module


def install(folder, **scripts):
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\nPATH=/usr/bin:/bin\n{script}\n")
        (folder / name).chmod(0o755)


@pytest.mark.parametrize("version", ["v20.19.0", "v22.12.0", "v24.1.0"])
def test_the_machines_node_is_used_if_vite_runs_on_it(hook, tmp_path, version):
    install(tmp_path, node=f"echo {version}", npm="")
    assert hook.search_path() == str(tmp_path)


@pytest.mark.parametrize(
    "scripts",
    [
        *(
            {"node": f"echo {version}", "npm": ""}
            for version in ("v18.20.4", "v20.18.3", "v21.7.3", "v22.11.0")
        ),
        {"node": "exit 1", "npm": ""},
        {"node": "echo v24.1.0"},
        {},
    ],
    ids=str,
)
def test_node_is_fetched_and_put_first_where_it_is_old_broken_or_incomplete(hook, tmp_path, scripts):
    install(tmp_path, **scripts)
    assert hook.search_path() == f"{tmp_path}/nodejs=22:{tmp_path}"


def test_a_build_is_kept_until_its_sources_change_and_can_be_skipped(hook, tmp_path, monkeypatch):
    def build():
        hook.ConsoleHook.initialize(None, "standard", {})
        return hook.BUILT.exists() and (hook.BUILT / "index.html").read_text()

    monkeypatch.setenv("NODE_ENV", "development")
    (hook.SOURCES / "index.html").write_text("first")
    npm = "mkdir -p dist; { cat index.html; printf ' for %s' $NODE_ENV; } > dist/index.html"
    install(tmp_path, node="echo v24.1.0", npm=npm)
    assert build() == "first for production"
    install(tmp_path, npm="exit 1")
    assert build() == "first for production"
    monkeypatch.setenv("GPUAAS_SKIP_CONSOLE", "1")
    assert not build()
    monkeypatch.setenv("GPUAAS_SKIP_CONSOLE", "0")
    (hook.SOURCES / "index.html").write_text("second")
    with pytest.raises(SystemExit, match="GPUAAS_SKIP_CONSOLE=1 installs without it"):
        build()
