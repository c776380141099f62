"""A signed-in list of 50 allocations, beside a bare FastAPI route for the same rows."""

import json
import os
import re
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import urllib.request
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

import asyncpg
from fastapi import FastAPI
from rig import cloud, no_op, require, signed_in_tenant

from gpuaas.sdk import Client
from gpuaas.server.allocations import views
from gpuaas.server.kit.db import _no_reset, _set_codecs
from gpuaas.wire.resources import Allocation, Page

ROWS = 50
IN_DOLLARS = SimpleNamespace(process=SimpleNamespace(settings=SimpleNamespace(currency="USD")))


@asynccontextmanager
async def lifespan(app):
    async with asyncpg.create_pool(
        os.environ["DATABASE_URL"], init=_set_codecs, reset=_no_reset
    ) as app.state.pool:
        yield


bare = FastAPI(lifespan=lifespan)


@bare.get("/allocations")
async def allocations(project: str) -> Page[Allocation]:
    """The same query and rows, with no sign-in, roles, rate limit, paging or log."""
    sql = f"{views._ALLOCATIONS} WHERE a.project_id = $1 ORDER BY a.id DESC LIMIT {ROWS}"
    rows = await bare.state.pool.fetch(sql, project)
    return Page(items=[views._present(IN_DOLLARS, row) for row in rows], next_cursor=None)


def requests_per_second(url, token):
    words = ["wrk", "--threads", "1", "--connections", "16", "--duration", "4s"]
    printed = subprocess.check_output([*words, "--header", f"Authorization: Bearer {token}", url], text=True)
    require("Non-2xx" not in printed and "Socket errors" not in printed, f"requests failed:\n{printed}")
    return float(re.search(r"Requests/sec:\s+([\d.]+)", printed)[1])


def fetched(url, token):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return json.load(direct.open(urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"})))[
        "items"
    ]


def main():
    require(shutil.which("wrk"), "wrk is not installed.")
    with (
        tempfile.TemporaryDirectory(prefix="gpuaas-bench-", dir="/var/tmp") as folder,
        cloud(Path(folder)) as (_, variables, _),
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        token = signed_in_tenant(Client(variables["GPUAAS_URL"], variables["GPUAAS_TOKEN"]))
        client = Client(variables["GPUAAS_URL"], token)
        for _ in range(ROWS):
            no_op(client)
        urls = [
            f"{client.url}/api/v1/allocations?page_size={ROWS}",
            f"http://127.0.0.1:{listener.getsockname()[1]}/allocations?project={client.auth.me().default_project_id}",
        ]
        # Accepted connections inherit it. uvicorn would not set it on a socket that it is handed.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        words = [
            "-m",
            "uvicorn",
            "beside_fastapi:bare",
            "--fd",
            str(listener.fileno()),
            "--log-level",
            "warning",
        ]
        with subprocess.Popen(
            [sys.executable, *words],
            cwd=Path(__file__).parent,
            env=os.environ | {"DATABASE_URL": variables["GPUAAS_DATABASE_URL"]},
            pass_fds=[listener.fileno()],
        ) as server:
            try:
                ours, theirs = (fetched(url, token) for url in urls)
                require(ours == theirs and len(ours) == ROWS, "the two routes give different rows.")
                rounds = [[requests_per_second(url, token) for url in urls] for _ in range(5)]
            finally:
                server.terminate()
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"List of {ROWS}: gpuaas {ours:.0f} requests/s, bare FastAPI {theirs:.0f}: {ours / theirs:.2f} x (at least 0.5)"
    )
    require(ours >= theirs / 2, "the target beside FastAPI was missed.")


if __name__ == "__main__":
    main()
