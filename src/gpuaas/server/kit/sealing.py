"""Secrets at rest, sealed with AES-256-GCM under a named key."""

import base64
import binascii
import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from gpuaas.wire.problem import Problem


def generate_key(name: str = "k1") -> str:
    return f"{name}:{base64.b64encode(os.urandom(32)).decode()}"


class Keyring:
    """Keys as `name:base64`, comma-separated. The first seals, and each opens what it sealed."""

    def __init__(self, keys: str) -> None:
        self._keys = dict(_parse(entry) for entry in keys.split(","))
        if len(self._keys) <= keys.count(","):
            raise Problem("Two secret keys have one name. Give the new key a name of its own, such as k2.")
        self.name = next(iter(self._keys)).decode()

    def seal(self, purpose: str, secret: bytes) -> bytes:
        """`purpose` is authenticated, so that a sealed value cannot be moved to another use."""
        name, key = next(iter(self._keys.items()))
        nonce = os.urandom(12)
        return name + b":" + nonce + key.encrypt(nonce, secret, purpose.encode())

    def open(self, purpose: str, sealed: bytes) -> bytes:
        name, _, rest = sealed.partition(b":")
        try:
            return self._keys[name].decrypt(rest[:12], rest[12:], purpose.encode())
        except (KeyError, InvalidTag):
            raise Problem(
                f"The secret key does not open this database's secrets, which were sealed under "
                f"'{name.decode(errors='replace')}'. Start with the key that the database was first used with."
            ) from None


def _parse(entry: str) -> tuple[bytes, AESGCM]:
    name, _, encoded = entry.strip().partition(":")
    try:
        key = base64.b64decode(encoded, validate=True)
    except binascii.Error:
        key = b""
    if not name or len(key) != 32:
        raise Problem(
            "Set GPUAAS_SECRET_KEY to a name and 32 random bytes, the same on every replica, and keep it safe: "
            "export GPUAAS_SECRET_KEY=k1:$(openssl rand -base64 32)"
        )
    return name.encode(), AESGCM(key)
