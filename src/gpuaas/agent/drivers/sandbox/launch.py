"""The script that the shell inside a sandbox reads on stdin, and that turns it into the command.

That shell has no privilege left, so this is the first place where a tenant's environment is safe. It is in no
process's arguments either.
"""

import os
import re
import shlex
from collections.abc import Mapping, Sequence

from gpuaas.agent import readiness
from gpuaas.agent.commands import HELPER_PATH
from gpuaas.agent.drivers.base import StartFailed
from gpuaas.agent.drivers.sandbox import group
from gpuaas.agent.drivers.sandbox.accounts import Account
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
    check(command, environment)
    if looking := readiness.script(gpus):
        looking = f'echo "checking true" >&4\n(\n{looking}) </dev/null >&2 4>&- 5>&- 7<&- 8<&- 9<&- || exit'
    text = f"""\
{{
umask 022
[ -z "$BASH_VERSION" ] || shopt -s execfail
cd {HOME if spec.sent_folder and spec.user else shlex.quote(account.home)} || exit
{_UNPACK if spec.sent_folder else ""}
unset OLDPWD
{{ echo 500 >/proc/self/oom_score_adj; }} 2>/dev/null
{looking}
read -r gpuaas_uptime gpuaas_idle </proc/uptime
set -- "$gpuaas_uptime"
{exports(environment)}
exec 7<&- 8<&- 9<&-
trap 'echo "failed $?" >&4' EXIT
echo "started $1" >&4 || exit
{{ {_exec(command)}; }} </dev/null 2>&1 4>&- 5>&-
}}
"""
    return text.encode()


def exports(environment: Mapping[str, str]) -> str:
    return "export " + " ".join(f"{name}={shlex.quote(value)}" for name, value in environment.items())


def not_started(program: str, code: int, where: str = "the node's system folders") -> StartFailed:
    if code == 127:
        reason = (
            f"Command not found: {program!r}. It, and its interpreter if it is a script, must be installed "
            f"in {where}. To run a line of shell, use: sh -c '...'"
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


def variables(
    spec: WorkloadSpec, gpus: Sequence[Gpu], account: Account, of_image: Mapping[str, str] | None = None
) -> dict[str, str]:
    vendor_programs = [folder for folder in _VENDOR_PROGRAMS if os.access(folder, os.X_OK)]
    defaults = {
        "PATH": os.pathsep.join([HELPER_PATH, *vendor_programs]),
        "HOME": account.home,
        "USER": account.name,
        "LOGNAME": account.name,
        "LANG": "C.UTF-8",
    }
    if of_image is not None:
        if not spec.user:
            del defaults["USER"], defaults["LOGNAME"]
        defaults |= {name: value for name, value in of_image.items() if _NAME.fullmatch(name)}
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


def check(command: Sequence[str], environment: dict[str, str]) -> None:
    if not command or not command[0]:
        raise StartFailed("command_not_found", "The command is empty. Name a program to run.", 127)
    for name in environment:
        if not _NAME.fullmatch(name):
            raise _invalid(f"{name!r} cannot name an environment variable. Use letters, digits and _.")
    texts = "".join((*command, *environment.values()))
    if "\0" in texts:
        raise _invalid("The command and its environment cannot hold NUL characters.")
    try:
        texts.encode()
    except UnicodeError:
        raise _invalid("The command or its environment is not valid Unicode.") from None


def _invalid(reason: str) -> StartFailed:
    return StartFailed("invalid_workload", reason)
