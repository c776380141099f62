"""What cloud-init finds at a guest's boot, on a NoCloud disc. It holds no secret.

The user data is a boothook, which runs at every boot and keeps its files in memory. So a clone or a resized slice
inherits nothing of how the last one was reached.
"""

import io
import json
import shlex
from collections.abc import Sequence
from pathlib import Path

import pycdlib

from gpuaas.agent.drivers.sandbox import firewall, group, users, view
from gpuaas.agent.drivers.slices import companion, link, telemetry
from gpuaas.wire.mounts import HOME
from gpuaas.wire.workloads import WorkloadSpec

_MARK = "# gpuaas"
_SSHD = f"""\
Port {companion.PORT}
HostKey /run/gpuaas/host_key
AuthorizedKeysFile /run/gpuaas/authorized_keys
AuthenticationMethods publickey
AllowUsers {users.NAME}
AcceptEnv GPUAAS_SCRIPT
MaxSessions 1024
PidFile none
StrictModes no
"""
_AUTOLOGIN = f"""\
[Service]
ExecStart=
ExecStart=-/sbin/agetty --autologin {users.NAME} --keep-baud 115200 %I $TERM
"""


def write(file: Path, spec: WorkloadSpec, cards: Sequence[link.Card], uid: int, public_key: str) -> None:
    texts = {
        "meta-data": json.dumps({"instance-id": spec.id, "local-hostname": view.hostname(spec)}),
        "network-config": json.dumps({"version": 1, "config": list(map(_network, cards))}),
        "user-data": _boothook(spec, uid, public_key),
    }
    disc = pycdlib.PyCdlib()
    disc.new(vol_ident="CIDATA", rock_ridge="1.09")
    for number, (name, text) in enumerate(texts.items()):
        data = text.encode()
        disc.add_fp(io.BytesIO(data), len(data), f"/FILE{number}.;1", rr_name=name)
    disc.write(str(file))
    disc.close()


def share_tag(number: int) -> str:
    return f"volume{number}"


def _network(card: link.Card) -> dict[str, object]:
    subnet: dict[str, object] = {"type": "static", "address": f"{card.address}/{card.subnet.prefixlen}"}
    if card.address == link.ADDRESS:
        subnet |= {"gateway": str(link.GATEWAY), "dns_nameservers": [str(firewall.RESOLVER)]}
    return {
        "type": "physical",
        "name": card.name,
        "mac_address": card.mac,
        "mtu": card.mtu,
        "subnets": [subnet],
    }


def _put(path: str, text: str, how: str = ">") -> str:
    return f"printf %s {shlex.quote(text)} {how}{path}"


def _mount(number: int, path: str, read_only: bool) -> str:
    place = shlex.quote(path)
    made_by = f"su {users.NAME} -c {shlex.quote(f'mkdir -p {place}')} 2>/dev/null || mkdir -p {place}"
    return f"{made_by}; mount -t virtiofs -o {'ro' if read_only else 'rw'} {share_tag(number)} {place}"


def _boothook(spec: WorkloadSpec, uid: int, public_key: str) -> str:
    name, user = view.hostname(spec), users.NAME
    hosts = group.hosts(spec.group, name) if spec.group else f"{link.ADDRESS} {name}\n"
    mounts = "\n".join(_mount(number, each.path, each.read_only) for number, each in enumerate(spec.volumes))
    return f"""\
#cloud-boothook
#!/bin/sh
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
umask 022
mkdir /run/gpuaas || exit 0
mkdir -p {companion.RUN} /run/sshd /etc/sudoers.d /run/systemd/system/serial-getty@.service.d

if ! grep -q '^{user}:' /etc/passwd; then
    echo "{user}:x:{uid}:{uid}::{HOME}:$(command -v bash || echo /bin/sh)" >>/etc/passwd
    echo '{user}:*:1::::::' >>/etc/shadow
    echo '{user}:x:{uid}:' >>/etc/group
    sed -i -E '/^(video|render):/ {{ s/([^:])$/\\1,/; s/$/{user}/; }}' /etc/group
    mkdir -p {HOME} && cp -a /etc/skel/. {HOME}
    chown -R {user}: {HOME}
    # It is indexed by uid, and would look half a terabyte long.
    rm -f /var/log/lastlog
fi
echo '{user} ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/gpuaas
chown {user}: {companion.RUN}

hostname {shlex.quote(name)}
touch /etc/hosts
sed -i '/{_MARK}$/d' /etc/hosts
grep -qw localhost /etc/hosts || printf '127.0.0.1 localhost\\n::1 localhost\\n' >>/etc/hosts
{_put("/etc/hosts", "".join(f"{line} {_MARK}{chr(10)}" for line in hosts.splitlines()), ">>")}
[ -L /etc/resolv.conf ] || echo 'nameserver {firewall.RESOLVER}' >/etc/resolv.conf
{mounts}

{_put("/run/gpuaas/authorized_keys", public_key)}
{_put("/run/gpuaas/sshd_config", _SSHD)}
{_put("/run/gpuaas/telemetry", telemetry.IN_GUEST)}
{_put("/run/systemd/system/serial-getty@.service.d/gpuaas.conf", _AUTOLOGIN)}
ssh-keygen -q -t ed25519 -N '' -f /run/gpuaas/host_key
keep() {{
    unit=gpuaas-$1; shift
    if [ -d /run/systemd/units ]; then
        systemd-run --no-block --unit "$unit" -p Restart=always -p LimitMEMLOCK=infinity -p TasksMax=infinity \\
            -p OOMPolicy=continue "$@"
    else
        setsid "$@" </dev/null >/dev/null 2>&1 &
    fi
}}
[ ! -d /run/systemd/units ] || systemctl daemon-reload
# The distribution's own sshd removes its folder when it stops.
keep sshd /bin/sh -c 'mkdir -p /run/sshd; exec "$0" -D -f /run/gpuaas/sshd_config' "$(command -v sshd)"
keep telemetry /bin/sh /run/gpuaas/telemetry
"""
