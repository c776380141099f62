import json
from pathlib import Path

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpuaas.agent.discovery import read_reports
from gpuaas.wire.hardware import Gpu
from gpuaas.wire.problem import Problem
from tests.agent.discovery.samples import (
    AMD,
    LOG,
    MATRIX,
    NVIDIA,
    A,
    B,
    amd_card,
    card,
    nvidia_xml,
    rocm_json,
    xid_line,
)

GOOD = {"nvidia_smi_xml": NVIDIA, "rocm_smi_json": AMD, "topology": MATRIX, "kernel_log": LOG}
every_kind = pytest.mark.parametrize("kind", GOOD)


@pytest.fixture
def read(tmp_path):
    def read(gpus=(), **reports):
        for kind, content in reports.items():
            (tmp_path / kind).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_reports(gpus=gpus, **{kind: tmp_path / kind for kind in reports})

    return read


def test_all_four_reports_make_one_picture(read):
    reports = read(**GOOD)
    a, b, c, *amd = reports.gpus

    assert [gpu.id for gpu in amd] == ["0000:2f:00.0", "0xabc"]
    assert a.links == {"GPU-b": "NV4", "GPU-c": "SYS", "mlx5_4": "PIX"}
    assert [(gpu.numa_node, gpu.cpu_affinity) for gpu in (a, b, c)] == [
        (0, "0-7"),
        (1, "8-15,24"),
        (None, None),
    ]
    assert [gpu.id for gpu in reports.gpus if not gpu.healthy] == ["GPU-b"]
    assert b.health_reasons == ["Xid 119: GSP timeout. Reset the GPU."]


def test_this_machines_gpus_stand_in_only_without_a_vendors_report(read):
    own = [Gpu(id="GPU-own", vendor="nvidia", pci_address="0000:9b:00.0")]

    assert [(gpu.id, gpu.healthy) for gpu in read(own, kernel_log=LOG).gpus] == [("GPU-own", False)]
    assert {gpu.vendor for gpu in read(own, rocm_smi_json=AMD).gpus} == {"amd"}


def test_reports_from_different_machines_are_not_mixed(read):
    reports = read(nvidia_smi_xml=nvidia_xml(A), topology=MATRIX, kernel_log=LOG)

    assert [(gpu.links, gpu.healthy) for gpu in reports.gpus] == [({}, True)]
    assert "matrix of 3" in reports.warnings[0] and "0000:9b:00.0" in reports.warnings[1]


@every_kind
@pytest.mark.parametrize(
    "save",
    [
        pytest.param(lambda text: text.replace("\n", "\r\n"), id="crlf"),
        pytest.param(lambda text: "\ufeff" + text, id="bom"),
        pytest.param(lambda text: f"[me@gpu0 ~]$ sudo tool {{a,b}} <in\n{text}\n[me@gpu0 ~]$ ", id="prompts"),
        pytest.param(
            lambda text: f"WARNING: infoROM is corrupted at gpu 0000:1B:00.0\n\n{text}", id="warning"
        ),
        pytest.param(lambda text: "".join(f"\x1b[32m{x}\x1b[0m\n" for x in text.splitlines()), id="colours"),
        pytest.param(lambda text: "".join(f"  {x.expandtabs()} \n" for x in text.splitlines()), id="pasted"),
        pytest.param(lambda text: b"caf\xe9\n" + text.encode(), id="latin-1"),
    ],
)
def test_a_report_reads_the_same_however_it_was_saved(read, kind, save):
    assert read(**{kind: save(GOOD[kind])}) == read(**{kind: GOOD[kind]})


@every_kind
def test_a_report_of_another_kind_is_refused_with_the_command_to_run(read, kind):
    others = [text for other, text in GOOD.items() if other != kind]
    for content in [*others, "Dear support,\n", GOOD[kind].encode("utf-16"), bytes(range(256))]:
        with pytest.raises(Problem, match=rf"/{kind} has n.* output of `"):
            read(**{kind: content})


@every_kind
def test_a_file_that_cannot_be_a_report_is_refused_by_name(read, kind, tmp_path):
    with pytest.raises(Problem, match=f"{kind} is empty"):
        read(**{kind: " \n"})
    with pytest.raises(Problem, match="absent: No such file"):
        read_reports(**{kind: tmp_path / "absent"})
    with pytest.raises(Problem, match="Is a directory"):
        read_reports(**{kind: tmp_path})
    with pytest.raises(Problem, match=r"/dev/zero is larger than the limit of \d+ MiB"):
        read_reports(**{kind: Path("/dev/zero")})


