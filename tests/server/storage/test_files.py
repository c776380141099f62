import unicodedata
from urllib.parse import unquote

from tests.rigs.cloud import Api
from tests.rigs.files import Files, settled, sizes_in


async def test_folders_are_made_moved_and_deleted_and_nothing_is_lost_by_mistake(cloud, files):
    for path, content in {"a/b/one": b"1", "a/two": b"22", "a b": b"333", "a0": b"4444"}.items():
        await files.put(path, content)
    for _ in range(2):
        await files.do("mkdir", "a/empty/")
    assert await files.names() == ["a", "a b", "a0"] and await files.names("a") == ["b", "empty", "two"]
    assert await files.names("./a//two") == ["two"]

    for expected, verb, path, query in [
        ((409, "folder_already_exists"), "upload", "a", {}),
        ((409, "file_already_exists"), "upload", "a0/inside", {}),
        ((409, "file_already_exists"), "mkdir", "a0", {}),
        ((409, "file_already_exists"), "rename", "a b", {"to": "a0"}),
        ((409, "file_already_exists"), "rename", "a", {"to": "a0", "overwrite": True}),
        ((409, "folder_already_exists"), "rename", "a0", {"to": "a", "overwrite": True}),
        ((409, "folder_not_empty"), "delete", "a", {}),
        ((400, "validation_error"), "rename", "a", {"to": "a/b/c"}),
        ((400, "validation_error"), "rename", "a", {"to": "/".join(["n" * 255] * 4)}),
        ((400, "validation_error"), "delete", "/", {"recursive": True}),
        ((400, "validation_error"), "upload", "new/", {}),
        ((400, "validation_error"), "download", "a", {}),
        *(((404, "file_not_found"), verb, "absent", {}) for verb in ("list", "download", "delete")),
    ]:
        assert await files.refusal(verb, path, **query) == expected, (verb, path, query)

    await files.do("rename", "a0", to="a0", overwrite=True)
    await files.do("rename", "a", to="x/y")
    await files.do("rename", "a b", to="x/y/two", overwrite=True)
    assert [await files.read(path) for path in ("x/y/b/one", "x/y/two")] == [b"1", b"333"]
    await files.do("delete", "x", recursive=True)
    assert await files.names() == ["a0"] and await files.usage("used_bytes") == 4
    await settled(cloud)
    assert sizes_in(cloud.settings.storage_dir) == [4]


async def test_no_path_leads_out_of_a_project_and_no_name_reaches_the_disk(cloud, alice, files):
    await files.put("secret")
    others = f"../{alice.user.default_project_id}/secret"
    bob = Files(await cloud.new_user("bob"))
    await bob.put("own")
    for path in ("..", others, "a/../../b", "a/..", "/secret", "//secret", "..\\b", "C:\\b", "./C:/b"):
        for verb in ("list", "download", "upload", "mkdir", "delete"):
            assert await bob.refusal(verb, path) == (400, "storage_path_traversal"), (verb, path)
        assert await bob.refusal("rename", "own", to=path) == (400, "storage_path_traversal")
        assert await bob.refusal("rename", path, to="own") == (400, "storage_path_traversal")
    for path in ("a\nb", "a\x1b[2J", "a\0", "a\\b", "é" * 128, "a/" * 513):
        assert await bob.refusal("upload", path) == (400, "validation_error"), path
    await bob.api.refused(400, "validation_error", "PUT", "storage/upload?path=caf%E9")
    assert await bob.refusal("download", "secret") == (404, "file_not_found")
    assert {len(path.name) for path in (cloud.settings.storage_dir / "files").rglob("*")} == {36}

    token = await alice.post("tokens", {"name": "reader", "scopes": ["storage:read"]})
    reader = Files(Api(cloud, token["token"]))
    assert await reader.read("secret") == b"x"
    assert await reader.refusal("upload", "secret") == (403, "insufficient_permissions")


async def test_odd_names_stay_as_they_are_and_are_paged_and_no_download_can_run_as_a_page(files):
    names = ["résumé final.pdf", " 数据 ", "100%_a+b#?&=.txt", "q\"; x='.html", "..a", "%2e%2e", "語" * 85]
    for name in names:
        await files.put(f"dé jà/{name}", b"<script>alert(1)</script>")
        reply = await files.do("download", unicodedata.normalize("NFD", f"dé jà/{name}"))
        kind, _, encoded = reply.headers["content-disposition"].partition("; filename*=UTF-8''")
        assert (kind, unquote(encoded)) == ("attachment", name) and not set(encoded) & set("\"'; ")
        assert reply.headers["content-type"] == "application/octet-stream"
        assert reply.headers["x-content-type-options"] == "nosniff"
        assert "sandbox" in reply.headers["content-security-policy"]

    paged, cursor = [], ""
    await files.put("dé jà/\N{GRINNING FACE}")
    while cursor is not None:
        page = (await files.do("list", "dé jà", page_size=1, cursor=cursor)).json()
        paged, cursor = paged + [entry["name"] for entry in page["items"]], page["next_cursor"]
    assert paged == [*sorted(names), "\N{GRINNING FACE}"]


async def test_ranges_follow_rfc_9110(files):
    await files.put("digits", b"0123456789")
    await files.put("empty", b"")

    async def get(wanted, path="digits", **headers):
        reply = await files.send("download", path, headers={"Range": wanted, **headers})
        return reply.status_code, reply.headers.get("content-range"), reply.is_success and reply.content

    assert await get("bytes=2-4") == (206, "bytes 2-4/10", b"234")
    assert await get("bytes=0-0") == (206, "bytes 0-0/10", b"0")
    for wanted in ("bytes=7-", "bytes=-3", "bytes=7-99"):
        assert await get(wanted) == (206, "bytes 7-9/10", b"789")
    assert await get("bytes=-99") == (206, "bytes 0-9/10", b"0123456789")
    for wanted in ("bytes=10-", "bytes=-0"):
        assert await get(wanted) == (416, "bytes */10", False)
    for wanted in ("bytes=4-2", "bytes=0-1,3-4", "lines=1-2", "bytes=-"):
        assert await get(wanted) == (200, None, b"0123456789")
    assert await get("bytes=-1", "empty") == (200, None, b"")

    resume = {"If-Range": (await files.do("download", "digits")).headers["etag"]}
    assert await get("bytes=9-", **resume) == (206, "bytes 9-9/10", b"9")
    await files.put("digits", b"abcdefghij")
    assert await get("bytes=9-", **resume) == (200, None, b"abcdefghij")
