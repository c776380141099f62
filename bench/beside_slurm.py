"""Measures gpuaas and Slurm one after the other, each with 8 fake GPUs. docs/performance.md has the method."""

import argparse
import json
import math
import os
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from rig import GPUAAS, cloud, no_op, require, signed_in_tenant

from gpuaas.sdk import Client

SLURM_SCRIPT = Path(__file__).resolve().parents[2] / "shared" / "peers" / "slurm.sh"
JOBS = 200


def summary(seconds):
    ms = sorted(1000 * each for each in seconds)
    return {
        "median_ms": round(statistics.median(ms), 1),
        "p95_ms": round(ms[math.ceil(0.95 * len(ms)) - 1], 1),
    }


def timed(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def measure_slurm(script, samples):
    variables = os.environ | {"PROFILE": "eager", "SAMPLES": str(samples), "JOBS": str(JOBS)}
    with tempfile.TemporaryDirectory(prefix="slurm-") as folder:
        Path(folder).chmod(0o755)

        def peer(verb, *parts):
            return subprocess.check_output(["bash", script, verb, folder, *parts], env=variables)

        peer("up")
        try:
            return json.loads(peer("measure", "latency", "sbatch", "array"))
        finally:
            peer("down")


def burst(client):
    """From the first submission until every job is released. As for Slurm, each proves that it got a GPU."""

    def submit(_):
        return client.allocations.create(gpus=1, command=["sh", "-c", "echo $GPUAAS_GPU_IDS"], queue=True)

    began = time.perf_counter()
    with ThreadPoolExecutor(8) as pool:
        jobs = list(pool.map(submit, range(JOBS)))
    client.allocations.wait(jobs[-1].id)
    for job in list(client.allocations.list(status="requested,provisioning,active,releasing")):
        client.allocations.wait(job.id)
    seconds = time.perf_counter() - began
    for job in map(client.allocations.get, (job.id for job in jobs)):
        proof = (job.status, job.exit_code, client.allocations.logs(job.id).decode().split())
        require(proof == ("released", 0, job.gpu_ids), f"a job went wrong: {job}")
    return seconds


def memory_mib(process):
    """Proportional set size, so that shared pages count once."""
    root = psutil.Process(process.pid)
    return round(sum(each.memory_full_info().pss for each in (root, *root.children(recursive=True))) / 2**20)


def measure_gpuaas(samples):
    with tempfile.TemporaryDirectory(prefix="gpuaas-bench-", dir="/var/tmp") as name:
        folder = Path(name)
        with cloud(folder) as (process, variables, _):
            url = variables["GPUAAS_URL"]
            admin = Client(url, variables["GPUAAS_TOKEN"])
            [node] = admin.catalog.nodes()
            require(
                not node.missing_fences, f"sandboxes here lack {', '.join(node.missing_fences)}. Run as root."
            )
            token = signed_in_tenant(admin)
            client = Client(url, token)
            tenant = os.environ | variables | {"GPUAAS_TOKEN": token, "GPUAAS_PROJECT": "default"}

            def command(*words):
                subprocess.run([GPUAAS, *words], env=tenant, capture_output=True, check=True)

            for _ in range(10):
                no_op(client)
            figures = {
                "no_op": summary(timed(lambda: no_op(client)) for _ in range(samples)),
                "bursts_s": [round(burst(client), 2) for _ in range(3)],
                "run": summary(timed(lambda: command("run", "--", "true")) for _ in range(20)),
                "list": summary(timed(lambda: command("allocations", "list")) for _ in range(20)),
                "memory_after_mib": memory_mib(process),
            }
            jobs = list(client.allocations.list())
            require(
                client.billing.balance().balance == 100 - sum(job.cost for job in jobs) < 100,
                "the bill is wrong.",
            )
            audited = {entry.target_id for entry in admin.admin.audit_logs(action="allocation.create")}
            require(audited >= {job.id for job in jobs}, "a job was not audited.")
            command("admin", "check")
        restarts = []
        for _ in range(5):
            with cloud(folder) as (process, _, seconds):
                restarts.append(seconds)
                time.sleep(2)
                figures["memory_idle_mib"] = memory_mib(process)
    return figures | {"restart": summary(restarts)}


def report(ours, slurm):
    srun, squeue = (slurm["latency"][name]["median_ms"] for name in ("srun", "squeue"))
    require(slurm["sbatch"]["done"] == slurm["array"]["done"] == JOBS, "Slurm did not finish its jobs.")
    their_burst = min(slurm["sbatch"]["total_s"], slurm["array"]["total_s"])
    our_burst, no_op_ms = statistics.median(ours["bursts_s"]), ours["no_op"]["median_ms"]
    ratio, sooner = no_op_ms / srun, their_burst / our_burst
    rows = [
        ("", "gpuaas", slurm["slurm"], "", "Target"),
        ("No-op, warm SDK", f"{no_op_ms} ms", f"{srun} ms", f"{ratio:.2f} x srun", "at most 2 x"),
        (
            "  95th percentile",
            f"{ours['no_op']['p95_ms']} ms",
            f"{slurm['latency']['srun']['p95_ms']} ms",
            "",
            "",
        ),
        (
            f"{JOBS} one-GPU jobs",
            f"{our_burst} s",
            f"{their_burst} s",
            f"{sooner:.1f} x sooner",
            "at least 5 x",
        ),
        ("gpuaas run -- true", f"{ours['run']['median_ms']} ms", f"{srun} ms", "", ""),
        ("gpuaas allocations list", f"{ours['list']['median_ms']} ms", f"{squeue} ms", "", "250 ms"),
        ("Restart to ready", f"{ours['restart']['median_ms'] / 1000:.2f} s", "", "", "1.5 s"),
        (
            "Idle memory",
            f"{ours['memory_idle_mib']} MiB",
            f"{sum(slurm['rss_mib'].values()):.0f} MiB",
            "",
            "",
        ),
        ("  after the jobs", f"{ours['memory_after_mib']} MiB", "", "", ""),
    ]
    for row in rows:
        print("{:26}{:12}{:20}{:16}{}".format(*row).rstrip())
    return ratio <= 2 and sooner >= 5


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slurm-script", type=Path, default=SLURM_SCRIPT)
    parser.add_argument("--samples", type=int, default=100, help="no-ops for each side")
    parser.add_argument("--alone", action="store_true", help="leave Slurm out, and print raw figures")
    options = parser.parse_args()
    require(
        options.alone or options.slurm_script.exists(),
        f"{options.slurm_script} is absent. Give --slurm-script.",
    )
    ours = measure_gpuaas(options.samples)
    if options.alone:
        print(json.dumps(ours, indent=1))
    else:
        require(
            report(ours, measure_slurm(options.slurm_script, options.samples)),
            "a target beside Slurm was missed.",
        )


if __name__ == "__main__":
    main()
