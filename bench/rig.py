"""What the benchmarks share."""

import secrets
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from gpuaas.wire.files import read_env_file

GPUAAS = str(Path(sys.executable).with_name("gpuaas"))


def require(condition, otherwise):
    if not condition:
        sys.exit(f"bench: {otherwise}")


@contextmanager
def cloud(folder, *flags):
    """Gives the process, its admin.env and how long it took to be ready."""
    ready = folder / "admin.env"
    ready.unlink(missing_ok=True)
    began = time.perf_counter()
    command = [GPUAAS, "up", "--data-dir", folder, "--port", "0", "--fake-gpus", "8", *flags]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            while not ready.exists():
                require(process.poll() is None, "`gpuaas up` stopped.")
                time.sleep(0.005)
            yield process, read_env_file(ready), time.perf_counter() - began
        finally:
            process.terminate()


def signed_in_tenant(admin):
    password = secrets.token_hex()
    admin.admin.users.create("bench", password)
    admin.admin.policies.set("rate_limit.api_requests_per_minute", 10**9)
    admin.admin.users.credit("bench", "100.00", "Benchmark")
    return admin.auth.login("bench", password).access_token


def no_op(client):
    job = client.allocations.wait(client.allocations.create(gpus=1, command=["true"]).id)
    require((job.status, job.exit_code) == ("released", 0), f"a job went wrong: {job}")
