import itertools
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuaas.server.scheduling import repacking, search
from gpuaas.server.scheduling.backfill import Round
from gpuaas.server.scheduling.model import (
    FOREVER,
    Hold,
    Machine,
    Market,
    Need,
    Node,
    Occupant,
    Purpose,
    Refusals,
    Resources,
    Slot,
)
from gpuaas.server.scheduling.placement import place
from gpuaas.server.scheduling.repacking import Item
from tests.rigs.components import shared_data

SMALL, NONE, MARKET = Resources(1000, 1024, 0), Resources(), Market("gpu")
seeded = settings(derandomize=True, database=None, max_examples=300, deadline=None)


def mask(numbers):
    return sum(1 << n for n in numbers)


def node(name, busy=(), gpus=8, holds=(), capacity=(64000, 65536, 100), slots=None, guests=(), **options):
    slots = slots or [Slot(f"{name}{n}", f"GPU-{n}", f"GPU-{n}", numa_node=n // 4) for n in range(gpus)]
    machine = Machine(
        id=name, capacity=Resources(*capacity), slots=slots, **{"group_address": "x", **options}
    )
    return Node(machine, [*[Hold(0, FOREVER, mask(busy), NONE)] * bool(busy), *holds], guests)


def need(gpus, resources=SMALL, start=10, seconds=None, market=MARKET, **options):
    return Need(market=market, gpus=gpus, resources=resources, start=start, seconds=seconds, **options)


def placed(gpus, *nodes, **options):
    outcome = place(need(gpus, **options), nodes)
    if isinstance(outcome, Refusals):
        return dict(outcome.by_reason)
    return [slot.id for plan in outcome for slot in plan.slots]


def booking(start, end, slots, id=""):
    return Hold(start, end, mask(slots), NONE, Purpose.BOOKING, id)


def test_the_fullest_node_that_fits_is_chosen():
    assert placed(2, node("a"), node("b", busy=range(6)), node("c", busy=range(7))) == ["b6", "b7"]


def test_one_numa_node_comes_before_the_tightest_fit():
    assert placed(2, node("a", busy=range(1, 7)), node("b", busy=range(4))) == ["b4", "b5"]


def test_the_smallest_numa_node_that_fits_is_chosen_and_else_as_few_as_possible():
    assert placed(2, node("a", busy=[4, 5])) == ["a6", "a7"]
    assert placed(5, node("a", busy=[0])) == ["a1", "a4", "a5", "a6", "a7"]


def test_on_a_dgx_1_every_choice_has_the_strongest_weakest_link_that_is_free():
    matrix = json.loads(shared_data("nvidia-topo/expected.json").read_text())["dgx1-8gpu.txt"]["matrix"]
    links = [{f"G{b}": path for b, path in enumerate(row) if path != "X"} for row in matrix]
    slots = [Slot(str(n), f"G{n}", f"G{n}", numa_node=n // 4, links=links[n]) for n in range(8)]

    def weakest(chosen):
        return min({"SYS": 0, "NV1": 1, "NV2": 2}[matrix[a][b]] for a, b in itertools.combinations(chosen, 2))

    assert placed(2, node("a", slots=slots, busy=[1, 2, 3, 6, 7])) == ["0", "4"], (
        "NVLink outweighs the NUMA node"
    )
    for count, busy in itertools.product((2, 3, 4), itertools.combinations(range(8), 3)):
        chosen = list(map(int, placed(count, node("a", slots=slots, busy=busy))))
        assert weakest(chosen) == max(map(weakest, itertools.combinations(set(range(8)) - set(busy), count)))


def test_a_group_stays_on_one_fabric_and_takes_the_gpus_nearest_a_nic():
    def on(name, fabric):
        paths = ["SYS", "SYS", "PIX", "SYS"]
        slots = [Slot(f"{name}{n}", f"G{n}", f"G{n}", links={"mlx5_0": paths[n]}) for n in range(4)]
        return node(name, slots=slots, labels={"fabric": fabric})

    nodes = [
        on("a", "x"),
        on("b", "y"),
        on("c", "x"),
        on("d", "y"),
        on("e", "y"),
        node("f", group_address=None),
    ]
    assert placed(1, *nodes, nodes=2) == ["a2", "c2"]
    assert placed(1, *nodes, nodes=3) == ["b2", "d2", "e2"]
    refusals = place(need(1, nodes=4), nodes)
    assert (refusals.by_reason, refusals.hopeless) == ({"too_few_nodes": 5, "no_group_network": 1}, True)


def test_refusals_are_counted_by_reason():
    def using(*resources):
        return [Hold(0, FOREVER, 0, Resources(*resources))]

    nodes = [
        node("a", gpus=1),
        node("b", status="offline"),
        node("c", status="draining"),
        node("d", busy=range(7)),
        node("e", busy=range(8)),
        node("f", holds=using(63500, 0, 0)),
        node("g", holds=using(0, 65000, 0)),
        node("h", holds=using(0, 0, 100)),
        node("i", holds=[Hold(20, 30, 255, NONE, Purpose.PROMISE)]),
        node("j", holds=[booking(20, 30, range(7))]),
        node("k", holds=[Hold(20, 30, 0, NONE, Purpose.MAINTENANCE)]),
        node("l", bookings_only=True),
        node("m", max_seconds=50),
        node("elsewhere", org_ids=["another"]),
    ]
    once = [
        "too_small",
        "node_offline",
        "node_draining",
        "cpus_busy",
        "memory_busy",
        "disk_busy",
        "queued_ahead",
    ]
    once += ["booked", "maintenance", "bookings_only", "duration_capped"]
    assert placed(2, *nodes, resources=Resources(1000, 1024, 1), seconds=60) == {
        "gpus_busy": 2,
        **dict.fromkeys(once, 1),
    }


def test_work_fits_before_a_booking_only_if_it_and_its_clean_up_end_in_time():
    booked = node("a", gpus=1, holds=[booking(100, 200, [0])])
    assert placed(1, booked, seconds=80, cleanup_seconds=10) == placed(1, booked, start=200) == ["a0"]
    assert placed(1, booked, seconds=81, cleanup_seconds=10) == placed(1, booked) == {"booked": 1}


def test_short_work_fills_a_gap_and_open_ended_work_avoids_bookings_or_takes_the_longest_gap():
    some = node("a", gpus=2, holds=[booking(1000, 2000, [1])])
    assert (placed(1, some, seconds=50), placed(1, some, minimum_gap_seconds=100)) == (["a1"], ["a0"])
    both = node("b", gpus=2, holds=[booking(500, 600, [0]), booking(900, 950, [1])])
    [plan] = place(need(1, minimum_gap_seconds=100), [both, node("c", gpus=1, max_seconds=300)])
    assert (plan.slots[0].id, plan.end) == ("b1", 900)
    assert placed(1, both, minimum_gap_seconds=891) == {"booked": 1}


def test_as_little_preemptible_work_as_possible_is_disturbed():
    def guest(id, slots, **options):
        return Occupant(id, mask(slots), NONE, None, **options)

    full = node("a", gpus=4, guests=[guest("1", [0]), guest("2", [1], leaving=True), guest("3", [2, 3])])
    mixed = node("c", gpus=6, guests=[guest("1", [0]), guest("2", range(1, 5)), guest("3", [5])])
    assert [[each.id for each in place(need(n), [mixed])[0].in_the_way] for n in (1, 2, 3)] == [
        ["3"],
        ["3", "1"],
        ["2"],
    ]
    assert placed(1, full, node("b", busy=[0])) == ["b1"]
    assert [[each.id for each in place(need(n), [full])[0].in_the_way] for n in (1, 3)] == [["2"], ["2", "3"]]


@st.composite
def holds(draw):
    start, slots = draw(st.integers(0, 20)), draw(st.sets(st.integers(0, 7), max_size=4))
    return Hold(start, start + draw(st.integers(1, 10)), mask(slots), Resources(draw(st.integers(0, 5))))


def has_room(held, gpus, cpus, start, length):
    moments = [[hold for hold in held if hold.start <= at < hold.end] for at in range(start, start + length)]
    taken = {n for moment in moments for hold in moment for n in range(8) if hold.mask >> n & 1}
    return (
        gpus <= 8 - len(taken)
        and cpus + max(sum(hold.resources[0] for hold in each) for each in moments) <= 10
    )


wishes = st.tuples(st.integers(0, 8), st.integers(1, 8), st.integers(0, 20), st.integers(1, 10))


@seeded
@given(st.lists(holds(), max_size=8), wishes)
def test_a_plan_is_made_exactly_when_every_moment_has_room(held, wish):
    gpus, cpus, start, length = wish
    outcome = place(need(gpus, Resources(cpus), start, length), [node("a", holds=held, capacity=(10, 0, 0))])
    assert isinstance(outcome, list) == has_room(held, *wish)
    if isinstance(outcome, list):
        assert len(outcome[0].slots) == gpus
        assert not [
            hold for hold in outcome[0].node.during(start, start + length) if hold.mask & outcome[0].mask
        ]


@seeded
@given(st.lists(st.lists(holds(), max_size=6), min_size=3, max_size=3), wishes, st.integers(1, 3))
def test_the_nearest_openings_are_those_that_trying_every_time_finds(calendars, wish, count):
    gpus, cpus, start, length = wish
    nodes = [node(str(n), holds=held, capacity=(10, 0, 0)) for n, held in enumerate(calendars)]
    open_at = [
        at for at in range(40) if sum(has_room(held, gpus, cpus, at, length) for held in calendars) >= count
    ]
    wanted = need(gpus, Resources(cpus), start, length, nodes=count)
    assert search.earliest(wanted, nodes).start == min(at for at in open_at if at >= start)
    before = search.latest(wanted, nodes, 0)
    assert (before and before.start) == max((at for at in open_at if at <= start), default=None)


@seeded
@given(st.lists(st.tuples(st.integers(0, 12), st.integers(1, 6), st.integers(1, 4)), min_size=1, max_size=6))
def test_repacking_finds_room_whenever_some_assignment_to_nodes_has_it(wanted):
    def fits(chosen):
        loads = (
            sum(g for (s, n, g), on in zip(wanted, chosen, strict=True) if on == name and s <= at < s + n)
            for name, at in itertools.product("ab", range(20))
        )
        return max(loads) <= 4

    items = [
        Item(str(n), need(g, NONE, s, length, purpose=Purpose.BOOKING, at_once=False), str(n))
        for n, (s, length, g) in enumerate(wanted)
    ]
    plans = repacking.repack([node("a", gpus=4), node("b", gpus=4)], items)
    assert bool(plans) == any(map(fits, itertools.product("ab", repeat=len(wanted))))
    for one, other in itertools.combinations(items if plans else (), 2):
        a, b = plans[one.id], plans[other.id]
        assert not (
            a.node.id == b.node.id and a.mask & b.mask and one.need.start < b.end and other.need.start < a.end
        )


@pytest.mark.parametrize("seed", range(3))
def test_backfill_never_delays_the_head(seed):
    chance, backfilled = random.Random(seed), 0
    for _ in range(200):
        nodes = {
            name: node(
                name,
                holds=[Hold(0, chance.randint(11, 60), 1 << n, SMALL) for n in range(chance.randint(3, 8))],
            )
            for name in "abc"
        }
        round_, head = Round(nodes), need(chance.choice([6, 8]), seconds=30, nodes=chance.choice([1, 2]))
        assert isinstance(round_.offer(head, "/head"), Refusals)
        promised = search.earliest(head, nodes.values()).start
        for number in range(10):
            later = need(chance.randint(1, 3), seconds=chance.choice([None, chance.randint(1, 80)]))
            if isinstance(plans := round_.offer(later, f"/{number}"), list):
                round_.take(later, plans, str(number))
                backfilled += 1
        real = [
            Node(n.machine, [h for h in n.holds if h.purpose is Purpose.WORK]) for n in round_.nodes.values()
        ]
        assert search.earliest(head, real).start == promised
    assert backfilled > 400