@pytest.mark.parametrize(
    ("kind", "last_words"),
    [
        ("nvidia_smi_xml", "</gpu>"),
        ("rocm_smi_json", "},"),
        ("topology", "0\t\tN/A\n"),
        ("topology", "GPU2\tSYS"),
        ("topology", "NODE\t X \tSYS\tN/"),
        ("kernel_log", "): 11"),
    ],
)
def test_a_cut_off_report_is_refused(read, kind, last_words):
    with pytest.raises(Problem, match=f"{kind} is cut off"):
        read(**{kind: GOOD[kind].partition(last_words)[0] + last_words})


@pytest.mark.parametrize("kind", ["nvidia_smi_xml", "rocm_smi_json"])
def test_two_reports_in_one_file_are_refused(read, kind):
    with pytest.raises(Problem, match="more than one report"):
        read(**{kind: GOOD[kind] * 2})


def test_a_matrix_with_a_shifted_row_is_refused(read):
    with pytest.raises(Problem, match="row for GPU1"):
        read(topology=MATRIX.replace("GPU1\tNV4\t", "GPU1\t"))


@every_kind
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], deadline=None, derandomize=True)
@given(at=st.floats(0, 1), dropped=st.integers(0, 40), junk=st.binary(max_size=6))
def test_a_damaged_report_never_gives_a_traceback(read, kind, at, dropped, junk):
    data = GOOD[kind].encode()
    cut = int(at * len(data))
    try:
        reports = read(**GOOD | {kind: data[:cut] + junk + data[cut + dropped :]})
    except Problem:
        return
    assert len({gpu.id for gpu in reports.gpus}) == len(reports.gpus)
    assert b"\\u0000" not in msgspec.json.encode(reports.gpus)


def test_xml_entities_are_never_expanded(read, tmp_path):
    (tmp_path / "private").write_text("private")
    laughs = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
    for entities in (f'<!ENTITY e0 "ha">{laughs}', f'<!ENTITY e10 SYSTEM "file://{tmp_path}/private">'):
        xml = (
            f"<!DOCTYPE nvidia_smi_log [{entities}]><nvidia_smi_log>{card('&e10;', '1B', 0)}</nvidia_smi_log>"
        )
        with pytest.raises(Problem, match="undefined entity"):
            read(nvidia_smi_xml=xml)


def test_endlessly_nested_json_is_refused(read):
    with pytest.raises(Problem, match="not valid JSON"):
        read(rocm_smi_json='{"card0": ' + "[" * 100_000)


@pytest.mark.parametrize("name", ["a && b <in", "</processes></gpu><gpu>", "\x01"])
def test_an_odd_process_name_changes_nothing(read, name):
    processes = f"<processes><process_info><process_name>{name}</process_name></process_info></processes>"

    assert read(nvidia_smi_xml=nvidia_xml(card("GPU-a", "1B", 2, processes), B)) == read(
        nvidia_smi_xml=nvidia_xml(A, B)
    )


def test_cards_that_share_a_uuid_or_have_none_are_named_by_address(read):
    xml = nvidia_xml(card("GPU-xxxx", "1B", 0), card("GPU-xxxx", "2B", 1), card("N/A", "3B", 2), B, B)

    ids = [gpu.id for gpu in read(nvidia_smi_xml=xml).gpus]
    assert ids == ["0000:1b:00.0", "0000:2b:00.0", "0000:3b:00.0", "GPU-b"]


def test_amd_cards_keep_their_ids_and_links_when_renumbered(read):
    def report(buses, linked):
        link = "(Topology) Link type between DRM devices {} and {}".format(*sorted(map(buses.index, linked)))
        return rocm_json(*(amd_card(bus, "0x0") for bus in buses), system={link: "XGMI"})

    first = read(rocm_smi_json=report(["1E", "22", "3F"], ["1E", "22"])).gpus

    assert read(rocm_smi_json=report(["3F", "22", "1E"], ["1E", "22"])).gpus == first
    assert [gpu.links for gpu in first] == [{"0000:22:00.0": "XGMI"}, {"0000:1e:00.0": "XGMI"}, {}]


def test_amd_cards_that_tell_nothing_are_still_counted(read):
    values = {"VRAM Total Memory (B)": "0", "GPU use (%)": "N/A", "Card series": None}

    assert read(rocm_smi_json=json.dumps({"card0": values, "card1": values})).gpus == [
        Gpu(id="amd-card0", vendor="amd"),
        Gpu(id="amd-card1", vendor="amd"),
    ]


