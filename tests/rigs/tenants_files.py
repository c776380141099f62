"""Real agents with real sandboxes, beside the server in the test's process, and what tests of files need."""

import asyncio
import io
import os
import subprocess
import tarfile

from gpuaas.agent import identity
from gpuaas.wire.protocol import JoinToken
from tests.agent.drivers.machine import mount, open_python_to_everyone
from tests.agent.drivers.rig import ORDINARY_UID
from tests.rigs.cloud import until
from tests.rigs.processes import GPUAAS


class AgentProcess:
    def __init__(self, cloud, name, folder, ordinary):
        self._cloud, self.name, self.folder, self.ordinary = cloud, name, folder, ordinary
        self.process = None

    async def join(self, labels, disk_mib):
        self.folder.mkdir(mode=0o700)
        if disk_mib:
            mount("tmpfs", self.folder, "tmpfs", options=f"size={disk_mib}m,mode=700")
        invitation = await self._cloud.admin.post("admin/nodes", {"name": self.name, "labels": labels})
        self.id = invitation["id"]
        await identity.join(
            self.folder, invitation["agent_address"], JoinToken.parse(invitation["join_token"])
        )
        if self.ordinary:
            open_python_to_everyone()
            for path in (self.folder, *self.folder.iterdir()):
                os.chown(path, ORDINARY_UID, ORDINARY_UID)

    async def start(self):
        user = {"user": ORDINARY_UID, "group": ORDINARY_UID, "extra_groups": []} if self.ordinary else {}
        words = [GPUAAS, "agent", "run", "--state-dir", self.folder, "--fake-gpus", "2"]
        self.process = subprocess.Popen(words, stdin=subprocess.DEVNULL, umask=0o077, cwd="/", **user)
        await until(self._in_service)

    async def _in_service(self):
        assert self.process.poll() is None
        node = await self._cloud.admin.get(f"admin/nodes/{self.name}")
        return node["status"] == "active" and bool(node["slots"])

    async def stop(self):
        if self.process:
            self.process.terminate()
            await asyncio.to_thread(self.process.wait, 60)


def at(volume, path, **options):
    return {"volume": volume, "path": path, **options}


async def finish(api, script, **body):
    """The allocation once a line of shell has ended in it, with its `output`."""
    job = await api.request(command=["sh", "-ec", script], **body)
    job = await api.get(f"allocations/{job['id']}", params={"wait": "final"})
    return job | {"output": (await api.send("GET", f"allocations/{job['id']}/logs")).text}


async def run(api, script, **body):
    job = await finish(api, script, **body)
    assert job["exit_code"] == 0, job
    return job["output"]


async def fetched(api, owner, path=""):
    """Each file's content, and each link's target."""
    reply = await api.send("GET", f"{owner}/files/archive", params={"path": path})
    assert reply.is_success, reply.text
    with tarfile.open(fileobj=io.BytesIO(reply.content)) as tar:
        return {
            member.name: member.linkname if member.issym() else tar.extractfile(member).read()
            for member in tar
            if not member.isdir()
        }


def archive(*members, mode="w:gz"):
    """Each member is a name and its bytes, or a name, a tar type and a link's target."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=mode) as tar:
        for name, *rest in members:
            info = tarfile.TarInfo(name)
            if len(rest) == 1:
                info.size = len(rest[0])
                tar.addfile(info, io.BytesIO(rest[0]))
            else:
                info.type, info.linkname = rest
                tar.addfile(info)
    return packed.getvalue()
