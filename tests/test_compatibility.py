"""`released/` holds the API files that later work must stay compatible with."""

import copy
import json

import pytest

from tests.rigs.compatibility import breaks
from tests.rigs.components import ROOT


def read(*path):
    return json.loads(ROOT.joinpath(*path).read_text())


@pytest.mark.parametrize("name", ["openapi.json", "asyncapi.json"])
def test_nothing_breaks_a_client_of_the_last_release(name):
    assert breaks(read("tests", "released", name), read("docs", name)) == []


def model(document, name):
    return document["components"]["schemas"][name]


def field(document, name, field):
    return model(document, name)["properties"][field]


def create(document):
    return document["paths"]["/api/v1/allocations"]["post"]


BREAKING = {
    "a route goes": lambda d: d["paths"].pop("/api/v1/allocations"),
    "its status changes": lambda d: create(d)["responses"].update({"201": create(d)["responses"].pop("202")}),
    "it needs a higher role": lambda d: create(d).update({"x-access": "admin"}),
    "a header becomes required": lambda d: create(d)["parameters"][0].update(required=True),
    "a request's field goes": lambda d: model(d, "AllocationRequest")["properties"].pop("env"),
    "it becomes required": lambda d: model(d, "AllocationRequest").update(required=["sku"]),
    "it no longer takes null": lambda d: field(d, "AllocationRequest", "sku")["anyOf"].pop(),
    "its bound tightens": lambda d: field(d, "AllocationRequest", "gpus")["anyOf"][0].update(maximum=8),
    "its default changes": lambda d: field(d, "AllocationRequest", "queue").update(default=True),
    "it loses a value": lambda d: field(d, "NewUser", "role")["enum"].pop(),
    "a reply's field goes": lambda d: model(d, "Slot")["properties"].pop("gpu_id"),
    "it changes type": lambda d: field(d, "Allocation", "gpus").update(type="string"),
    "it may be null": lambda d: field(d, "Allocation", "name").update(type=["string", "null"]),
}
HARMLESS = {
    "a route is added": lambda d: d["paths"].update({"/new": {"get": create(d)}}),
    "a request gains an option": lambda d: model(d, "AllocationRequest")["properties"].update(
        novelty={"type": "string"}
    ),
    "a bound loosens": lambda d: field(d, "AllocationRequest", "gpus")["anyOf"][0].update(maximum=10**6),
    "a reply gains a field": lambda d: model(d, "Allocation")["properties"].update(
        novelty={"type": "string"}
    ),
}


@pytest.mark.parametrize("change", [*BREAKING, *HARMLESS])
def test_the_comparison_tells_a_break_from_growth(change):
    old = read("docs", "openapi.json")
    (BREAKING | HARMLESS)[change](new := copy.deepcopy(old))
    assert bool(breaks(old, new)) == (change in BREAKING)
