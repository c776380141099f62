"""The shell that outlives the agent: it starts a cell's processes, relays the output and records the end.

It is a shell because that starts in half a millisecond and is on every machine. No tenant's text reaches it.

    supervisor ─┬─ relay         copies the output pipe to the log
                ├─ slirp4netns   exits when the output pipe closes
                └─ bwrap ── init ── shell, which becomes the command
                   or, for an image, podman

Until the agent writes a line to the gate, nothing of a workload exists. If the gate closes first, because the
agent has gone, the supervisor removes the cell. The sandbox dies with the supervisor.
"""

import shlex

from gpuaas.agent.drivers.sandbox import network, users
from gpuaas.agent.drivers.sandbox.accounts import Ids
from gpuaas.agent.drivers.sandbox.cgroups import Cgroup
from gpuaas.agent.drivers.sandbox.host import Host

# The descriptors that it starts with. The script uses these numbers, and a shell can name only 0 to 9.
# The gate is a socket, so it must not be stdin: bash would think that sshd started it, and run ~/.bashrc.
OUTPUT_WRITER, HELPER_READY, ERRORS, OUTPUT_READER, GATE = 0, 1, 2, 3, 4
NODE_NETWORK, ALIVE, NETWORK_NAMESPACE, USER_NAMESPACE, UID_LEASE = 5, 6, 7, 8, 9


def script(host: Host, cgroups: list[Cgroup], fixed: Ids | None) -> str:
    """The cell's folder is its first argument.

    A root agent starts it inside the cell's network namespace, which saves each start one program. An
    ordinary user cannot enter that namespace without leaving its user namespace for good.
    """
    moving_in = join(cgroups)
    remove_cgroups = shlex.join(["rmdir", *(cgroup.path for cgroup in cgroups)]) if cgroups else ":"
    filter_file = shlex.quote(str(host.seccomp or "/dev/null"))
    return f"""\
cd "$1" || exit
{join(host.cgroups.keepers)}
until cat; do sleep 1; done <&3 >>output 4>&- 7<&- 8<&- &
{_helper(host, moving_in)}
exec >/dev/null 3<&-
(
    {moving_in}
    exec 5<>starting
    echo >&4
    read -r groups memlock <&4 || exit
    [ -z "$memlock" ] || ulimit -l unlimited 2>/dev/null || ulimit -l "$(ulimit -H -l)"
    [ ! -e container ] || . ./container
    exec {_sandbox(host, fixed)} >&0 <start 3<arguments 4>>record 6>>record 9<{filter_file}
)
code=$?
read -r now _ </proc/uptime
echo "ended [$code, $now]" >>record
exec <&- 4>&- 7<&- 8<&-
wait
[ -e start ] || {{ {remove_cgroups} && rm -rf "$1"; }}
"""


def join(cgroups: list[Cgroup]) -> str:
    return "; ".join(f"echo 0 >{shlex.quote(cgroup.entrance)} || exit" for cgroup in cgroups)


def _helper(host: Host, moving_in: str) -> str:
    if host.slirp4netns is None or host.nsenter is None:
        return ""
    enter = [host.nsenter, f"--user=/proc/self/fd/{USER_NAMESPACE}"]
    enter.append(f"--net=/proc/self/fd/{NODE_NETWORK}" if host.ids else "--preserve-credentials")
    helper = network.helper_command(
        host.slirp4netns, namespace_fd=NETWORK_NAMESPACE, ready_fd=4, exit_fd=OUTPUT_READER
    )
    return f"""\
(
    {moving_in}
    exec {shlex.join([*enter, *helper])} </dev/null 4>&1 >/dev/null 9<&-
) &
echo "helper $!" >>record"""


def _sandbox(host: Host, fixed: Ids | None) -> str:
    """Root's bubblewrap stays root to reach the cell's folder. The first program inside gives that up."""
    words = []
    if host.nsenter and host.ids is None:
        words += [host.nsenter, "--preserve-credentials", f"--user=/proc/self/fd/{USER_NAMESPACE}"]
        words += [f"--net=/proc/self/fd/{NETWORK_NAMESPACE}"]
    words += [host.bwrap, "--args", "3", "--info-fd", "6", *(["--seccomp", "9"] if host.seccomp else [])]
    shell = shlex.join([host.shell, "-s"])
    if host.setpriv is None:
        return f"{shlex.join(words)} {shell}"
    user, group = fixed or (users.NAME, users.NAME)
    words += [*host.setpriv, f"--reuid={user}", f"--regid={group}"]
    return f'{shlex.join(words)} "$groups" {shell}'
