"""The script that the shell inside a sandbox reads on stdin, and that turns it into the command.

That shell has no privilege left, so this is the first place where a tenant's environment is safe. It is in no
process's arguments either.
"""

import os
import re
import shlex
from collections.abc import Sequence

from gpuaas.agent.drivers.base import StartFailed
from gpuaas.agent.drivers.sandbox import group
from gpuaas.agent.drivers.sandbox.accounts import Account
from gpuaas.agent.drivers.sandbox.processes import HELPER_PATH
from gpuaas.wire.hardware import Gpu
from gpuaas.wire.mounts import HOME, SENT_ARCHIVE
from gpuaas.wire.workloads import WorkloadSpec

_IDLE = ["/bin/sleep", str(2**31 - 1)]
_VENDOR_PROGRAMS = ("/usr/local/cuda/bin", "/opt/rocm/bin")
# In here, a tenant's archive can do no more than the command could. With -k it replaces no file of a volume.
_UNPACK = (
    f"PATH={HELPER_PATH} tar -xzkf {SENT_ARCHIVE} </dev/null >/dev/null 4>&- 5>&- 7<&- 8<&- 9<&- || exit"
)
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def script(spec: WorkloadSpec, gpus: Sequence[Gpu], account: Account) -> bytes:
    """Descriptor 4 is the record, and 5 the `starting` FIFO.

    A shell keeps the descriptors that a `{ }` group closes as close-on-exec copies. So the FIFO is released
    at the moment that the command starts, and the trap can still tell the record if it does not.
    Without `execfail`, bash would exit with those descriptors still closed.
    """
    environment = variables(spec, gpus, account)
    command = _IDLE if spec.command is None else spec.command
    _check(command, environment)
    exports = " ".join(f"{name}={shlex.quote(value)}" for name, value in environment.items())
    text = f"""\
{{
umask 022
[ -z "$BASH_VERSION" ] || shopt -s execfail
cd {HOME if spec.sent_folder else shlex.quote(account.home)} || exit
{_UNPACK if spec.sent_folder else ""}
unset OLDPWD
{{ echo 500 >/proc/self/oom_score_adj; }} 2>/dev/null
read -r gpuaas_uptime gpuaas_idle </proc/uptime
set -- "$gpuaas_uptime"
export {exports}
exec 7<&- 8<&- 9<&-
trap 'echo "failed $?" >&4' EXIT
echo "started $1" >&4 || exit
{{ {_exec(command)}; }} </dev/null 2>&1 4>&- 5>&-
}}
"""
    try:
        return text.encode()
    except UnicodeError:
        raise _invalid("The command or its environment is not valid Unicode.") from None


def not_started(spec: WorkloadSpec, code: int) -> StartFailed:
    program = (spec.command or _IDLE)[0]
    if code == 127:
        reason = (
            f"Command not found: {program!r}. It, and its interpreter if it is a script, must be installed "
            "in the node's system folders. To run a line of shell, use: sh -c '...'"
        )
        return StartFailed("command_not_found", reason, 127)
    reason = f"Cannot run {program!r}: it is not an executable file, or its arguments are too long."
    return StartFailed("command_not_executable", reason, 126)


def _exec(command: Sequence[str]) -> str:
    program, arguments = command[0], shlex.join(command[1:])
    if not program.startswith("-"):
        return f"exec {shlex.quote(program)} {arguments}"
    # Some shells' `exec` would take the name for an option, and others do not know `--`.
    if "/" in program:
        return f"exec ./{shlex.quote(program)} {arguments}"
    return f'exec "$(command -v -- {shlex.quote(program)} || echo /nonexistent)" {arguments}'


def variables(spec: WorkloadSpec, gpus: Sequence[Gpu], account: Account) -> dict[str, str]:
    vendor_programs = [folder for folder in _VENDOR_PROGRAMS if os.access(folder, os.X_OK)]
    defaults = {
        "PATH": os.pathsep.join([HELPER_PATH, *vendor_programs]),
        "HOME": account.home,
        "USER": account.name,
        "LOGNAME": account.name,
        "LANG": "C.UTF-8",
    }
    nvidia = [gpu.uuid for gpu in gpus if gpu.vendor == "nvidia"]
    if nvidia and all(nvidia):
        # A workload may narrow these. Widening them gains nothing, as the device files are the fence.
        uuids = ",".join(filter(None, nvidia))
        defaults |= {"CUDA_VISIBLE_DEVICES": uuids, "NVIDIA_VISIBLE_DEVICES": uuids}
    fixed = {"GPUAAS_GPU_IDS": ",".join(spec.gpu_ids)}
    if spec.group:
        defaults |= group.torch_defaults(spec.group, len(gpus), spec.env)
        fixed |= group.variables(spec.group)
    return defaults | spec.env | fixed


def _check(command: Sequence[str], environment: dict[str, str]) -> None:
    if not command or not command[0]:
        raise StartFailed("command_not_found", "The command is empty. Name a program to run.", 127)
    for name in environment:
        if not _NAME.fullmatch(name):
            raise _invalid(f"{name!r} cannot name an environment variable. Use letters, digits and _.")
    if any("\0" in text for text in (*command, *environment.values())):
        raise _invalid("The command and its environment cannot hold NUL characters.")


def _invalid(reason: str) -> StartFailed:
    return StartFailed("invalid_workload", reason)
