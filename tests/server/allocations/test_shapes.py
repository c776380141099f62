"""Slices and whole machines as the server handles them, on scripted nodes."""

from datetime import timedelta
from decimal import Decimal

import pytest
from msgspec.structs import replace

from gpuaas.agent.chores import ChoreFailed
from gpuaas.agent.drivers.base import CleanupFailed, StartFailed
from gpuaas.server.allocations import faults
from gpuaas.wire.hardware import CardGroup, Spare
from gpuaas.wire.tasks import TakeSnapshot
from tests.rigs.cloud import until
from tests.rigs.slices import VM_IMAGE, sell_slices, slice_node
from tests.server.route_table import SSH_KEY

SLOTS = "admin/nodes/host/slice-slots"


async def settled_snapshot(api, name):
    async def read():
        found = await api.get(f"snapshots/{name}")
        return found["status"] != "creating" and found

    return await until(read)


async def test_slots_are_proposed_by_numa_node_and_sold_for_slices_only_once_approved(cloud):
    disks = [
        Spare(id="far", numa_node=1),
        Spare(id="near", numa_node=0),
        Spare(id="system", blockers=["In use."]),
    ]
    node = await sell_slices(
        cloud, approved=0, disks=disks, fabric_functions=[Spare(id="0000:ff:00.1", numa_node=1)]
    )
    found = node.inventory.passthrough
    found.cards["GPU-host-1"] = CardGroup(blockers=["No IOMMU."])
    await node.probe()
    admin, alice = cloud.admin, cloud.alice

    proposed = [
        (s["status"], s["disk"], s["fabric_function"], s["blockers"])
        for s in (await admin.get(SLOTS))["slots"]
    ]
    assert proposed == [
        ("proposed", "near", None, []),
        ("proposed", None, None, ["No IOMMU."]),
        ("proposed", "far", "0000:ff:00.1", []),
        ("proposed", None, None, []),
    ]
    await alice.refused(409, "sku_unavailable", "POST", "allocations", {"sku": "vm"})
    await admin.refused(409, "slot_blocked", "PUT", f"{SLOTS}/GPU-host-1", {})
    await admin.refused(409, "slot_blocked", "PUT", f"{SLOTS}/GPU-host-0", {"disk": "system"})
    await admin.ok("PUT", f"{SLOTS}/GPU-host-2", {"disk": "near"})
    await admin.refused(400, "validation_error", "PUT", f"{SLOTS}/GPU-host-0", {"disk": "near"})

    guest = await alice.allocate(sku="vm")

    [slot] = node.workload(guest).spec.slice.slots
    assert (guest["gpu_ids"], slot.disk, slot.functions, slot.numa_node) == (
        ["GPU-host-2"],
        "near",
        ["0000:2a:00.0"],
        1,
    )
    assert (guest["shape"], guest["vm_image"], guest["image_digest"]) == (
        "gpu_slice",
        "debian",
        "sha256:" + "ab" * 32,
    )
    assert [(a["sku"], a["total_gpus"]) for a in await alice.items("availability")] == [("gpu", 4), ("vm", 1)]
    await admin.refused(409, "gpu_in_use", "DELETE", f"{SLOTS}/GPU-host-2")
    await alice.reaches(await alice.release(guest), "released")
    node.inventory = replace(node.inventory, passthrough=replace(found, disks=[]))
    await node.probe()
    await alice.refused(409, "sku_unavailable", "POST", "allocations", {"sku": "vm"})


async def test_a_booking_of_slices_keeps_its_slot_approved_and_moves_if_that_is_blocked(cloud):
    node, alice = await sell_slices(cloud, cards=2), cloud.alice
    start = (cloud.clock.now() + timedelta(hours=2)).isoformat()
    booking = await alice.post("reservations", {"sku": "vm", "start": start, "duration": 3600}, key="k")
    booked = await cloud.db.value("SELECT gpu_id FROM claim_slots c JOIN slot_states s ON s.id = c.slot_id")
    await cloud.admin.refused(409, "gpu_in_use", "DELETE", f"{SLOTS}/{booked}")

    node.inventory.passthrough.cards[booked] = CardGroup(blockers=["No IOMMU."])
    await node.probe()
    await cloud.live_through(seconds=1)
    await cloud.live_through(seconds=7200)

    guest = await alice.allocate(sku="vm", reservation_id=booking["id"])
    assert guest["gpu_ids"] != [booked] and node.workload(guest).spec.slice


async def test_a_gpu_that_the_node_keeps_on_vfio_is_sold_only_for_slices(cloud):
    node = await sell_slices(cloud, approved=0, cards=1)
    node.inventory = replace(
        node.inventory, gpus=[replace(node.inventory.gpus[0], vfio_only=True, device_files=[])]
    )
    await node.probe()
    assert await node.slots() == {"GPU-host-0": "proposed"}

    await cloud.admin.ok("PUT", f"{SLOTS}/GPU-host-0", {})

    await cloud.alice.refused(409, "sku_unavailable", "POST", "allocations", {"sku": "gpu"})
    await cloud.alice.allocate(sku="vm")


