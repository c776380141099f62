from tests.cli.test_delivery_commands import gpuaas  # noqa: F401
from tests.rigs.keys import KeyPair, keygen
from tests.server.conftest import cloud  # noqa: F401


async def test_keys_are_added_from_a_file_or_as_text_and_removed_by_name_or_fingerprint(gpuaas, tmp_path):  # noqa: F811
    first, second = KeyPair(tmp_path / "my key"), KeyPair(tmp_path / "other")
    added = await gpuaas("ssh-keys", "add", first.public_file, "-o", "json")
    assert (added["public_key"], added["name"]) == (first.line, "ada@laptop")
    await gpuaas("ssh-keys", "add", keygen("-e", "-f", second.public_file), "--name", "ada@laptop")
    await gpuaas("ssh-keys", "add", first.public, code=5)
    assert "No such file" in await gpuaas("ssh-keys", "add", tmp_path / "absent.pub", code=1)

    assert "2 keys" in await gpuaas("ssh-keys", "remove", "ada@laptop", code=1)
    await gpuaas("ssh-keys", "remove", first.fingerprint)
    assert second.fingerprint in await gpuaas("ssh-keys", "list")
    await gpuaas("ssh-keys", "remove", "ada@laptop")
    await gpuaas("ssh-keys", "remove", "ada@laptop", code=4)


def test_a_private_key_is_refused_with_no_server_and_is_not_printed(stranger, tmp_path):
    pair = KeyPair(tmp_path / "key")
    for word in (pair.private_file, pair.private, "-"):
        said = stranger.run("ssh-keys", "add", word, stdin=pair.private if word == "-" else "", code=1).stderr
        assert "This is a private key" in said and pair.private.splitlines()[1] not in said
