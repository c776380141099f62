import asyncio
import random
import socket

import pytest

from gpuaas.server.kit import sealing
from gpuaas.server.kit.db import Process
from gpuaas.server.kit.errors import NotFound, Unavailable
from gpuaas.server.kit.settings import Settings, load_settings
from gpuaas.server.storage import objects
from gpuaas.wire.problem import Problem
from tests.rigs.files import MIB


def process_with(**settings):
    return Process(Settings(**settings), sealing.Keyring(sealing.generate_key()))


@pytest.fixture(params=["folder", "s3"])
def process(request, tmp_path):
    return process_with(
        storage_dir=tmp_path, **(request.getfixturevalue("s3") if request.param == "s3" else {})
    )


async def chunks_of(content, then=None):
    for start in range(0, len(content), 300_000):
        yield content[start : start + 300_000]
    if then:
        await then()


async def content_of(process, key, *part):
    return b"".join([chunk async for chunk in objects.read(process, key, *part)])


@pytest.mark.parametrize("size", [0, 10, 17 * MIB])
async def test_an_object_is_read_back_whole_or_in_part_until_it_is_deleted(process, size):
    content = random.Random(size).randbytes(size)
    assert await objects.put(process, "a/b", chunks_of(content)) == size
    for start, end in [(0, None), (0, 0), (0, size), (size // 2, None), (size // 3, size // 2)]:
        assert await content_of(process, "a/b", start, end) == content[start:end]
    for _ in range(2):
        await objects.delete(process, "a/b")
    with pytest.raises(NotFound):
        await content_of(process, "a/b")


async def test_a_put_that_fails_or_is_cancelled_leaves_the_old_object_and_no_reader(process, tmp_path):
    waiting, ended = asyncio.Event(), asyncio.Event()

    async def fail():
        raise ConnectionResetError

    async def hang():
        waiting.set()
        try:
            await asyncio.Future()
        finally:
            ended.set()

    await objects.put(process, "kept", chunks_of(b"old"))
    with pytest.raises(ConnectionResetError):
        await objects.put(process, "kept", chunks_of(bytes(9 * MIB), fail))
    assert list(tmp_path.glob("*#*")) == []
    putting = asyncio.create_task(objects.put(process, "kept", chunks_of(b"new", hang)))
    await waiting.wait()
    putting.cancel()
    await ended.wait()
    assert await content_of(process, "kept") == b"old"


async def test_a_wrong_secret_is_a_refusal_and_the_environment_steers_nothing(s3, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as decoy:
        for name in ("METADATA_ENDPOINT", "ENDPOINT", "ENDPOINT_URL_S3", "CONTAINER_CREDENTIALS_FULL_URI"):
            monkeypatch.setenv(f"AWS_{name}", f"http://127.0.0.1:{decoy.getsockname()[1]}")
        fresh = s3 | {"s3_url": "s3://bucket"}
        assert await objects.put(process_with(**fresh), "c", chunks_of(b"x")) == 1
        with pytest.raises(Unavailable):
            await objects.put(process_with(**fresh | {"s3_secret_access_key": "wrong"}), "c", chunks_of(b"x"))
        decoy.setblocking(False)
        with pytest.raises(BlockingIOError):
            decoy.accept()


def test_s3_without_its_keys_stops_start_up():
    with pytest.raises(Problem, match="s3_secret_access_key"):
        load_settings({"GPUAAS_S3_URL": "s3://bucket"})
