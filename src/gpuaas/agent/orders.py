"""The checks that a task passes before the node acts on it."""

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from gpuaas.agent.identity import Identity
from gpuaas.wire.protocol import SignedTask, TaskRefused
from gpuaas.wire.tasks import Envelope, Task

_decode_task = msgspec.msgpack.Decoder(Task).decode


def id_of(verified: SignedTask) -> int:
    return msgspec.msgpack.decode(verified.envelope, type=Envelope).id


def verify(signed: SignedTask, identity: Identity, epoch: int, server_time: float) -> Task | TaskRefused:
    try:
        Ed25519PublicKey.from_public_bytes(identity.task_key).verify(signed.signature, signed.envelope)
    except InvalidSignature:
        return TaskRefused(task_id=None, cause="bad_signature")
    envelope = msgspec.msgpack.decode(signed.envelope, type=Envelope)
    if envelope.node_id != identity.node_id:
        return TaskRefused(task_id=envelope.id, cause="wrong_node")
    if envelope.epoch != epoch or envelope.expires_at <= server_time:
        return TaskRefused(task_id=envelope.id, cause="expired")
    try:
        task: Task = _decode_task(envelope.task)
    except msgspec.ValidationError:
        return TaskRefused(task_id=envelope.id, cause="unknown_type")
    return task
