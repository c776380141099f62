"""The versions that a node was updated to, and the launcher that runs one of them.

The installed package is never changed. An update is a folder that goes ahead of it on Python's path, and is on trial
until the server has answered a few of its heartbeats. The launcher is of the installed version, so
no update can break the way back.
"""

import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import msgspec

from gpuaas.wire import build
from gpuaas.wire.files import write_private

LAUNCHED = "GPUAAS_AGENT_LAUNCHED"
RESTART_CODE = 75
TRIAL_SECONDS = 180
_SOON_SECONDS, _MOST_CRASHES = 3600, 3
_PR_SET_PDEATHSIG = 1


class State(msgspec.Struct, kw_only=True):
    installed: str
    current: str
    on_trial: str | None = None
    """The id of the order."""
    previous: str | None = None
    crashes: int = 0
    """Of the current version, in a row, and each soon after its start."""
    failures: dict[str, str] = {}
    """Of the last order that failed its trial, by its id."""


def folder_of(state_dir: Path, version: str = "") -> Path:
    return state_dir / "releases" / version


def load(state_dir: Path) -> State:
    """Once the operator has installed another version, that one counts."""
    try:
        state = msgspec.json.decode((folder_of(state_dir) / "state.json").read_bytes(), type=State)
    except FileNotFoundError:
        state = None
    if state and (LAUNCHED in os.environ or state.installed == build.version()):
        return state
    return State(installed=build.version(), current=build.version())


def save(state_dir: Path, state: State) -> None:
    folder_of(state_dir).mkdir(mode=0o700, exist_ok=True)
    write_private(folder_of(state_dir) / "state.json", msgspec.json.encode(state))


def environment(folder: Path) -> dict[str, str]:
    path = os.pathsep.join(filter(None, (str(folder), os.environ.get("PYTHONPATH"))))
    return {**os.environ, "PYTHONPATH": path}


def needs_launcher(state_dir: Path) -> bool:
    return LAUNCHED not in os.environ and (state := load(state_dir)).current != state.installed


def start_afresh() -> None:
    if LAUNCHED in os.environ:
        sys.exit(RESTART_CODE)
    os.execv(sys.executable, [sys.executable, "-P", "-m", "gpuaas", *sys.argv[1:]])


def launch(state_dir: Path) -> int:
    """Runs this same command with the current version, and gives its exit code."""
    state, stopping = load(state_dir), False
    agent = subprocess.Popen(
        [sys.executable, "-P", "-m", "gpuaas", *sys.argv[1:]],
        env=environment(folder_of(state_dir, state.current)) | {LAUNCHED: "1"},
        preexec_fn=lambda: ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
    )

    def pass_on(number: int, _frame: object) -> None:
        nonlocal stopping
        stopping = True
        agent.send_signal(number)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, pass_on)
    deadline = time.monotonic() + TRIAL_SECONDS
    while state.on_trial and load(state_dir).on_trial == state.on_trial and not stopping:
        if (code := agent.poll()) is not None or time.monotonic() > deadline:
            agent.kill()
            agent.wait()
            how = (
                f"did not reach the server in {TRIAL_SECONDS} s"
                if code is None
                else f"ended with code {code}"
            )
            failures = {state.on_trial: f"The new agent {how}, so the node went back to {state.previous}."}
            save(state_dir, State(installed=state.installed, current=state.previous or "", failures=failures))
            start_afresh()
        time.sleep(0.1)
    if agent.wait() == RESTART_CODE and not stopping:
        start_afresh()
    if agent.returncode and not stopping:
        _note_crash(state_dir, soon=time.monotonic() < deadline + _SOON_SECONDS)
    return agent.returncode if agent.returncode >= 0 else 128 - agent.returncode


def _note_crash(state_dir: Path, *, soon: bool) -> None:
    """An agent that keeps dying cannot be told to go back, so it is taken back here."""
    state = load(state_dir)
    state.crashes = state.crashes + 1 if soon else 0
    if state.crashes >= _MOST_CRASHES:
        state = State(installed=state.installed, current=state.previous or state.installed)
    save(state_dir, state)
