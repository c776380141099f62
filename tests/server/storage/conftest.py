import pytest

from tests.rigs.files import Files
from tests.rigs.s3 import s3_server


@pytest.fixture
def files(alice):
    return Files(alice)


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as settings:
        yield settings
