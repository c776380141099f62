"""The install's own certificate authority, and the separate key that signs tasks."""

import hashlib
import os
import ssl
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, cast

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from gpuaas.server.kit import secrets
from gpuaas.server.kit.db import Transaction
from gpuaas.wire.names import is_id
from gpuaas.wire.protocol import SERVER_NAME

NODE_LIFETIME = timedelta(hours=24)
_NODE_URI = "gpuaas://node/"
_PEM = serialization.Encoding.PEM
_LONG_AGO = datetime.fromisoformat("2000-01-01T00:00Z")
"""The start of the certificates that nodes check, since a node's clock may be far behind."""


@dataclass(frozen=True)
class Authority:
    certificate: x509.Certificate
    key: Ed25519PrivateKey
    task_key: Ed25519PrivateKey

    @property
    def pem(self) -> bytes:
        return self.certificate.public_bytes(_PEM)

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.pem).hexdigest()

    def issue_to_node(self, node_id: str, key: Ed25519PublicKey, now: datetime) -> bytes:
        name = x509.UniformResourceIdentifier(_NODE_URI + node_id)
        return self._issue(
            name, key, ExtendedKeyUsageOID.CLIENT_AUTH, now - timedelta(minutes=5), now + NODE_LIFETIME
        )

    def gateway_context(self) -> ssl.SSLContext:
        context = self._context(ssl.PROTOCOL_TLS_SERVER, ExtendedKeyUsageOID.SERVER_AUTH)
        context.verify_mode = ssl.CERT_OPTIONAL
        context.num_tickets = 0
        return context

    @cached_property
    def replica_context(self) -> ssl.SSLContext:
        """For dialling another replica's gateway."""
        return self._context(ssl.PROTOCOL_TLS_CLIENT, ExtendedKeyUsageOID.CLIENT_AUTH)

    def _context(self, side: int, usage: x509.ObjectIdentifier) -> ssl.SSLContext:
        """With a key that exists only in this process, so its certificate can last as long as the CA's."""
        key = Ed25519PrivateKey.generate()
        chain = _private_pem(key) + self._issue(
            x509.DNSName(SERVER_NAME),
            key.public_key(),
            usage,
            _LONG_AGO,
            self.certificate.not_valid_after_utc,
        )
        context = ssl.SSLContext(side)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.load_verify_locations(cadata=self.pem.decode())
        with os.fdopen(os.memfd_create("gateway"), "wb", buffering=0) as file:
            file.write(chain)
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
        return context

    def _issue(
        self,
        name: x509.GeneralName,
        key: Ed25519PublicKey,
        usage: x509.ObjectIdentifier,
        start: datetime,
        end: datetime,
    ) -> bytes:
        return (
            _builder(_name(name.value), self.certificate.subject, key, start, end)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.SubjectAlternativeName([name]), critical=False)
            .add_extension(x509.ExtendedKeyUsage([usage]), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key()), False)
            .sign(self.key, None)
            .public_bytes(_PEM)
        )


@dataclass(frozen=True)
class Peer:
    node_id: str
    public_key: bytes
    expires_at: datetime


def peer_of(tls: Any) -> Peer | None:
    """The node that a connection's client certificate names in its SAN. TLS has checked who signed it."""
    if not (der := tls.getpeercert(binary_form=True)):
        return None
    certificate = x509.load_der_x509_certificate(der)
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    for uri in names.get_values_for_type(x509.UniformResourceIdentifier):
        if uri.startswith(_NODE_URI) and is_id(node_id := uri.removeprefix(_NODE_URI)):
            key = cast(Ed25519PublicKey, certificate.public_key())
            return Peer(node_id, key.public_bytes_raw(), certificate.not_valid_after_utc)
    return None


def is_replica(tls: Any) -> bool:
    """No node's certificate has a DNS name."""
    return ("DNS", SERVER_NAME) in (tls.getpeercert() or {}).get("subjectAltName", ())


async def load(tx: Transaction) -> Authority:
    ca = await secrets.get_or_create(tx, "node-ca", lambda: _new_ca(tx.now()))
    task_key = await secrets.get_or_create(tx, "task-key", lambda: os.urandom(32))
    return Authority(
        x509.load_pem_x509_certificate(ca),
        cast(Ed25519PrivateKey, serialization.load_pem_private_key(ca, None)),
        Ed25519PrivateKey.from_private_bytes(task_key),
    )


def _new_ca(now: datetime) -> bytes:
    key = Ed25519PrivateKey.generate()
    name = _name("gpuaas node CA")
    usage = x509.KeyUsage(
        digital_signature=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=True,
        crl_sign=True,
        encipher_only=False,
        decipher_only=False,
    )
    certificate = (
        _builder(name, name, key.public_key(), _LONG_AGO, now + timedelta(days=30 * 365))
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(usage, critical=True)
        .sign(key, None)
    )
    return _private_pem(key) + certificate.public_bytes(_PEM)


def _builder(
    subject: x509.Name, issuer: x509.Name, key: Ed25519PublicKey, start: datetime, end: datetime
) -> x509.CertificateBuilder:
    builder = x509.CertificateBuilder(issuer, subject, key, x509.random_serial_number())
    builder = builder.not_valid_before(start).not_valid_after(end)
    return builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _private_pem(key: Ed25519PrivateKey) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
