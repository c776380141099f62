"""Real JupyterLab in a sandbox, in real Chromium."""

import importlib.util
import sys
import sysconfig
from contextlib import suppress

import pytest

from tests.rigs.browser import chromium
from tests.rigs.components import require
from tests.rigs.processes import until


@pytest.fixture
def browser():
    with chromium() as browser:
        yield browser


def start_jupyterlab(cloud, user):
    """This checkout's own, published as an operator publishes a software module."""
    require(importlib.util.find_spec("jupyterlab"), "jupyterlab is not installed. Run `make test`.")
    project = user.json("allocations", "show", "box")["project_id"]
    for name, folder in (("python", sys.base_prefix), ("lab", sys.prefix)):
        cloud.run(
            "admin", "host-mounts", "publish", name, folder, "--at", f"/software/{name}", "--project", project
        )
    variables = {
        "PYTHONHOME": "/software/python",
        "LD_LIBRARY_PATH": "/software/python/lib",
        "PYTHONPATH": sysconfig.get_path("purelib").replace(sys.prefix, "/software/lab"),
        "JUPYTER_PATH": "/software/lab/share/jupyter",
        "JUPYTER_CONFIG_PATH": "/software/lab/etc/jupyter",
        "JUPYTERLAB_DIR": "/software/lab/share/jupyter/lab",
    }
    command = [f"/software/python/bin/python3.{sys.version_info.minor}", "-m", "jupyterlab", "--no-browser"]
    command += [
        "--IdentityProvider.token=own-token",
        "--LabApp.news_url=None",
        "--LabApp.extension_manager=readonly",
    ]
    command.append("--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate")
    user.run(
        "run",
        "-d",
        "--name",
        "lab",
        *(f"--env={name}={value}" for name, value in variables.items()),
        *command,
    )
    until(
        lambda: (
            "is running at" in user.run("logs", "lab").stdout
            or user.json("allocations", "show", "lab")["ended_at"]
        )
    )
    assert user.json("allocations", "show", "lab")["status"] == "active", user.run("logs", "lab").stdout


def test_jupyterlab_runs_a_cell_through_the_proxy(cloud, user, browser, tmp_path):
    start_jupyterlab(cloud, user)
    link = user.run("ports", "open", "lab", "8888", "--path", "/lab?token=own-token").stdout.strip()
    page = browser.new_page()
    page.set_default_timeout(90_000)
    page.goto(link)
    page.locator(".jp-LauncherCard[data-category=Notebook]").first.click()
    page.locator(".jp-Notebook-ExecutionIndicator[data-status=idle]").wait_for()
    output = page.locator(".jp-OutputArea-output").first

    def ran():
        """On a busy machine, the page may drop what is typed while it is still settling."""
        page.locator(".jp-Notebook .cm-content").last.fill(
            "import socket; print(socket.gethostname(), 6 * 7)"
        )
        page.keyboard.press("Shift+Enter")
        with suppress(Exception):
            output.wait_for(timeout=10_000)
        return output.is_visible()

    until(ran)
    assert output.inner_text().strip() == "lab 42"
    page.screenshot(path=tmp_path / "jupyterlab.png")

    strangers = browser.new_page()
    assert strangers.goto(page.url).status == 401 and "private to its project" in strangers.content()
