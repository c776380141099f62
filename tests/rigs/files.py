"""A project's storage over HTTP, with uploads that a test feeds by hand."""

import asyncio

from tests.rigs.cloud import until

MIB = 1024 * 1024


class Files:
    def __init__(self, api):
        self.api = api

    async def send(self, verb, path, content=None, headers=None, **query):
        method = {"upload": "PUT", "mkdir": "POST", "rename": "POST", "delete": "DELETE"}.get(verb, "GET")
        params = {"path": path, **query}
        return await self.api.send(method, f"storage/{verb}", params=params, content=content, headers=headers)

    async def do(self, *arguments, **options):
        reply = await self.send(*arguments, **options)
        assert reply.is_success, reply.text
        return reply

    async def refusal(self, *arguments, **options):
        return outcome(await self.send(*arguments, **options))

    async def put(self, path, content=b"x"):
        return (await self.do("upload", path, content)).json()

    async def read(self, path):
        return (await self.do("download", path)).content

    async def names(self, path=""):
        return [entry["name"] for entry in (await self.do("list", path)).json()["items"]]

    async def usage(self, field):
        return (await self.api.get("storage/usage"))[field]

    def begin(self, path, size=None):
        return Feed(self, path, size)


def outcome(reply):
    return reply.status_code, reply.json().get("code")


class Feed:
    def __init__(self, files, path, size):
        self._chunks = asyncio.Queue()
        headers = {} if size is None else {"Content-Length": str(size)}
        self.reply = asyncio.create_task(files.send("upload", path, self._body(), headers))

    async def _body(self):
        while chunk := await self._chunks.get():
            yield chunk

    def add(self, chunk):
        self._chunks.put_nowait(chunk)
        return self

    async def end(self, chunk=b""):
        return outcome(await self.add(chunk).add(b"").reply)

    async def hang_up(self):
        self.reply.cancel()
        await asyncio.wait([self.reply])


def sizes_in(folder):
    return sorted(file.stat().st_size for file in folder.rglob("*") if file.is_file())


async def settled(cloud):
    """Until no upload is under way, and every orphan is deleted."""
    await until(lambda: cloud.db.value("SELECT count(*) FROM loose_objects"), 0)
