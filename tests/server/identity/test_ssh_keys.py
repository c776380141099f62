import asyncio
import base64
import textwrap

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from gpuaas.server.identity import members, public_keys, ssh_keys
from gpuaas.server.kit.errors import Invalid
from tests.rigs.cloud import Api
from tests.rigs.keys import KeyPair, keygen

RSA, ECDSA = ("-t", "rsa", "-b", "2048"), ("-t", "ecdsa")


def reason(text):
    with pytest.raises(Invalid) as refusal:
        public_keys.read(text)
    return refusal.value.details["reason"]


@pytest.mark.parametrize("kind", [(), RSA, ECDSA, (*ECDSA, "-b", "521")], ids=" ".join)
def test_every_way_to_paste_a_key_gives_one_key_with_the_fingerprint_of_ssh_keygen(tmp_path, kind):
    pair = KeyPair(tmp_path / "key", *kind)
    block = keygen("-e", "-f", pair.public_file)
    forms = [pair.public, pair.line, block, f"# my laptop\n\n{pair.public}", pair.line.rstrip("=")]
    forms += [
        textwrap.fill(pair.public, 60),
        pair.public.replace(" ", " \t\xa0"),
        textwrap.indent(block, "  "),
    ]
    forms.append(block.replace(" ", "\xa0"))
    for form in forms:
        for text in (form, form.replace("\n", "\r\n"), form.replace("\n", "\r"), f"\ufeff  {form} \n\n"):
            key = public_keys.read(text)
            assert (key.line, key.fingerprint) == (pair.line, pair.fingerprint), text


def test_a_security_key_and_a_block_with_continued_headers_are_read(tmp_path):
    pair, kind = KeyPair(tmp_path / "key"), b"sk-ssh-ed25519@openssh.com"
    parts = (kind, base64.b64decode(pair.line.split()[1])[-32:], b"ssh:")
    blob = b"".join(len(part).to_bytes(4) + part for part in parts)
    pair.public_file.write_bytes(kind + b" " + base64.b64encode(blob))
    key = public_keys.read(pair.public_file.read_text())
    assert key.fingerprint == keygen("-lf", pair.public_file).split()[1]

    first, _, *rest = keygen("-e", "-f", pair.public_file).splitlines()
    continued = public_keys.read("\n".join([first, "Subject: ada", 'COMMENT: "my big \\', 'laptop"', *rest]))
    assert (continued.line, continued.comment) == (key.line, "my big laptop")


@pytest.mark.parametrize("kind", [(), RSA, ECDSA], ids=" ".join)
def test_a_key_cut_off_anywhere_is_called_so(tmp_path, kind):
    pair = KeyPair(tmp_path / "key", *kind)
    block = keygen("-e", "-f", pair.public_file)
    cuts = [pair.line[:end] for end in range(pair.line.index(" "), len(pair.line.rstrip("=")))]
    cuts += [block[:end] for end in range(block.index("\n"), block.index("---- END"))]
    assert {reason(text) for text in [*cuts, f"{pair.line[:-8]} ada@laptop"]} == {"cut_off"}


@pytest.mark.parametrize(
    "kind", [(), *((*each, "-m", form) for each in (RSA, ECDSA) for form in ("PEM", "PKCS8"))], ids=" ".join
)
def test_a_private_key_is_known_in_every_format_even_without_its_frame(tmp_path, kind):
    pair = KeyPair(tmp_path / "key", *kind)
    bare = "\n".join(pair.private.splitlines()[1:-1])
    texts = [
        pair.private,
        bare,
        pair.public + pair.private,
        pair.public + bare,
        " ".join(pair.private.split()),
    ]
    assert {reason(text) for text in [*texts, "PuTTY-User-Key-File-3: ssh-ed25519"]} == {"private_key"}


