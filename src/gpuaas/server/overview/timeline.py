"""Claims over a range of time, past ones too, each with what it is for."""

import re
from dataclasses import fields, replace
from datetime import datetime, timedelta

from gpuaas.server.fleet import nodes
from gpuaas.server.kit.db import Reader, Row
from gpuaas.server.kit.errors import Invalid
from gpuaas.server.kit.paging import PageRequest
from gpuaas.wire.names import is_id
from gpuaas.wire.overview import Claim
from gpuaas.wire.resources import Page

_USUAL, _LONGEST = timedelta(days=1), timedelta(days=92)
_NO_ID = "00000000-0000-0000-0000-000000000000"
_KEY = re.compile(r"(.{36})/(\d{1,18})/(.{36})")
_CLAIMS = """
    WITH page AS (
        SELECT c.*, n.name AS node_name, n.place, micros
        FROM (SELECT id, name, lower(name) AS place FROM nodes WHERE id = coalesce($3, id)
                  AND (lower(name), id) >= (coalesce((SELECT lower(name) FROM nodes WHERE id = $4), ''), $4)
              ORDER BY place, id) n,
            LATERAL (SELECT * FROM claims WHERE node_id = n.id AND live UNION ALL
                     SELECT * FROM claims WHERE node_id = n.id AND NOT live AND upper(during) > $1 OFFSET 0) c,
            LATERAL (SELECT (extract(epoch FROM lower(c.during)) * 1000000)::bigint AS micros) start
        WHERE c.during && tstzrange($1, $2) AND (n.id <> $4 OR (micros, c.id) > ($5, $6))
        ORDER BY n.place, n.id, micros, c.id LIMIT $7
    )
    SELECT c.id, c.node_id, c.node_name, lower(c.during) AS start, upper(c.during) AS "end",
        concat_ws('/', c.node_id, c.micros, c.id) AS key,
        CASE c.purpose WHEN 'work' THEN 'allocation' WHEN 'booking' THEN 'reservation' ELSE c.purpose END AS kind,
        coalesce(holder.id, c.holder_id, c.id) AS resource_id, coalesce(holder.name, c.purpose) AS name,
        (SELECT name FROM projects WHERE id = c.project_id) AS project_name,
        ARRAY(SELECT d.gpu_id || CASE s.unit WHEN '' THEN '' ELSE '/' || s.unit END
              FROM slots s JOIN devices d ON d.id = s.device_id
              WHERE s.node_id = c.node_id AND (c.purpose = 'maintenance' AND NOT s.retired
                  OR s.id = ANY(ARRAY(SELECT slot_id FROM claim_slots WHERE claim_id = c.id)))
              ORDER BY s.id) AS unit_ids
    FROM page c LEFT JOIN LATERAL (
        SELECT id, name FROM allocations WHERE claim_id = c.id AND c.purpose = 'work'
        UNION ALL -- Work that outlasts its booking cleans up under its attempt's id.
        SELECT a.id, a.name FROM attempts t JOIN allocations a ON a.id = t.allocation_id WHERE t.id = c.id
        UNION ALL
        SELECT r.id, r.name FROM occurrences o JOIN reservations r ON r.id = o.reservation_id WHERE o.id = c.holder_id
        UNION ALL
        SELECT id, reason FROM maintenance_windows WHERE id = c.holder_id
        LIMIT 1
    ) holder ON true ORDER BY c.place, c.node_id, c.micros, c.id"""


async def list_claims(
    db: Reader, paging: PageRequest, since: datetime | None, until: datetime | None, node: str | None
) -> Page[Claim]:
    since = since or (min(db.now(), until - _USUAL) if until else db.now())
    until = until or since + _USUAL
    if not timedelta() < until - since <= _LONGEST:
        raise Invalid(f"until: must be after since, by at most {_LONGEST.days} days.")
    node_id = await nodes.find_id(db, node) if node else None
    last_node, micros, last_id = paging.after(f"{_NO_ID}/0/{_NO_ID}", _is_key).split("/")
    rows = await db.rows(_CLAIMS, since, until, node_id, last_node, int(micros), last_id, paging.limit)
    if len(rows) > paging.size:
        whole = sum(row["node_id"] != rows[-1]["node_id"] for row in rows)
        paging = replace(paging, size=whole or paging.size)
    return paging.page(rows, _present, key="key")


def _is_key(text: str) -> bool:
    return bool((match := _KEY.fullmatch(text)) and is_id(match[1]) and is_id(match[3]))


def _present(row: Row) -> Claim:
    return Claim(**{field.name: row[field.name] for field in fields(Claim)})
