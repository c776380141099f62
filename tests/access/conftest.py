"""The installed programs, with users on a second gateway process and the node on the first."""

import pytest

from gpuaas.wire.files import read_env_file
from tests.rigs.components import require_programs
from tests.rigs.processes import Shell, free_port, until


@pytest.fixture(scope="module")
def cloud(tmp_path_factory):
    require_programs("bwrap")
    cloud = Shell(tmp_path_factory.mktemp("access"))
    try:
        cloud.up("--fake-gpus", "8")
        variables, port = read_env_file(cloud.data_dir / "admin.env"), free_port()
        settings = {
            "GPUAAS_DATABASE_URL": variables["GPUAAS_DATABASE_URL"],
            "GPUAAS_SECRET_KEY": (cloud.data_dir / "secret.key").read_text().strip(),
            "GPUAAS_PORT": str(port),
            "GPUAAS_AGENT_PORT": "0",
        }
        second = cloud.start("server", "--role", "api,gateway", env=settings)
        until(lambda: '"ready"' in second.said())
        cloud.urls = {
            "the node's gateway": variables["GPUAAS_URL"],
            "another gateway": f"http://127.0.0.1:{port}",
        }
        yield cloud
        logs = [second.said(), *(file.read_text() for file in cloud.data_dir.glob("*.log"))]
        assert [line for log in logs for line in log.splitlines() if '"level": "error"' in line] == []
    finally:
        cloud.close()


@pytest.fixture
def user(request, cloud, tmp_path):
    """Someone new, signed in on a machine of their own, with the allocation `box`."""
    home = tmp_path / "a home with 100% spaces"
    home.mkdir()
    user, name = Shell(home), tmp_path.name[-30:].strip("_")
    user.env = {key: value for key, value in user.env.items() if key != "SSH_AUTH_SOCK"} | {"HOME": str(home)}
    with cloud.client() as admin:
        admin.admin.users.create(name, "long enough")
        admin.admin.users.credit(name, "100.00", "test")
    user.name, url = name, cloud.urls[getattr(request, "param", "another gateway")]
    user.run("auth", "login", "--url", url, "--username", name, stdin="long enough\n")
    user.run(
        "allocations",
        "create",
        "--name",
        "box",
        "--gpus",
        "1",
        "-e",
        "UID=1",
        "-e",
        "GREETING=it's\ntwo lines",
    )
    yield user
    user.close()
    with cloud.client() as admin:
        for allocation in admin.admin.allocations.list(status="active"):
            admin.admin.allocations.force_release(allocation.id, "test")
