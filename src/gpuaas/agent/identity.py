"""Who this node is: its key, its certificate, and the CA and task key that it has pinned."""

import asyncio
import functools
import hashlib
import os
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from websockets import ConnectionClosed, WebSocketException
from websockets.asyncio.client import ClientConnection, connect

from gpuaas.wire import protocol
from gpuaas.wire.files import write_private
from gpuaas.wire.problem import NoAnswer, Problem
from gpuaas.wire.protocol import Challenge, Credentials, JoinToken, KeyProof

NETWORK_FAULTS = (OSError, WebSocketException, msgspec.DecodeError)
_FILE = "identity.json"


class Refused(Problem):
    """The server answered, and said no."""

    exit_code = 3


class Displaced(Problem):
    """Dialling again would only have two agents end each other's work in turn."""

    exit_code = 5


class Identity(msgspec.Struct, frozen=True, kw_only=True):
    node_id: str
    server: str
    private_key: bytes
    certificate: bytes
    ca: bytes
    task_key: bytes

    @property
    def renew_at(self) -> float:
        """Halfway through the certificate's life, in the server's time."""
        certificate = x509.load_pem_x509_certificate(self.certificate)
        return (
            certificate.not_valid_before_utc.timestamp() + certificate.not_valid_after_utc.timestamp()
        ) / 2

    @functools.lru_cache(maxsize=1)  # noqa: B019
    def tls(self) -> ssl.SSLContext:
        key = Ed25519PrivateKey.from_private_bytes(self.private_key).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        context = _trusting(self.ca)
        with os.fdopen(os.memfd_create("node"), "wb", buffering=0) as file:
            file.write(key + self.certificate)
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
        return context


def has_joined(state_dir: Path) -> bool:
    return (state_dir / _FILE).exists()


def load(state_dir: Path) -> Identity:
    try:
        return msgspec.json.decode((state_dir / _FILE).read_bytes(), type=Identity)
    except FileNotFoundError:
        raise Problem(f"No node has joined from {state_dir}. Run `gpuaas agent join` first.") from None
    except msgspec.DecodeError:
        raise Problem(
            f"{state_dir / _FILE} is damaged. Join again with `gpuaas agent join --replace`."
        ) from None


async def join(state_dir: Path, server: str, token: JoinToken) -> Identity:
    """The token is sent only to a server that holds the CA which the token names."""
    # Kept until the join succeeds, so that after a lost reply the same key can ask again.
    pending = state_dir / "joining.key"
    if not pending.exists():
        write_private(pending, os.urandom(32))
    private_key = pending.read_bytes()
    if not (mark := state_dir / "installation").exists():
        write_private(mark, os.urandom(16).hex().encode())
    try:
        async with asyncio.timeout(30), dial(server, "/ca", _trusting(None)) as connection:
            ca = await connection.recv(decode=False)
        if hashlib.sha256(ca).hexdigest() != token.ca_sha256:
            raise Problem(
                f"{server} is not the server that made this token: its CA differs. Check the address."
            )
        credentials = await _prove(server, "/join", ca, token.secret, private_key, mark.read_text())
    except (*NETWORK_FAULTS, ValueError) as error:
        raise NoAnswer(
            f"Cannot join through {server}: {error or 'no answer'}. "
            "Give the server's agent port as HOST:PORT, and check that this machine can reach it."
        ) from None
    identity = Identity(server=server, private_key=private_key, ca=ca, **msgspec.structs.asdict(credentials))
    write_private(state_dir / _FILE, msgspec.json.encode(identity))
    pending.unlink()
    return identity


async def renew(state_dir: Path, identity: Identity) -> Identity:
    """By proving the key, so it makes no difference whether the old certificate has expired."""
    credentials = await _prove(identity.server, "/renew", identity.ca, identity.node_id, identity.private_key)
    identity = msgspec.structs.replace(identity, certificate=credentials.certificate)
    write_private(state_dir / _FILE, msgspec.json.encode(identity))
    return identity


@asynccontextmanager
async def dial(
    server: str, path: str, tls: ssl.SSLContext, ping_seconds: float | None = None
) -> AsyncIterator[ClientConnection]:
    """Pings only keep a path open. Their answers may wait behind data that a slow reader has not taken."""
    async with connect(
        f"wss://{server}{path}",
        ssl=tls,
        server_hostname=protocol.SERVER_NAME,
        proxy=None,
        compression=None,
        ping_interval=ping_seconds,
        ping_timeout=None,
        close_timeout=1,
        max_size=protocol.MAX_FRAME_BYTES,
    ) as connection:
        try:
            yield connection
        except ConnectionClosed as closed:
            if closed.rcvd and closed.rcvd.code == protocol.REFUSED:
                raise Refused(closed.rcvd.reason) from None
            if closed.rcvd and closed.rcvd.code == protocol.SUPERSEDED:
                raise Displaced(
                    "Another agent has connected as this node, so this one stops. If a machine was cloned, give "
                    "each copy a node of its own, with `gpuaas agent join --replace`."
                ) from None
            raise


async def _prove(
    server: str, path: str, ca: bytes, claim: str, private_key: bytes, installation: str = ""
) -> Credentials:
    key = Ed25519PrivateKey.from_private_bytes(private_key)
    async with asyncio.timeout(30), dial(server, path, _trusting(ca)) as connection:
        challenge = msgspec.msgpack.decode(await connection.recv(decode=False), type=Challenge)
        proof = KeyProof(
            claim=claim,
            installation=installation,
            public_key=key.public_key().public_bytes_raw(),
            signature=key.sign(challenge.text_to_sign()),
        )
        await connection.send(msgspec.msgpack.encode(proof))
        return msgspec.msgpack.decode(await connection.recv(decode=False), type=Credentials)


def _trusting(ca: bytes | None) -> ssl.SSLContext:
    """That CA and no other. None trusts anyone, and is only for fetching the CA to compare with its pin."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    if ca is None:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    else:
        context.load_verify_locations(cadata=ca.decode())
    return context