async def test_a_slice_shows_its_phase_costs_nothing_until_ready_and_keeps_the_images_address_from_tenants(
    cloud,
):
    node, alice = await sell_slices(cloud), cloud.alice
    node.driver.may_reply.clear()
    node.driver.start_failure = StartFailed("boot_timeout", "Its guest did not come up.")
    guest = await alice.post("allocations", {"vm_image": "Debian"})

    async def phase():
        return (await alice.reread(guest))["phase"]

    await until(phase, "boot")
    await cloud.live_through(seconds=700)
    node.driver.may_reply.set()

    failed = await alice.reaches(guest, "failed")
    assert (failed["reason_code"], failed["cost"], failed["sku"]) == ("boot_timeout", "0.00", "vm")
    assert "hush" not in str([await alice.items("vm-images"), await cloud.admin.items("admin/audit-logs")])


@pytest.mark.parametrize(
    ("status", "code", "body"),
    [
        (404, "vm_image_not_found", {"sku": "vm", "vm_image": "absent"}),
        (404, "snapshot_not_found", {"snapshot": "absent"}),
        (400, "validation_error", {"sku": "vm", "image": "ubuntu"}),
        (400, "validation_error", {"sku": "gpu", "vm_image": "debian"}),
        (409, "vm_image_required", {"sku": "vm"}),
    ],
)
async def test_a_request_that_names_no_usable_image_is_refused(cloud, status, code, body):
    await sell_slices(cloud)
    await cloud.admin.ok("PUT", "admin/vm-images/other", VM_IMAGE)

    await cloud.alice.refused(status, code, "POST", "allocations", body)


class Stuck:
    id, forgotten = "", False

    async def clean(self):
        raise CleanupFailed("0000:0a:00.0: it does not answer after its reset")

    def forget(self):
        self.forgotten = True


async def test_without_proof_of_its_clean_up_a_slot_is_blocked_until_an_admin_vouches(cloud):
    node, alice = await sell_slices(cloud, cards=2), cloud.alice
    guest = await alice.allocate(sku="vm")
    node.workload(guest).leftover = "the disk is mounted"
    await alice.reaches(await alice.release(guest), "release_failed")
    node.driver.start_failure = StartFailed("gpu_not_ready", "It could not use its GPUs.")
    remains = node.driver.start_failure.remains = Stuck()
    await alice.reaches(await alice.request(sku="vm"), "failed")
    assert set((await node.slots()).values()) == {"cleanup_blocked"}

    await cloud.admin.post("admin/nodes/host/unblock", {"reason": "wiped", "gpu_id": guest["gpu_ids"][0]})
    await alice.reaches(guest, "released")
    assert await cloud.free_gpus() == 1
    await cloud.admin.post("admin/nodes/host/unblock", {"reason": "reset"})

    await until(cloud.free_gpus, 2)
    await until(lambda: remains.forgotten)


async def test_a_clone_starts_on_its_snapshots_node_and_a_snapshot_is_the_projects_alone(cloud):
    node, alice = await sell_slices(cloud), cloud.alice
    guest = await alice.allocate(2, sku="vm")
    other = await slice_node(cloud, "other", 1)
    await cloud.admin.ok("PUT", "admin/nodes/other/slice-slots/GPU-other-0", {})
    await cloud.set_policy("slice.max_snapshots_per_project", 2)
    take = f"allocations/{guest['id']}/snapshots"
    await alice.post(take, {"name": "base"})
    await alice.refused(409, "snapshot_already_exists", "POST", take, {"name": "base"})
    snapshot = await settled_snapshot(alice, "base")

    clone = await alice.allocate(2, sku=None, snapshot="base")

    assert (snapshot["size_bytes"], node.workload(clone).spec.slice.source) == (4096, snapshot["id"])
    waiter = await alice.request(sku="vm", snapshot="base", queue=True)
    assert waiter["status"] == "requested" and not other.driver.started
    await alice.refused(409, "snapshot_in_use", "DELETE", "snapshots/base")
    bob = await cloud.new_user("bob")
    await bob.refused(404, "snapshot_not_found", "POST", "allocations", {"snapshot": snapshot["id"]})

    async def full(_task):
        raise ChoreFailed("The disk is full.")

    node.chores[TakeSnapshot] = full
    await alice.post(take, {"name": "second"})
    assert (await settled_snapshot(alice, "second"))["reason"] == "The disk is full."
    await alice.refused(409, "snapshot_not_ready", "POST", "allocations", {"snapshot": "second"})
    await alice.refused(409, "quota_exceeded", "POST", take, {})
    await alice.release(waiter)
    await alice.ok("DELETE", "snapshots/base")
    await until(lambda: not node.snapshots)


