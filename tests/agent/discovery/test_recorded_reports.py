"""Reports from real machines give the values recorded beside them."""

import json
from xml.etree import ElementTree

import msgspec
import pytest

from gpuaas.agent.discovery import read_reports
from gpuaas.wire.hardware import MigDevice
from tests.rigs.components import ROOT, shared_data


def every_report(folder):
    """Without the folder, one case is left, which says that it is absent."""
    paths = (ROOT.parent / "shared" / "data" / folder).glob("*")
    names = sorted({path.name for path in paths} - {"expected.json", "SOURCES.tsv"})
    return pytest.mark.parametrize("name", names or ["expected.json"])


def recorded(folder, name):
    return shared_data(f"{folder}/{name}"), json.loads(shared_data(f"{folder}/expected.json").read_text())[
        name
    ]


@every_report("nvidia-smi-xml")
def test_nvidia_reports_give_their_cards(name):
    path, expected = recorded("nvidia-smi-xml", name)
    gpus = read_reports(nvidia_smi_xml=path).gpus

    assert len(gpus) == expected["gpu_count"]
    for gpu, card in zip(gpus, expected["gpus"], strict=True):
        assert gpu.id == gpu.uuid == card["uuid"]
        assert gpu.pci_address == card["bus_id"][4:].lower()
        assert (gpu.model, gpu.memory_mib, gpu.minor) == (card["model"], card["memory_mib"], card["minor"])
        assert gpu.driver_version == expected["driver"]
        assert gpu.mig_enabled == (card["mig_mode"] == "Enabled")
        assert gpu.mig_devices == msgspec.convert(card["mig_devices"], list[MigDevice])
        assert gpu.healthy == (name != "v100-sxm3-retired-pages.xml")


@every_report("rocm-smi")
def test_amd_reports_give_their_cards(name):
    path, expected = recorded("rocm-smi", name)
    gpus = read_reports(rocm_smi_json=path).gpus

    assert len({gpu.id for gpu in gpus}) == expected["gpu_count"]
    for gpu, card in zip(gpus, sorted(expected["gpus"], key=lambda card: card["card"]), strict=True):
        assert gpu.uuid == (None if card["unique_id"] == "N/A" else card["unique_id"])
        assert gpu.pci_address == (card["bus_id"] and card["bus_id"].lower())
        assert (gpu.model, gpu.memory_mib) == (card["series"], card["memory_mib"])


@every_report("nvidia-topo")
def test_topology_reports_give_their_links(name):
    path, expected = recorded("nvidia-topo", name)
    topology = read_reports(topology=path).topology

    found = {
        "gpu_count": len(topology.gpus),
        "nic_count": len(topology.nics),
        "matrix": topology.matrix,
        "cpu_affinity": topology.cpu_affinity,
        "link_lines": sum(links.active + links.inactive for links in topology.nvlinks),
    }
    assert {key: found[key] for key in expected} == expected


@every_report("xid-logs")
def test_kernel_logs_give_one_count_for_each_card_and_code(name):
    path, expected = recorded("xid-logs", name)
    xids = read_reports(kernel_log=path).xids

    assert [(xid.pci_address, xid.code, xid.count) for xid in xids] == [
        (f"{row['pci']}.0", row["xid"], row["lines"]) for row in expected["by_device"]
    ]


def test_the_device_file_follows_the_minor_in_any_order_of_cards(tmp_path):
    path = shared_data("nvidia-smi-xml/k80-x4-minor-out-of-order.xml")
    report = ElementTree.parse(path)
    report.getroot()[:] = reversed(report.getroot())
    report.write(tmp_path / "reversed.xml")
    gpus = read_reports(nvidia_smi_xml=path).gpus

    assert gpus[0].id.startswith("GPU-c3b26f7a") and gpus[0].device_files == ["/dev/nvidia1"]
    assert read_reports(nvidia_smi_xml=tmp_path / "reversed.xml").gpus == gpus


def test_what_an_old_card_cannot_tell_is_unknown_and_not_zero():
    (gpu,) = read_reports(nvidia_smi_xml=shared_data("nvidia-smi-xml/gt730-outdated.xml")).gpus

    assert (gpu.memory_mib, gpu.utilization_percent) == (None, None)


def test_eight_cards_get_their_links_nics_and_numa_nodes():
    gpus = read_reports(
        nvidia_smi_xml=shared_data("nvidia-smi-xml/h100-x8.xml"),
        topology=shared_data("nvidia-topo/gke-8gpu-nv18.txt"),
    ).gpus

    assert [gpu.numa_node for gpu in gpus] == [0, 0, 0, 0, 1, 1, 1, 1]
    assert [gpus[0].links.get(gpu.id) for gpu in gpus] == [None] + ["NV18"] * 7
    assert [gpu.links["mlx5_2"] for gpu in gpus] == ["NODE", "NODE", "PIX", "PIX"] + ["SYS"] * 4


@pytest.mark.parametrize(
    ("log", "unhealthy"), [("dmesg-decode-iso-long.log", []), ("dmesg-with-xid-119.log", ["0000:9b:00.0"])]
)
def test_only_a_fault_of_the_card_marks_it_and_only_once(tmp_path, log, unhealthy):
    xml = shared_data("nvidia-smi-xml/h100-x8.xml").read_text()
    (tmp_path / "q.xml").write_text(xml.replace(":0C:00.0", ":38:00.0").replace(":8B:00.0", ":9B:00.0"))
    reports = read_reports(nvidia_smi_xml=tmp_path / "q.xml", kernel_log=shared_data(f"xid-logs/{log}"))

    assert reports.warnings == []
    assert [gpu.pci_address for gpu in reports.gpus if not gpu.healthy] == unhealthy
    assert sum(len(gpu.health_reasons) for gpu in reports.gpus) == len(unhealthy)
