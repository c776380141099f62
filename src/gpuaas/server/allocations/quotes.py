"""What something would cost and when it could start, by the same code that would then place it."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

from gpuaas.server.allocations import admission, outlook
from gpuaas.server.billing import meters
from gpuaas.server.billing.budgets import Spender
from gpuaas.server.kit.access import Caller
from gpuaas.server.kit.db import Reader
from gpuaas.server.kit.errors import Conflict
from gpuaas.server.policy import keys, values
from gpuaas.server.reservations import proposals
from gpuaas.server.reservations.board import Board
from gpuaas.server.scheduling import offers, snapshot, words
from gpuaas.server.scheduling.model import FOREVER, Purpose
from gpuaas.server.scheduling.offers import Offer
from gpuaas.wire.calendar import Period, Quote
from gpuaas.wire.calendar_requests import QuoteRequest
from gpuaas.wire.money import from_micros


async def quote(db: Reader, caller: Caller, request: QuoteRequest) -> Quote:
    return await (_for_booking if request.start else _for_work)(db, caller, request)


def _priced(db: Reader, offer: Offer, micros: int | None) -> Quote:
    return Quote(
        sku=offer.sku,
        gpus=offer.gpus * offer.nodes,
        nodes=offer.nodes,
        hourly_price=from_micros(offer.hourly_rate_micros * offer.units),
        price=None if micros is None else from_micros(micros),
        currency=db.process.settings.currency,
        available=True,
    )


async def _for_work(db: Reader, caller: Caller, request: QuoteRequest) -> Quote:
    offer = await admission.priced(db, caller, request, request.nodes, preemptible=request.preemptible)
    offer = await proposals.beside(db, caller.project_id, offer, request.near_volumes)
    seconds, calendar = await admission.duration_of(db, caller, request.duration), await snapshot.load(db)
    need = offers.need_for(
        await values.current(db),
        (caller.org_id, caller.project_id),
        offer.market(caller.org_id, calendar),
        (offer.nodes, offer.gpus, offer.resources),
        Purpose.PREEMPTIBLE if request.preemptible else Purpose.WORK,
        db.now().timestamp(),
        seconds,
    )
    found = await outlook.of_newcomer(db, calendar, Spender.of(caller), request.priority, need)
    code, reason = found.reason_code, found.reason
    if found.refusals and found.refusals.hopeless:
        code, reason = "sku_unavailable", words.never(need, found.refusals, narrowed=offer.narrowed)
    end = FOREVER if seconds else min((plan.end for plan in found.plans), default=FOREVER)
    micros = seconds and offer.nodes * meters.price(
        offer.hourly_rate_micros, max(offer.gpus, 1), timedelta(seconds=seconds)
    )
    return replace(
        _priced(db, offer, micros),
        available=bool(found.plans),
        reason_code=code,
        reason=reason,
        blocked_by=found.blocked_by,
        expected_start=found.expected_start,
        ends_at=datetime.fromtimestamp(end - need.cleanup_seconds, UTC) if end < FOREVER else None,
    )


async def _for_booking(db: Reader, caller: Caller, request: QuoteRequest) -> Quote:
    proposal, board = await proposals.read(db, caller, request), await Board.open(db)
    priced = replace(
        _priced(db, proposal.offer, sum(map(proposal.price, proposal.spans))),
        occurrences=[Period(start=start, end=end) for start, end in proposal.spans],
        cancellation_notice=board.policies.get(keys.CANCELLATION_NOTICE, caller.org_id, caller.project_id),
        late_refund_percent=board.policies.get(keys.LATE_REFUND, caller.org_id, caller.project_id),
    )
    try:
        await proposals.require_allowed(db, proposal)
        await proposals.seat(board, proposal)
    except Conflict as refusal:
        reasons, clashes = refusal.details.get("reasons", {}), refusal.details.get("clashes", [])
        return replace(
            priced,
            available=False,
            reason_code=refusal.code,
            reason=refusal.message,
            blocked_by=reasons,
            clashes=clashes,
        )
    return replace(priced, expected_start=proposal.spans[0].start)
