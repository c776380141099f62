from decimal import Decimal

import pytest

from gpuaas.agent import readiness
from gpuaas.agent.drivers.base import StartFailed
from gpuaas.wire import images
from gpuaas.wire.workloads import RegistryLogin
from tests.fakes.driver import DIGEST
from tests.rigs.cloud import until

HEX = "ab" * 32


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("ubuntu", "docker.io/library/ubuntu:latest"),
        (" docker://pytorch/pytorch:2.5-CUDA12\n", "docker.io/pytorch/pytorch:2.5-CUDA12"),
        ("Index.Docker.io/ubuntu:24.04", "docker.io/library/ubuntu:24.04"),
        ("localhost/a__b/c-d", "localhost/a__b/c-d:latest"),
        (f"registry:5000/app:1@sha256:{HEX.upper()}", f"registry:5000/app@sha256:{HEX}"),
    ],
)
def test_an_images_name_has_one_spelling(typed, meant):
    assert images.reference(typed) == images.reference(meant) == meant


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("", "lower-case"),
        ("Ubuntu", "lower-case"),
        ("--privileged", "lower-case"),
        ("ubuntu:", "a tag"),
        ("docker pull ubuntu", "name alone"),
        ("https://hub.docker.com/r/pytorch/pytorch", "name alone"),
        ("docker-archive:/etc/shadow", "host name"),
        ("ubuntu@sha256:abc", "64 hex"),
        ("a" * 300, "at most 255"),
    ],
)
def test_what_is_no_images_name_is_refused_with_the_cause(typed, cause):
    with pytest.raises(ValueError, match=cause):
        images.reference(typed)


async def pulling(alice, **request):
    allocation = await alice.request(image="ubuntu", **request)

    async def pulled_bytes():
        return (await alice.reread(allocation))["pulled_bytes"]

    await until(pulled_bytes, 4096)
    return allocation


async def test_a_pull_shows_its_progress_is_not_charged_and_leaves_its_digest(cloud, node, alice):
    node.driver.pulled.clear()
    allocation = await pulling(alice, duration=600)
    await cloud.pass_time(minutes=5)
    node.driver.pulled.set()

    active = await alice.reaches(allocation, "active")
    await cloud.pass_time(seconds=10)
    node.workload(allocation).finish()

    ended = await alice.reaches(allocation, "released")
    assert (active["pulled_bytes"], active["image"]) == (None, "docker.io/library/ubuntu:latest")
    assert (Decimal(ended["cost"]), ended["image_digest"]) == (Decimal("0.01"), DIGEST)


@pytest.mark.parametrize("end", ["fails", "stalls", "is released"])
async def test_a_pull_that_comes_to_nothing_costs_nothing_and_frees_its_gpus(cloud, node, alice, end):
    node.driver.pulled.clear()
    allocation = await pulling(alice)
    await cloud.pass_time(minutes=11 if end == "stalls" else 5)
    if end == "fails":
        node.driver.pull_failure = StartFailed("image_not_found", "There is no such image.")
        node.driver.pulled.set()
    elif end == "is released":
        await alice.release(allocation)

    await until(cloud.free_gpus, 8)

    ended = await alice.reaches(allocation, "released" if end == "is released" else "failed")
    assert {"fails": "no such image", "stalls": "pull its image", "is released": "request"}[end] in ended[
        "reason"
    ]
    assert (await alice.balance(), node.driver.started) == (100, [])


async def test_images_go_only_to_nodes_that_can_run_them(cloud, node, alice):
    node.driver.no_images = "podman is not installed."
    await node.probe()
    request = {"sku": "gpu", "gpus": 1}
    refusal = await alice.refused(
        409, "sku_unavailable", "POST", "allocations", request | {"image": "ubuntu"}
    )
    assert refusal["details"]["reasons"] == {"no_images": 1}
    assert (await node.details())["no_images"] == "podman is not installed."
    assert not (await alice.post("quotes", request | {"with_image": True}))["available"]

    await alice.allocate()
    other = await cloud.add_node("n2")
    assert (await alice.allocate(image="ubuntu"))["node_name"] == other.name


async def test_a_login_goes_to_its_own_registry_and_project_and_policy_limits_images(cloud, node, alice):
    await alice.ok("PUT", "registries/GHCR.io", {"username": "ada", "password": "hush-hush"})
    await cloud.set_policy("image.allowed", "ghcr.io/team/, docker.io/library")
    bob = await cloud.new_user("bob")

    asked = [(alice, "ghcr.io/team/app"), (alice, "ubuntu"), (bob, "ghcr.io/team/app")]
    logins = [node.workload(await user.allocate(image=name)).spec.image.login for user, name in asked]

    assert logins == [RegistryLogin("ada", "hush-hush"), None, None]
    shown = [await alice.get("registries"), await cloud.admin.get("admin/audit-logs"), cloud.log]
    assert "ghcr.io" in str(shown[0]) and "hush" not in str(shown)
    for name in ("ghcr.io/team-b/app", "pytorch/pytorch"):
        refusal = await alice.refused(400, "validation_error", "POST", "allocations", {"image": name})
        assert "image.allowed" in refusal["message"]


def blind_on(node, count):
    """The first so many GPUs that are tried."""
    start, blind = node.driver.start, set()

    async def checked(spec, gpus, _launch):
        if len(blind) < count:
            blind.update(spec.gpu_ids)
        if blind & set(spec.gpu_ids):
            raise readiness.failure("it cannot open /dev/nvidia0")
        return await start(spec, gpus)

    node.driver.start = checked


@pytest.mark.parametrize(
    ("cards", "blind", "status", "attempts"), [(3, 1, "active", 2), (3, 3, "failed", 2), (1, 1, "failed", 1)]
)
async def test_work_that_does_not_see_its_gpus_is_tried_once_on_others(
    cloud, alice, cards, blind, status, attempts
):
    node = await cloud.add_node(cards=cards)
    blind_on(node, blind)

    allocation = await alice.reaches(await alice.request(), status)

    assert (allocation["attempts"], await alice.balance()) == (attempts, 100)
    assert allocation["reason_code"] == ("gpu_not_ready" if status == "failed" else None)
    assert await cloud.free_gpus() == cards - (status == "active")
    assert (await cloud.events(allocation["node_id"])).count("nodes.gpu_not_ready") == min(blind, attempts)


@pytest.mark.settings(heartbeat_seconds=0.2)
async def test_work_that_loses_its_gpu_shows_as_degraded_and_the_card_stays_in_service(
    cloud, alice, monkeypatch
):
    said = ["nvidia-smi does not list GPU-n1-0"]

    async def complaint(_enter, _gpus):
        return said[0]

    monkeypatch.setattr(readiness, "EVERY_SECONDS", 0.02)
    monkeypatch.setattr(readiness, "complaint", complaint)
    node = await cloud.add_node(cards=1)
    allocation = await alice.allocate()

    async def degraded():
        return (await alice.reread(allocation))["degraded"]

    async def notices():
        return [each for each in await alice.items("notifications") if each["type"] == "allocation.degraded"]

    await until(degraded, said[0])
    [notice] = await until(notices)
    assert said[0] in notice["text"] and await node.slots() == {"GPU-n1-0": "in_use"}
    said[0] = None
    await until(degraded, None)
    assert (await cloud.events(allocation["id"]))[-2:] == ["provisioning.degraded", "provisioning.recovered"]
