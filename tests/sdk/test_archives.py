"""What is packed of a folder, and what an archive from a workload can do to one."""

import errno
import io
import shutil
import subprocess
import tarfile

import pytest

from gpuaas.sdk import FileProblem, Unreachable
from gpuaas.sdk._packing import pack
from gpuaas.sdk._unpacking import unpack
from tests.rigs.components import require_programs
from tests.rigs.tenants_files import archive

LINK = tarfile.SYMTYPE


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def git(folder, *words):
    subprocess.run(["git", "-C", folder, *words], check=True, capture_output=True)


def packed(folder):
    require_programs("git")
    names = pack(folder, file := io.BytesIO(), None)
    with tarfile.open(fileobj=io.BytesIO(file.getvalue())) as tar:
        assert tar.getnames() == list(names)
    return set(names)


@pytest.mark.parametrize("in_git", [False, True])
def test_ignore_rules_mean_what_they_mean_to_git(tmp_path, in_git):
    rules = {".gitignore": "\ufeff*.log\r\n!keep.log\r\n/build/\r\n", "sub é/.gitignore": "local"}
    wanted = dict.fromkeys(("keep.log", "sub é/build/a b", "local", "-rf", "lib/code.py"), "") | rules
    write(tmp_path, wanted | dict.fromkeys(("x.log", "build/a", "sub é/local", "sub é/y.log"), ""))
    (tmp_path / "link").symlink_to("/etc")
    git(tmp_path / "lib", "init")
    if in_git:
        git(tmp_path, "init")

    assert packed(tmp_path) == {*wanted, "link"}


def test_within_a_repository_its_rules_and_its_tracked_files_count(tmp_path):
    write(tmp_path, {".gitignore": "*.env\nscratch", "app/a.env": "", "app/b.env": "", "app/gone": ""})
    write(tmp_path, {"scratch/.gitignore": "no", "scratch/no": "", "scratch/yes": ""})
    git(tmp_path, "init")
    git(tmp_path, "add", "-f", "app/b.env", "app/gone")
    (tmp_path / "app" / "gone").unlink()

    assert packed(tmp_path / "app") == {"b.env"}
    with pytest.raises(FileProblem, match="ignores everything"):
        packed(tmp_path / "scratch")

    (tmp_path / "app").rename(tmp_path / "scratch" / "app")
    (tmp_path / "app").symlink_to("scratch/app")
    assert packed(tmp_path) == {".gitignore", "app"}


@pytest.mark.parametrize("rules", [".env\r\n".encode("utf-16"), "*.log\r.env\r"])
def test_rules_that_git_would_silently_miss_stop_the_sending(tmp_path, rules):
    write(tmp_path, {".gitignore": rules, ".env": "secret"})

    with pytest.raises(FileProblem, match="would miss"):
        packed(tmp_path)


def test_no_archive_writes_or_leaves_a_link_outside_the_target(tmp_path):
    outside, target = tmp_path / "outside", tmp_path / "target"
    write(tmp_path, {"outside/file": "mine", "target/.git/config": "mine"})
    (target / "way out").symlink_to(outside)
    (target / "to file").symlink_to(outside / "file")
    (target / "same file").hardlink_to(outside / "file")
    refused = [
        *(
            (name, b"x")
            for name in ("../outside/file", f"{outside}/file", "a/../../outside/file", "way out/file")
        ),
        *(("absolute", LINK, str(outside)), ("d/up", LINK, "../.."), ("d/twice", LINK, "top/..")),
        *(
            ("d/top/way out/file", b"x"),
            ("hard", tarfile.LNKTYPE, "../outside/file"),
            ("pipe", tarfile.FIFOTYPE, ""),
        ),
    ]
    taken = [("d/top", LINK, ".."), ("to file", b"x"), ("same file", b"x"), ("absolute/file", b"x")]
    content = archive(
        taken[0], *refused, *taken[1:], (".git/config", b"x"), ("d/.GIT/hooks/a", b"x"), mode="w"
    )

    result = unpack(iter([content]), target, {})

    assert set(result.left_out) == {name for name, *_ in refused} | {".git", "d/.GIT"}
    assert result.files == len(taken)
    assert [(path.name, path.read_text()) for path in outside.iterdir()] == [("file", "mine")]
    assert (target / ".git" / "config").read_text() == "mine"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["outside", "target"]
    assert unpack(iter([archive((".git/config", b"x"), mode="w")]), target, {}, with_git=True).files == 1


def test_a_cut_download_or_a_full_disk_leaves_the_old_file_whole(tmp_path, monkeypatch):
    write(tmp_path, {"model": "old"})
    content = archive(("model", bytes(9000)), mode="w")

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(Unreachable):
        unpack(iter([content[:5000]]), tmp_path, {})
    monkeypatch.setattr(shutil, "copyfileobj", full)
    with pytest.raises(FileProblem, match="model: No space left"):
        unpack(iter([content]), tmp_path, {})
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("model", "old")]
