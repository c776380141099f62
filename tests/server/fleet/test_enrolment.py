import asyncio
from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from gpuaas.agent import identity
from gpuaas.server.fleet import authority
from gpuaas.wire import protocol
from gpuaas.wire.problem import Problem
from gpuaas.wire.protocol import JoinToken
from tests.rigs.cloud import until

pytestmark = pytest.mark.real_certificates


@pytest.fixture(autouse=True)
def real_time(cloud):
    cloud.clock.time = datetime.now(UTC)


def certificate(node):
    return x509.load_pem_x509_certificate(identity.load(node.folder).certificate)


async def join(folder, invitation, **changes):
    folder.mkdir(exist_ok=True)
    token = JoinToken.parse(invitation["join_token"])._replace(**changes)
    return await identity.join(folder, invitation["agent_address"], token)


async def welcome(me, tls=None):
    async with identity.dial(me.server, "/control", tls or me.tls()) as connection:
        await connection.send(
            msgspec.msgpack.encode(protocol.Hello(protocol=protocol.VERSION, agent_version="0"))
        )
        return msgspec.msgpack.decode(await connection.recv(decode=False), type=protocol.Welcome)


async def test_a_token_buys_a_certificate_for_a_day_that_names_the_node(cloud, node):
    names = certificate(node).extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert [name.value for name in names] == [f"gpuaas://node/{(await node.details())['id']}"]
    assert certificate(node).not_valid_after_utc == (cloud.clock.now() + timedelta(hours=24)).replace(
        microsecond=0
    )
    assert (node.folder / "identity.json").stat().st_mode & 0o777 == 0o600


async def test_a_token_works_once_and_not_after_a_day(cloud, admin, tmp_path):
    invitation = await admin.post("admin/nodes", {"name": "n1"})
    outcomes = await asyncio.gather(
        *(join(tmp_path / f"try{n}", invitation) for n in range(4)), return_exceptions=True
    )
    assert sorted(type(outcome).__name__ for outcome in outcomes) == [
        "Identity",
        "Refused",
        "Refused",
        "Refused",
    ]

    invitation = await admin.post("admin/nodes/n1/join-token")
    cloud.clock.advance(hours=24)
    with pytest.raises(identity.Refused, match="expired"):
        await join(tmp_path / "late", invitation)


async def test_a_token_is_not_spent_on_a_server_with_another_ca(admin, tmp_path):
    invitation = await admin.post("admin/nodes", {"name": "n1"})
    with pytest.raises(Problem, match="its CA differs"):
        await join(tmp_path / "a", invitation, ca_sha256="0" * 64)
    await join(tmp_path / "b", invitation)


async def test_only_the_nodes_own_key_under_our_ca_opens_a_control_connection(cloud):
    me, other = [identity.load((await cloud.invite(name)).folder) for name in ("n1", "n2")]
    ours = cloud.db.process[authority.Authority]
    strangers_ca = authority._new_ca(cloud.clock.now())
    stranger = authority.Authority(
        x509.load_pem_x509_certificate(strangers_ca), Ed25519PrivateKey.generate(), ours.task_key
    )
    key = Ed25519PrivateKey.from_private_bytes(me.private_key).public_key()

    def holding(issuer, node_id):
        return msgspec.structs.replace(me, certificate=issuer.issue_to_node(node_id, key, cloud.clock.now()))

    assert (await welcome(me)).epoch == 1
    with pytest.raises(identity.Refused, match="certificate is needed"):
        await welcome(me, identity._trusting(me.ca))
    with pytest.raises(identity.Refused):
        await welcome(holding(ours, other.node_id))
    with pytest.raises(identity.NETWORK_FAULTS):
        await welcome(holding(stranger, me.node_id))
    with pytest.raises(identity.Refused):
        await identity.renew(cloud.folder, msgspec.structs.replace(me, node_id=other.node_id))
    with pytest.raises(OSError, match="CERTIFICATE_VERIFY_FAILED"):
        await welcome(msgspec.structs.replace(me, ca=stranger.pem))


@pytest.mark.settings(heartbeat_seconds=0.5)
async def test_a_running_agent_renews_halfway(cloud):
    cloud.clock.advance(hours=-13)
    node = await cloud.add_node()
    first = certificate(node)
    cloud.clock.advance(hours=13)
    await until(
        lambda: certificate(node).not_valid_after_utc - first.not_valid_after_utc, timedelta(hours=13)
    )


async def test_a_node_that_was_off_for_a_week_renews_by_proving_its_key(cloud, alice):
    cloud.clock.advance(days=-7)
    node = await cloud.invite()
    assert certificate(node).not_valid_after_utc < datetime.now(UTC)
    cloud.clock.advance(days=7)

    await node.connect()
    await alice.allocate()
    assert certificate(node).not_valid_after_utc > datetime.now(UTC)


async def test_a_revoked_node_is_cut_off_cannot_renew_and_can_join_again(node, admin, alice):
    job, before = await alice.allocate(), await node.details()
    await admin.post("admin/nodes/n1/revoke")
    with pytest.raises(identity.Refused, match="revoked"):
        await node.agent
    assert await node.status() == "offline"

    await node.join(await admin.post("admin/nodes/n1/join-token"))
    await node.connect()
    assert ((await node.details())["id"], await alice.status(job)) == (before["id"], "active")


async def test_another_state_folder_cannot_take_the_place_of_a_node_that_holds_work(
    node, admin, alice, tmp_path
):
    job = await alice.allocate()
    invitation = await admin.post("admin/nodes/n1/join-token")
    with pytest.raises(identity.Refused, match="holds allocations"):
        await join(tmp_path / "fresh", invitation)
    await alice.release(job)
    await alice.reaches(job, "released")
    await join(tmp_path / "fresh", invitation)


async def test_an_agent_whose_identity_another_has_taken_stops(node):
    await welcome(identity.load(node.folder))
    with pytest.raises(identity.Displaced):
        await node.agent