def test_what_is_not_one_usable_key_gets_its_own_reason(tmp_path):
    pair, weak = KeyPair(tmp_path / "key"), KeyPair(tmp_path / "weak", "-t", "rsa", "-b", "1024")
    keygen("-s", pair.private_file, "-I", "ada", pair.public_file)
    expected = {
        "path": ["~/.ssh/id_rsa.pub", r"C:\Users\Ada L\.ssh\id_rsa.pub", "/home/ada/key", "id_ed25519"],
        "several_keys": [pair.public + weak.public, f"{pair.line} {weak.line}"],
        "options": [f'from="10.0.0.1" {pair.public}', f"restrict {pair.public}"],
        "unsupported": [
            weak.public,
            (tmp_path / "key-cert.pub").read_text(),
            keygen("-e", "-m", "PKCS8", "-f", weak.public_file),
            "ssh-dss AAAAB3NzaC1kc3M=",
        ],
        "cut_off": [pair.line.replace("ssh-ed25519", "ssh-rsa"), pair.line.split()[1]],
        "no_key": ["", "hello", pair.fingerprint],
    }
    for name, texts in expected.items():
        assert [reason(text) for text in texts] == [name] * len(texts)


async def test_a_path_a_cut_off_key_and_a_private_key_each_get_their_own_message_and_leave_no_trace(
    cloud, alice, tmp_path
):
    pair = KeyPair(tmp_path / "key")
    secret_lines = pair.private.splitlines()[1:-1]
    bodies = {
        "path of a file": {"public_key": "~/.ssh/id_ed25519.pub"},
        "cut off": {"public_key": pair.line[:-10]},
        "private key": {"public_key": pair.private},
        "private key,": {"public_key": pair.public, "name": pair.private[:128]},
    }
    said = []
    for words, body in bodies.items():
        said.append(await alice.refused(400, "validation_error", "POST", "ssh-keys", body, key="private"))
        assert words in said[-1]["message"]

    tables = await cloud.db.rows("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    stored = [await cloud.db.rows(f"SELECT t::text FROM {name} t") for (name,) in tables]
    everything = str([said, cloud.log, [row[0] for rows in stored for row in rows]])
    assert "alice" in everything and not any(line[:40] in everything for line in secret_lines)
    # No record holds the key "private" either, or another body under it would get 409.
    await alice.post("ssh-keys", {"public_key": pair.public}, key="private")


async def test_keys_belong_to_their_user_and_a_removal_is_signalled(cloud, alice, tmp_path):
    pair = KeyPair(tmp_path / "key", comment='lab\'s "big" laptop')
    bob, body = await cloud.new_user("bob"), {"public_key": pair.public}
    key = await alice.post("ssh-keys", body)
    assert (key["name"], key["fingerprint"]) == ('lab\'s "big" laptop', pair.fingerprint)
    assert await alice.items("ssh-keys") == [key] and await bob.items("ssh-keys") == []
    assert await ssh_keys.of_user(cloud.db, alice.user.id) == [pair.line]
    await alice.refused(409, "ssh_key_already_exists", "POST", "ssh-keys", {"public_key": pair.line})
    await bob.refused(404, "ssh_key_not_found", "DELETE", f"ssh-keys/{key['id']}")
    limited = await bob.post("tokens", {"name": "ci", "scopes": ["allocations:write"]})
    await Api(cloud, limited["token"]).refused(403, "insufficient_permissions", "POST", "ssh-keys", body)

    with cloud.db.process.signals.watch(members.ACCESS_CHANGED) as heard:
        await alice.ok("DELETE", f"ssh-keys/{key['id']}")
        await heard.wait()
    assert await ssh_keys.of_user(cloud.db, alice.user.id) == []
    entries = await cloud.admin.items("admin/audit-logs", params={"action": "ssh_key", "outcome": "done"})
    assert [entry["details"]["fingerprint"] for entry in entries] == [pair.fingerprint] * 2


async def test_keys_added_at_once_stop_at_the_limit(alice, monkeypatch):
    monkeypatch.setattr(ssh_keys, "MAX_KEYS", 3)
    form = (serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    lines = [ed25519.Ed25519PrivateKey.generate().public_key().public_bytes(*form) for _ in range(8)]
    replies = await asyncio.gather(
        *(alice.send("POST", "ssh-keys", {"public_key": line.decode()}) for line in lines)
    )
    assert sorted(reply.status_code for reply in replies) == [201] * 3 + [409] * 5
