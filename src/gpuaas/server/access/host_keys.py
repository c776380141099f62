"""SSH host keys. Each connection gets a new one, certified for the allocation's name by its project's CA.

So a client trusts one line for a whole project, and a name can be used again without a warning.
"""

import hmac
import os
from dataclasses import dataclass
from datetime import datetime, timedelta

from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from gpuaas.server.access.entry import Target
from gpuaas.server.kit import secrets
from gpuaas.server.kit.db import Transaction
from gpuaas.wire.access import SSH_DOMAIN

_LIFETIME = timedelta(days=3)
"""It is checked on connecting, by a clock that may be far ahead."""


@dataclass(frozen=True)
class HostKeys:
    seed: bytes

    def authority(self, project_id: str) -> str:
        key = self._signer(project_id).public_key()
        return key.public_bytes(forms.Encoding.OpenSSH, forms.PublicFormat.OpenSSH).decode()

    def issue(self, target: Target, now: datetime) -> tuple[str, str]:
        """A private key and its certificate. OpenSSH asks for the host's name in lower case."""
        key = Ed25519PrivateKey.generate()
        certificate = (
            forms.SSHCertificateBuilder()
            .public_key(key.public_key())
            .type(forms.SSHCertificateType.HOST)
            .key_id(target.id.encode())
            .valid_principals([f"{name}.{SSH_DOMAIN}".lower().encode() for name in (target.name, target.id)])
            .valid_after(0)
            .valid_before(int((now + _LIFETIME).timestamp()))
            .sign(self._signer(target.project_id))
        )
        private = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.OpenSSH, forms.NoEncryption())
        return private.decode(), certificate.public_bytes().decode()

    def _signer(self, project_id: str) -> Ed25519PrivateKey:
        return Ed25519PrivateKey.from_private_bytes(hmac.digest(self.seed, project_id.encode(), "sha256"))


async def load(tx: Transaction) -> HostKeys:
    return HostKeys(await secrets.get_or_create(tx, "ssh-host-ca", lambda: os.urandom(32)))
