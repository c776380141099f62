"""The shell that outlives the agent. It writes the same record as a sandbox's does.

supervisor ─┬─ relay    copies the output pipe to the log
            └─ holder   has the volumes mounted, in a namespace of its own ── shell, which becomes the command
"""

import shlex
from collections.abc import Sequence

from gpuaas.agent.drivers.metal import account
from gpuaas.agent.drivers.sandbox.cgroups import Cgroup
from gpuaas.agent.drivers.sandbox.host import Host
from gpuaas.agent.drivers.sandbox.mounts import Bind
from gpuaas.agent.drivers.sandbox.supervisor import join

OUTPUT_WRITER, ERRORS, OUTPUT_READER, ALIVE, GATE, UID_LEASE = 0, 2, 3, 6, 8, 9


def script(host: Host, cgroups: list[Cgroup], uid: int, groups: Sequence[int], binds: Sequence[Bind]) -> str:
    """The workload's folder is its first argument."""
    mounts = "".join(
        shlex.join(["mount", "--bind", "-o", f"nosuid,nodev{',ro' * each.read_only}", each.source, each.path])
        + " || exit\n"
        for each in binds
    )
    others = f"--groups={','.join(map(str, groups))}" if groups else "--clear-groups"
    holder = f"""\
{mounts}echo "{{\\"child-pid\\": $$}}" >>record
(
    exec 5<>starting
    echo >&8
    read -r _ <&8 || exit
    {join(cgroups)}
    ulimit -l unlimited 2>/dev/null
    exec setpriv --reuid={uid} --regid={uid} {others} {shlex.quote(host.shell)} -s >&0 <start 4>>record
)
exit $?
"""
    return f"""\
cd "$1" || exit
{join(host.cgroups.keepers)}
until cat; do sleep 1; done <&3 >>output 6>&- 8>&- &
unshare --mount --propagation=slave {shlex.join([host.shell, "-c", holder])} 3<&- 6>&- 9<&-
code=$?
read -r now _ </proc/uptime
echo "ended [$code, $now]" >>record
exec <&- 3<&- 8>&-
{shlex.join(account.kill_all(uid))} 6>&- 9<&- 2>/dev/null
wait
"""
