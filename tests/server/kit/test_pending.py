from hypothesis import given, settings
from hypothesis import strategies as st

from gpuaas.server.kit.pending import PendingWrites

STATEMENTS = st.lists(st.sampled_from("abcd"), max_size=6)


def gathered(before, turns, after):
    writes = PendingWrites()

    def add(statements, owner):
        for number, sql in enumerate(statements):
            writes.add(sql, (owner, number))

    add(before, -1)
    for owner, statements in writes.side_by_side(enumerate(turns)):
        add(statements, owner)
    add(after, len(turns))
    return writes.take()


def test_like_turns_share_their_trips():
    assert [(sql, len(rows)) for sql, rows in gathered("", ["abca"] * 8, "")] == [(sql, 8) for sql in "abca"]


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(STATEMENTS, st.lists(STATEMENTS, max_size=5), STATEMENTS)
def test_only_the_turns_of_the_loop_may_mingle(before, turns, after):
    sent = [(owner, number, sql) for sql, rows in gathered(before, turns, after) for owner, number in rows]
    for owner, statements in enumerate([before, *turns, after], -1):
        assert [(number, sql) for by, number, sql in sent if by == owner] == list(enumerate(statements))
    phases = [(owner >= 0) + (owner == len(turns)) for owner, _, _ in sent]
    assert phases == sorted(phases)
