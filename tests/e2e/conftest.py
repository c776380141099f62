import pytest

from tests.rigs.components import require_programs
from tests.rigs.processes import Shell


@pytest.fixture
def shell(tmp_path):
    require_programs("bwrap")
    shell = Shell(tmp_path)
    yield shell
    shell.close()