def test_inactive_nvlinks_are_counted_apart(read):
    status = (
        "GPU 0: Example (UUID: GPU-a)\n\t Link 0: 26.562 GB/s\n\t Link 1: <inactive>\n\t Link 2: 25 GB/s\n"
    )

    (links,) = read(topology=status).topology.nvlinks
    assert (links.uuid, links.active, links.inactive) == ("GPU-a", 2, 1)


def nested(path, value):
    for tag in reversed(path.split("/")):
        value = f"<{tag}>{value}</{tag}>"
    return value


@pytest.mark.parametrize(
    ("path", "harmless", "fault", "reason"),
    [
        ("retired_pages/pending_retirement", "N/A", "Yes", "retired"),
        ("retired_pages/pending_blacklist", "No", "Yes", "retired"),
        ("remapped_rows/remapped_row_pending", "No", "Yes", "waiting to be remapped"),
        ("remapped_rows/remapped_row_failure", "No", "Yes", "replaced"),
        ("gpu_reset_status/reset_required", "Requested functionality has been deprecated", "Yes", "reset"),
        ("gpu_recovery_action", "None", "Drain and Reset", "Drain and Reset"),
        ("ecc_errors/volatile/dram_uncorrectable", "0", "2", "ECC"),
        ("ecc_errors/volatile/sram_uncorrectable_parity", "N/A", "1", "ECC"),
        ("ecc_errors/volatile/double_bit/total", "0", "1", "ECC"),
        ("ecc_errors/aggregate/sram_threshold_exceeded", "No", "Yes", "replaced"),
        ("ecc_errors/channel_repair_pending", "No", "Yes", "repaired"),
        ("fan_speed", "Unknown Error", "GPU is lost", "Restart the host"),
        ("temperature/gpu_temp", "88 C", "GPU requires reset", "reset"),
    ],
)
def test_a_fault_in_the_xml_marks_only_its_card(read, path, harmless, fault, reason):
    xml = nvidia_xml(
        card("GPU-a", "1B", 0, nested(path, harmless)), card("GPU-b", "9B", 1, nested(path, fault))
    )
    good, bad = read(nvidia_smi_xml=xml).gpus

    assert good.healthy and not bad.healthy
    assert reason in bad.health_reasons[0]


@pytest.mark.parametrize("path", ["aggregate/dram_uncorrectable", "volatile/dram_correctable"])
def test_old_or_corrected_memory_errors_leave_a_card_usable(read, path):
    xml = nvidia_xml(card("GPU-a", "1B", 0, nested(f"ecc_errors/{path}", "12")))

    assert read(nvidia_smi_xml=xml).gpus[0].healthy


def test_a_report_that_is_only_an_error_names_the_lost_card(read):
    with pytest.raises(Problem, match=r"could not reach the GPU at 0000:0b:00\.0"):
        read(nvidia_smi_xml="Unable to determine the device handle for GPU0000:0B:00.0: Unknown Error\n")


def recovery(before, after):
    return xid_line("9b", 154, f"GPU recovery action changed from {before} to {after}")


@pytest.mark.parametrize(
    ("log", "action", "usable"),
    [
        *((xid_line("9b", code), "restart_application", True) for code in (13, 31, 94)),
        *((xid_line("9b", code), "ignore", True) for code in (43, 63, 92)),
        *((xid_line("9b", code), "investigate", True) for code in (45, 999)),
        *(
            (xid_line("9b", code), "reset_gpu", False)
            for code in (48, 62, 64, 74, 95, 109, 119, 120, 140, 143)
        ),
        (xid_line("9b", 54), "check_hardware", False),
        (xid_line("9b", 79), "restart_host", False),
        ("Feb  3 01:53:05 gpu7 kernel: NVRM: Xid (0000:9B:00): 79, gone\n", "restart_host", False),
        ("[ 9.1] NVRM: GPU 0000:9b:00.0: GPU has fallen off the bus.\n", "restart_host", False),
        ("[ 9.1] NVRM: Xid (PCI:0000:9b:00 GPU-I:05): 95, pid=7, Uncontained\n", "reset_gpu", False),
        (recovery("0x0 (None)", "0x4 (Drain and Reset)"), "reset_gpu", False),
        (recovery("0x0 (None)", "0x2 (Node Reboot Required)"), "restart_host", False),
        (recovery("0x0 (None)", "0x1 (Reset)") + recovery("0x1 (Reset)", "0x0 (None)"), "ignore", True),
    ],
)
def test_an_xid_marks_its_card_only_if_the_card_needs_repair(read, log, action, usable):
    reports = read(nvidia_smi_xml=NVIDIA, kernel_log=log)

    assert [xid.action for xid in reports.xids] == [action]
    assert [gpu.healthy for gpu in reports.gpus] == [True, usable, True]
