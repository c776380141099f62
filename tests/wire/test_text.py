import json
import subprocess
import sys
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuaas.wire.cells import spreadsheet_cell
from gpuaas.wire.money import from_micros, to_micros


@pytest.mark.parametrize(
    ("micros", "text"), [(0, "0.00"), (4_500_000, "4.50"), (1250, "0.00125"), (-1, "-0.000001")]
)
def test_money_is_written_exactly_and_without_an_exponent(micros, text):
    assert str(from_micros(micros)) == text


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(-(2**63), 2**63))
def test_money_survives_a_round_trip_through_text(micros):
    assert to_micros(Decimal(str(from_micros(micros)))) == micros


@pytest.mark.parametrize("text", ["=1+1", "+1", "-2+3", "@SUM(A1)", " \t=1"])
def test_text_stays_text_in_a_spreadsheet_and_numbers_stay_numbers(text):
    assert (spreadsheet_cell(text), spreadsheet_cell("-4.50")) == (f"'{text}", "-4.50")


def test_secrets_are_removed_from_our_log_lines_our_libraries_and_tracebacks():
    script = """
import logging, structlog
from gpuaas.wire import logs
logs.configure()
log, secret = structlog.get_logger(), "hunter2" * 4
log.info("named", password=secret, nested={"join_token": secret, "items": [{"env": {"A": secret}}]}, kept="plain")
log.info("shaped", url=f"postgresql://me:{secret}@db/x?password={secret}", header=f"Bearer {secret}")
log.info("ours", text=" ".join(f"gpu{kind}_{secret}" for kind in "trjiecbxl"))
logging.getLogger("library").warning("-----BEGIN PRIVATE KEY-----\\n%s", secret)
try:
    raise ValueError(f"gput_{secret}")
except ValueError:
    log.exception("raised")
"""
    written = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stderr
    lines = [json.loads(line) for line in written.splitlines()]
    assert (len(lines), lines[0]["kept"], "ValueError" in lines[4]["exception"]) == (5, "plain", True)
    assert "hunter2" not in written
