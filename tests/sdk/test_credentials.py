from gpuaas.sdk import _credentials
from gpuaas.sdk._credentials import Credentials


def test_a_token_that_another_process_replaces_once_it_is_read_still_belongs_to_its_sign_in(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.delenv("GPUAAS_TOKEN", raising=False)
    with _credentials.changing_login() as saved:
        saved |= {"GPUAAS_URL": "http://cloud.test", "GPUAAS_TOKEN": "old", "SIGN_IN": "mark"}
    token = _credentials.resolve(Credentials("http://cloud.test", None, None)).token
    with _credentials.changing_login() as saved:
        saved["GPUAAS_TOKEN"] = "new"

    assert [_credentials.saved_sign_in_of(each) for each in (token, "new", "another's")] == [
        "mark",
        "mark",
        None,
    ]