async def test_a_resize_restarts_it_on_its_own_disk_and_charges_each_size_for_its_own_time(cloud):
    node, alice = await sell_slices(cloud), cloud.alice
    guest, neighbour = await alice.allocate(sku="vm", duration=1000), await alice.allocate(sku="vm")
    resize = f"allocations/{guest['id']}/resize"
    await cloud.live_through(seconds=100)
    await alice.refused(409, "sku_unavailable", "POST", resize, {"gpus": 4})
    await alice.refused(400, "validation_error", "POST", resize, {"gpus": 3})
    await alice.reaches(await alice.release(neighbour), "released")

    await alice.post(resize, {"gpus": 4})
    await until(lambda: len(node.driver.started), 3)
    larger = await alice.reaches(guest, "active")

    first, _, second = node.driver.started
    assert (second.spec.slice.source, second.spec.slice.disk_mib) == (first.kept_as, 4 * 32768)
    assert (larger["gpus"], larger["cpu_millis"], second.max_seconds) == (4, 4000, 900)
    assert await alice.items("snapshots") == []
    await cloud.live_through(seconds=100)
    assert Decimal((await alice.reaches(await alice.release(guest), "released"))["cost"]) == Decimal("0.5")


async def test_a_resize_that_fails_or_is_given_up_leaves_the_disk_as_a_snapshot(cloud):
    node, alice = await sell_slices(cloud), cloud.alice
    given_up, failing = await alice.allocate(sku="vm"), await alice.allocate(sku="vm")
    node.workload(given_up).obeys_stop = False
    await alice.post(f"allocations/{given_up['id']}/resize", {"gpus": 2})
    await until(lambda: node.workload(given_up).stop_asked)
    await alice.release(given_up)
    node.workload(given_up).finish(143)
    await alice.reaches(given_up, "released")
    node.driver.start_failure = StartFailed("boot_failed", "Its guest stopped.")

    await alice.post(f"allocations/{failing['id']}/resize", {"gpus": 2})

    await alice.reaches(failing, "failed")
    assert [each["status"] for each in await alice.items("snapshots")] == ["ready", "ready"]


async def test_a_resize_outlasts_a_slow_wipe_and_a_fault_before_it_is_credited_at_the_size_it_had(cloud):
    node, alice = await sell_slices(cloud), cloud.alice
    await cloud.set_policy("billing.fault_credit_seconds", 10)
    guest = await alice.allocate(4, sku="vm")
    sick = replace(node.inventory.gpus[3], healthy=False, health_reasons=["Lost."])
    node.inventory = replace(node.inventory, gpus=[*node.inventory.gpus[:3], sick])
    await node.probe()
    await cloud.live_through(seconds=1000)
    node.workload(guest).obeys_stop = False
    await alice.post(f"allocations/{guest['id']}/resize", {"gpus": 1})
    await until(lambda: node.workload(guest).stop_asked)
    await cloud.live_through(seconds=601)
    assert await alice.status(guest) == "release_failed"

    node.workload(guest).finish(143)

    assert (await alice.reaches(guest, "active"))["gpus"] == 1
    await alice.reaches(await alice.release(guest), "released")
    await faults.credit_ended(cloud.db)
    await until(alice.balance, Decimal("100") - Decimal("4.00") + Decimal("1.03"))


async def test_only_a_slice_has_snapshots_and_a_console_and_only_an_idle_one_is_resized(cloud):
    await sell_slices(cloud)
    box, job = await cloud.alice.allocate(), await cloud.alice.allocate(sku="vm", command=["train"])

    for action, body in (("snapshots", {}), ("resize", {"gpus": 2}), ("terminal-token", {"console": True})):
        await cloud.alice.refused(409, "not_a_slice", "POST", f"allocations/{box['id']}/{action}", body)
    await cloud.alice.refused(
        409, "invalid_transition", "POST", f"allocations/{job['id']}/resize", {"gpus": 2}
    )


async def test_a_whole_machine_has_its_renters_keys_and_no_one_else_and_is_refused_under_full_reimage(cloud):
    alice, nodes = cloud.alice, {}
    for name, cards in (("big", 4), ("small", 2)):
        nodes[name] = await cloud.invite(name, cards)
        nodes[name].driver.shapes = {"container": "It is let whole.", "baremetal": None}
        await nodes[name].connect()
    sku = {"name": "metal", "shape": "baremetal", "hourly_price": "1"}
    await cloud.admin.refused(400, "validation_error", "POST", "admin/skus", {**sku, "gpu_counts": [0]})
    await cloud.admin.post("admin/skus", {**sku, "gpu_counts": [2, 4]})
    key = await alice.post("ssh-keys", {"public_key": f"{SSH_KEY}B"})

    whole = await alice.allocate(2, sku="metal")

    spec = nodes["small"].workload(whole).spec
    assert (spec.shape, spec.authorized_keys, spec.cpu_millis) == ("baremetal", [key["public_key"]], 64000)
    for name in ("metal", "gpu"):
        await alice.refused(409, "sku_unavailable", "POST", "allocations", {"sku": name, "gpus": 2})
    await cloud.set_policy("allocation.isolation_model", "full-reimage")
    refusal = await alice.refused(409, "sku_unavailable", "POST", "allocations", {"sku": "metal", "gpus": 4})
    assert "no provider can reimage" in refusal["message"]
