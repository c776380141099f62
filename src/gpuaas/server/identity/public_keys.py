"""Reads an SSH public key as people paste it. No message repeats the text, which may be anything."""

import base64
import hashlib
import re
from dataclasses import dataclass
from itertools import accumulate

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey

from gpuaas.server.kit.errors import Invalid
from gpuaas.wire.ssh_keys import PRIVATE_KEY_GIVEN, holds_private_key

_TYPES = (
    *("ssh-ed25519", "ssh-rsa", "ecdsa-sha2-nistp256", "ecdsa-sha2-nistp384", "ecdsa-sha2-nistp521"),
    *("sk-ssh-ed25519@openssh.com", "sk-ecdsa-sha2-nistp256@openssh.com"),
)
_RSA_BITS = range(2048, 16384 + 1)
_MOST_PIECES = 100
_LINE = re.compile(r"(?<!\S)((?:ssh|ecdsa|sk)-[\w.@-]{1,64})\s+(?=AAAA)")
_BLOCK = re.compile(r"BEGIN SSH2 PUBLIC KEY[ -]*")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u2060"))
_PATH = re.compile(r"[\"']?([/~.$%]|[A-Za-z]:[\\/]|\S*id_\w+$|.*\.pub[\"']?$)")


@dataclass(frozen=True)
class PublicKey:
    line: str
    """`TYPE BASE64`, as OpenSSH writes it."""
    fingerprint: str
    comment: str


def read(text: str) -> PublicKey:
    """One OpenSSH line, which may have been wrapped, or one RFC 4716 block."""
    text = text.translate(_INVISIBLE)
    if holds_private_key(text):
        raise Invalid(PRIVATE_KEY_GIVEN, reason="private_key")
    lines = (" ".join(line.split()) for line in text.splitlines())
    text = "\n".join(line for line in lines if line and not line.startswith("#"))
    block, line = _BLOCK.search(text), _LINE.search(text)
    if len(_BLOCK.findall(text)) + len(_LINE.findall(text)) > 1:
        raise Invalid("This holds more than one key. Add them one at a time.", reason="several_keys")
    if block:
        return _from_block(text[block.end() :])
    if not line:
        raise _no_key(text)
    if text[: line.start()].rpartition("\n")[2]:
        raise Invalid(
            "Something stands before the key's type. Options such as from= or command= would not be enforced, so "
            "give the key without them.",
            reason="options",
        )
    return _from_line(line[1], text[line.end() :])


def _from_line(key_type: str, rest: str) -> PublicKey:
    """Only the key's own structure tells where its last piece ends and the comment begins."""
    _require_supported(key_type)
    words = rest.split()
    for count, encoded in enumerate(accumulate(words[:_MOST_PIECES]), 1):
        if key := _decode(key_type, encoded, " ".join(words[count:])):
            return key
    raise _damaged()


def _from_block(rest: str) -> PublicKey:
    inside, ended, _ = rest.replace("\\\n", "").partition("END SSH2 PUBLIC KEY")
    lines = inside.rstrip("- ").splitlines()
    headers = {tag.lower(): value.strip() for tag, _, value in (line.partition(":") for line in lines)}
    comment = re.sub(r'^"(.*)"$', r"\1", headers.get("comment", ""))
    encoded = "".join("".join(line.split()) for line in lines if ":" not in line)
    try:
        blob = base64.b64decode(encoded, validate=True)
        key_type = blob[4 : 4 + int.from_bytes(blob[:4])].decode("ascii")
    except ValueError:
        raise _damaged() from None
    if ended and key_type:
        _require_supported(key_type)
        if key := _decode(key_type, encoded, comment):
            return key
    raise _damaged()


def _decode(key_type: str, encoded: str, comment: str) -> PublicKey | None:
    try:
        blob = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
        line = f"{key_type} {base64.b64encode(blob).decode()}"
        key = serialization.load_ssh_public_key(line.encode())
    except (ValueError, UnsupportedAlgorithm, NotImplementedError):
        return None
    if isinstance(key, RSAPublicKey):
        if key.key_size not in _RSA_BITS:
            raise _unsupported(f"This RSA key has {key.key_size} bits, and must have 2048 to 16384.")
        # Its numbers could be padded, which would give one key two fingerprints.
        line = key.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()
    return PublicKey(line, fingerprint(line), comment)


def fingerprint(line: str) -> str:
    digest = hashlib.sha256(base64.b64decode(line.split()[1])).digest()
    return f"SHA256:{base64.b64encode(digest).decode().rstrip('=')}"


def _require_supported(key_type: str) -> None:
    if "-cert-" in key_type:
        raise Invalid(
            "This is a certificate. Give the public key that it was made for.", reason="unsupported"
        )
    if key_type not in _TYPES:
        raise _unsupported("Only Ed25519, ECDSA and RSA keys are accepted.")


def _unsupported(fault: str) -> Invalid:
    return Invalid(f"{fault} Make a new one with `ssh-keygen -t ed25519`.", reason="unsupported")


def _damaged() -> Invalid:
    return Invalid("This key is cut off or damaged. Copy the whole of the .pub file again.", reason="cut_off")


def _no_key(text: str) -> Invalid:
    if text.startswith((*_TYPES, "AAAA")) or "END SSH2 PUBLIC KEY" in text:
        return _damaged()
    if re.search("BEGIN (RSA )?PUBLIC KEY", text):
        return Invalid(
            "This key is in PEM, which SSH does not use. Convert it with `ssh-keygen -i -m PKCS8 -f FILE`.",
            reason="unsupported",
        )
    if "\n" not in text and _PATH.match(text):
        return Invalid(
            "This is the path of a file. Send what is in the file, or run `gpuaas ssh-keys add PATH`.",
            reason="path",
        )
    return Invalid(
        "This is no SSH public key. Give the line in a file such as ~/.ssh/id_ed25519.pub, which starts with "
        "ssh-ed25519, ssh-rsa or ecdsa-sha2.",
        reason="no_key",
    )
