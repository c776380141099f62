import asyncio
import os
import pty

import pytest

from tests.cli.test_delivery_commands import gpuaas  # noqa: F401
from tests.rigs.files import MIB, Files
from tests.server.conftest import cloud  # noqa: F401


@pytest.fixture
def storage(gpuaas):  # noqa: F811
    def run(*words, **options):
        return gpuaas("storage", *words, **options)

    run.cloud, run.files = gpuaas.cloud, Files(gpuaas.cloud.alice)
    return run


def tree(folder):
    return {str(each.relative_to(folder)): each.is_file() and each.read_bytes() for each in folder.rglob("*")}


async def test_a_folder_goes_up_and_comes_back_the_same_and_no_link_is_followed(storage, tmp_path):
    data, back, outside = tmp_path / "my données", tmp_path / "back", tmp_path / "outside"
    for folder in (data / "sub" / "empty", outside):
        folder.mkdir(parents=True)
    for name, content in {"é t.txt": b"text", "sub/big": os.urandom(3 * MIB), ".none": b""}.items():
        (data / name).write_bytes(content)
    (outside / "big").write_text("private")
    expected = tree(data)
    (data / "link").symlink_to(outside)

    said = await storage("cp", data, "storage:")
    assert "Copied 3 files, 3.0 MiB." in said and "link: it is a link" in said
    await storage("cp", "-r", "storage:my données", back)
    assert tree(back) == expected

    (data / "sub").rename(tmp_path / "moved")
    (data / "sub").symlink_to(outside)
    assert "is a link" in await storage("cp", "storage:my données", tmp_path, code=1)
    assert tree(outside) == {"big": b"private"}

    (back / "cafe\u0301").touch()
    (back / "café").touch()
    assert "2 files would become" in await storage("cp", back, "storage:twins", code=1)
    assert await storage.files.names() == ["my données"]


async def test_files_are_listed_moved_and_removed(storage):
    await storage.files.put("a", bytes(2048))
    await storage("mkdir", "old")
    await storage("mv", "a", "storage:old")
    assert "2.0 KiB" in await storage("ls", "old")
    assert (await storage("usage", "-o", "json"))["used_bytes"] == 2048
    await storage("rm", "old", code=5)
    await storage("rm", "../old", code=1)
    await storage("rm", "-r", "old")
    await storage("ls", "old", code=4)


@pytest.mark.unsound
async def test_pipes_work_a_terminal_shows_progress_and_a_broken_download_keeps_the_old_file(
    storage, stranger, tmp_path
):
    env = {"GPUAAS_URL": storage.cloud.url, "GPUAAS_TOKEN": storage.cloud.alice.token}
    await asyncio.to_thread(stranger.run, "storage", "cp", "-", "storage:piped", stdin="hello", env=env)
    screen, terminal = pty.openpty()
    with (tmp_path / "out").open("w") as out:
        process = stranger.popen("storage", "cp", "storage:piped", "-", env=env, stdout=out, stderr=terminal)
    assert await asyncio.to_thread(process.wait) == 0 and (tmp_path / "out").read_text() == "hello"
    assert b"5 B of 5 B  100%" in os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)

    [stored] = storage.cloud.settings.storage_dir.glob("files/*/*")
    stored.write_bytes(b"he")
    assert "cut short" in await storage("cp", "storage:piped", tmp_path / "out", code=2)
    assert (tmp_path / "out").read_text() == "hello" and list(tmp_path.glob(".gpuaas-*")) == []
