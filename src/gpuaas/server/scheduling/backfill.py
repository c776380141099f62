"""One pass over the queue. Waiters are offered in their order, and the first refused in each market is its head.

A head is promised the earliest slots that the calendar allows. Later waiters start only where they leave that
promise whole, and those of one project and priority are then offered shortest first. Promises last for the round,
and are worked out afresh in the next.

A waiter's size names its market, a slash, and all else that decides where it fits but the length of its duration.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping

from gpuaas.server.scheduling import room, search
from gpuaas.server.scheduling.model import (
    FOREVER,
    Hold,
    Need,
    Node,
    Occupant,
    Plan,
    Purpose,
    Reason,
    Refusals,
    union,
)
from gpuaas.server.scheduling.placement import place, place_inside

_MOST_HEADS = 8
"""For each org, so that one that asks for many markets neither slows every round nor uses up another's."""


def market_in(size: str) -> str:
    return size.partition("/")[0]


class Round:
    def __init__(self, nodes: Mapping[str, Node]) -> None:
        self.look_at(nodes)
        self.longest: dict[str, float] = {}
        """By size, once one of that size was refused. Below zero, none of it can start."""
        self.due_to_leave: list[Occupant] = []
        """Preemptible work that is in the way of a start, and has not been told."""
        self._heads: Counter[str] = Counter()
        self.led: set[str] = set()
        """The markets that have a head."""

    def look_at(self, nodes: Mapping[str, Node]) -> None:
        self.nodes = dict(nodes)
        self._not_full = [id for id, node in nodes.items() if node.firm.bit_count() < len(node.machine.slots)]

    def passes_over(self, size: str, seconds: float | None) -> bool:
        return (seconds or 0) > self.longest.get(size, FOREVER)

    def offer(self, need: Need, size: str, org_id: str = "") -> list[Plan] | Refusals:
        """Nodes that are plainly full may be left out of the refusals."""
        outcome = place(
            need, [self.nodes[each] for each in self._not_full] if need.gpus else self.nodes.values()
        )
        if isinstance(outcome, Refusals):
            leads = (
                need.purpose is Purpose.WORK
                and market_in(size) not in self.led
                and self._heads[org_id] < _MOST_HEADS
            )
            if leads and self._promise(need):
                self.led.add(market_in(size))
                self._heads[org_id] += 1
            elif leads:
                # A shorter one may yet be the head, on a node that caps durations.
                outcome = place(need, self.nodes.values())
        if isinstance(outcome, Refusals):
            shorter = need.seconds and need.purpose is Purpose.WORK and outcome.longest_seconds > 0
            self.longest[size] = min(outcome.longest_seconds, (need.seconds or 0) - 1) if shorter else -1
        return outcome

    def offer_inside(self, need: Need, claims: Mapping[str, str]) -> list[Plan] | Refusals:
        """`claims` gives the node of each of a booking's claims."""
        return place_inside(
            need, (self.nodes[each] for each in set(claims.values()) if each in self.nodes), claims
        )

    def take(self, need: Need, plans: Iterable[Plan], id: str) -> None:
        """Also for a waiter that starts once others have left, so that nobody slips in meanwhile."""
        for plan in plans:
            node, claim_id = self._evict(plan.node.id, plan.in_the_way), plan.claim_id
            holds = node.holds
            if claim_id is None and need.purpose is Purpose.WORK:
                holds, claim_id = [*holds, Hold(need.start, plan.end, plan.mask, need.resources, id=id)], id
            newcomer = Occupant(id, plan.mask, need.resources, claim_id)
            self.nodes[node.id] = Node(node.machine, holds, [*node.occupants, newcomer])

    def _evict(self, node_id: str, guests: Collection[Occupant]) -> Node:
        node = self.nodes[node_id]
        if staying := [each for each in guests if not each.leaving]:
            self.due_to_leave += staying
            occupants = (each._replace(leaving=True) if each in staying else each for each in node.occupants)
            node = Node(node.machine, node.holds, occupants)
        return node

    def _promise(self, need: Need) -> bool:
        if opening := search.earliest(need, self.nodes.values()):
            for plan in opening.plans:
                soon = opening.start <= need.start + need.grace_seconds
                guests = [
                    each for each in plan.node.occupants if soon and each.yields and each.mask & plan.mask
                ]
                hold = Hold(opening.start, plan.end, plan.mask, need.resources, Purpose.PROMISE)
                self.nodes[plan.node.id] = self._evict(plan.node.id, guests).holding(hold)
        elif opening := search.earliest(need, self._nearest_to_empty(need)):
            for plan in opening.plans:
                sold = plan.node.machine.sold_in(need.market) if need.gpus else 0
                hold = Hold(opening.start, FOREVER, sold or 0, need.resources, Purpose.AWAITED)
                self.nodes[plan.node.id] = self.nodes[plan.node.id].holding(hold)
        return opening is not None

    def _nearest_to_empty(self, need: Need) -> list[Node]:
        """The nodes with the least open-ended work in the way, as they would be without it.

        That work may end at any moment, so whatever started beside it could be what the head then waits for.
        """
        fabrics = defaultdict(list)
        for node in self.nodes.values():
            if (sold := room.suited(need, node.machine)) is None or isinstance(sold, Reason):
                continue
            endless = []
            for hold in node.holds_by_end:
                if hold.end < FOREVER:
                    break
                endless.append(hold)
            kept = [hold for hold in endless if hold.purpose is not Purpose.WORK]
            if (sold & ~union(kept)).bit_count() >= need.gpus:
                missing = need.gpus - (sold & ~union(endless)).bit_count()
                fabrics[node.machine.fabric if need.nodes > 1 else None].append(
                    (missing, len(endless), node.id)
                )
        choices = [sorted(each)[: need.nodes] for each in fabrics.values() if len(each) >= need.nodes]
        best = min(choices, key=lambda chosen: sum(missing for missing, _, _ in chosen), default=[])
        return [
            Node(node.machine, [h for h in node.holds if h.end < FOREVER or h.purpose is not Purpose.WORK])
            for node in (self.nodes[node_id] for _, _, node_id in best)
        ]
