"""The agent as a systemd service."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from gpuaas.wire.problem import Problem

NAME = "gpuaas-agent.service"
_FILE = Path("/etc/systemd/system", NAME)


def unit(options: Sequence[str]) -> str:
    command = " ".join(map(_quoted, [sys.executable, "-P", "-m", "gpuaas", "agent", "run", *options]))
    return f"""\
[Unit]
Description=gpuaas node agent
Wants=network-online.target
After=network-online.target libvirtd.service virtqemud.service nvidia-persistenced.service

[Service]
ExecStart={command}
Restart=always
RestartSec=5
# Workloads outlive the agent.
KillMode=process
OOMScoreAdjust=-900
TasksMax=infinity
LimitNOFILE=1048576
LimitMEMLOCK=infinity

[Install]
WantedBy=multi-user.target
"""


def _quoted(word: str) -> str:
    """As in systemd.service(5), where % and $ are special even within quotes."""
    escapes = {"\\": "\\\\", '"': '\\"', "\n": "\\n", "%": "%%", "$": "$$"}
    return f'"{word.translate(str.maketrans(escapes))}"'


def require_running() -> None:
    if not Path("/run/systemd/system").is_dir():
        raise Problem("This machine does not run systemd. Have its init start `gpuaas agent run`.")


def install(options: Sequence[str]) -> None:
    require_running()
    _FILE.write_text(unit(options))
    for words in (["daemon-reload"], ["enable", "--quiet", NAME], ["restart", NAME]):
        if subprocess.run(["systemctl", *words]).returncode:
            raise Problem(f"`systemctl {' '.join(words)}` failed. See `journalctl -u {NAME}`.")
