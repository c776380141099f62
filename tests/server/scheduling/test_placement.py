import math

from hypothesis import given, settings
from hypothesis import strategies as st

from gpuaas.server.scheduling.placement import Hold, Need, Node, Plan, Resources, Slot, place

SMALL = Resources(1000, 1024, 0)


def node(name, busy=(), gpus=8, holds=(), status="active", capacity=(64000, 65536, 100), **options):
    slots = [Slot(f"{name}{n}", f"GPU-{name}{n}", n // 4) for n in range(gpus)]
    taken = Hold(0, math.inf, Resources(0, 0, 0), [f"{name}{n}" for n in busy])
    return Node(name, status, Resources(*capacity), slots, [taken, *holds], **options)


def placed(gpus, *nodes, resources=SMALL, start=10, end=math.inf):
    outcome = place(Need(gpus, resources, start, end), nodes)
    return [slot.id for slot in outcome.slots] if isinstance(outcome, Plan) else dict(outcome.by_reason)


def test_the_fullest_node_that_fits_is_chosen():
    assert placed(2, node("a"), node("b", busy=range(6)), node("c", busy=range(7))) == ["b6", "b7"]


def test_one_numa_node_comes_before_the_tightest_fit():
    assert placed(2, node("a", busy=range(1, 7)), node("b", busy=range(4))) == ["b4", "b5"]


def test_the_smallest_numa_node_that_fits_is_chosen_and_else_as_few_as_possible():
    assert placed(2, node("a", busy=[4, 5])) == ["a6", "a7"]
    assert placed(5, node("a", busy=[0])) == ["a4", "a5", "a6", "a7", "a1"]


def test_refusals_are_counted_by_reason():
    def using(*resources):
        return [Hold(0, math.inf, Resources(*resources), [])]

    nodes = [
        node("a", gpus=1),
        node("b", status="offline"),
        node("c", status="draining"),
        node("d", busy=range(7)),
        node("e", busy=range(8)),
        node("f", holds=using(63500, 0, 0)),
        node("g", holds=using(0, 65000, 0)),
        node("h", holds=using(0, 0, 100)),
        node("i", awaited=True),
    ]
    assert placed(2, *nodes, resources=Resources(1000, 1024, 1)) == {
        "too_small": 1,
        "node_offline": 1,
        "node_draining": 1,
        "gpus_busy": 2,
        "cpus_busy": 1,
        "memory_busy": 1,
        "disk_busy": 1,
        "queued_ahead": 1,
    }


def test_work_fits_before_a_later_claim_only_if_it_ends_in_time():
    booked = node("a", gpus=1, holds=[Hold(100, 200, SMALL, ["a0"])])
    assert placed(1, booked, end=100) == placed(1, booked, start=200) == ["a0"]
    assert placed(1, booked, end=101) == placed(1, booked) == {"gpus_busy": 1}


@st.composite
def holds(draw):
    start = draw(st.integers(0, 20))
    slots = [f"a{n}" for n in draw(st.sets(st.integers(0, 7), max_size=3))]
    return Hold(start, start + draw(st.integers(1, 10)), Resources(draw(st.integers(0, 5)), 0, 0), slots)


@settings(derandomize=True, database=None, max_examples=300, deadline=None)
@given(
    st.lists(holds(), max_size=8),
    st.integers(0, 8),
    st.integers(1, 8),
    st.integers(0, 20),
    st.integers(1, 10),
)
def test_a_plan_is_made_exactly_when_every_moment_has_room(held, gpus, cpus, start, length):
    moments = [[hold for hold in held if hold.start <= at < hold.end] for at in range(start, start + length)]
    taken = {slot for moment in moments for hold in moment for slot in hold.slot_ids}
    peak = max(sum(hold.resources.cpu_millis for hold in moment) for moment in moments)

    outcome = placed(
        gpus,
        node("a", holds=held, capacity=(10, 0, 0)),
        resources=Resources(cpus, 0, 0),
        start=start,
        end=start + length,
    )
    assert isinstance(outcome, list) == (gpus <= 8 - len(taken) and peak + cpus <= 10)
    if isinstance(outcome, list):
        assert len(set(outcome) - taken) == gpus
