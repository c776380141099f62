"""Setting aside the home of a workload that has ended. The server says when it goes."""

import errno
import os
from pathlib import Path

from gpuaas.agent.drivers.sandbox.processes import run
from gpuaas.agent.drivers.sandbox.toolchain import installed
from gpuaas.agent.store import Store


async def keep(home: str, store: Store, workload_id: str) -> bool:
    """Whether the store has it now. Safe to repeat. An empty home costs only its removal."""
    try:
        os.rmdir(home)  # noqa: PTH106
    except FileNotFoundError:
        return store.home(workload_id).exists()
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
    else:
        return False
    if os.geteuid() != 0:
        # The workload may have closed files to their owner, who has to read them later.
        await run(installed("chmod") or "/bin/chmod", "-R", "u+rwX", "--", home)
    Path(home).rename(store.home(workload_id))
    return True
