"""Accounts of people whom the identity provider vouches for, and the roles that their groups give them."""

import re
import secrets
from dataclasses import dataclass
from datetime import timedelta

from gpuaas.server.identity import members, users
from gpuaas.server.identity.members import Place
from gpuaas.server.kit import audit
from gpuaas.server.kit.db import Database, Reader, Transaction
from gpuaas.server.kit.errors import Conflict, NotFound
from gpuaas.server.kit.ids import id_or_none, new_id
from gpuaas.server.kit.paging import PageRequest
from gpuaas.server.policy import keys, values
from gpuaas.wire.names import is_id
from gpuaas.wire.requests import EMAIL_PATTERN
from gpuaas.wire.resources import GroupMapping, Page

KEYS_CHANGED = "oidc keys"
_MAPPINGS_LOCK = "hashtext('gpuaas group mappings')"
_MAPPING = 'id, group_name AS "group", org_id, project_id, role'


@dataclass(frozen=True, kw_only=True)
class Vouched:
    subject: str
    name: str
    email: str | None
    """Only if the provider has verified it."""
    groups: list[str]
    provider_token: str | None


def _issuer(db: Reader) -> str:
    return db.process.settings.oidc_issuer.rstrip("/")


async def subject_of(db: Reader, user_id: str) -> str | None:
    subject: str | None = await db.value(
        "SELECT subject FROM external_accounts WHERE issuer = $1 AND user_id = $2", _issuer(db), user_id
    )
    return subject


async def admit(tx: Transaction, person: Vouched) -> str:
    """Their user's id. Only the issuer and the subject find it: a name or an address may pass to someone else."""
    await tx.execute(f"SELECT pg_advisory_xact_lock_shared({_MAPPINGS_LOCK})")
    await tx.execute("SELECT pg_advisory_xact_lock(hashtext('gpuaas subject ' || $1))", person.subject)
    user_id: str | None = await tx.value(
        "SELECT user_id FROM external_accounts WHERE issuer = $1 AND subject = $2",
        _issuer(tx),
        person.subject,
    )
    if user_id is None:
        user_id = (await users.create(tx, await _free_name(tx, person.name), None, "user")).id
        await tx.execute(
            "INSERT INTO external_accounts (issuer, subject, user_id, vouched_at) VALUES ($1, $2, $3, $4)",
            *(_issuer(tx), person.subject, user_id, tx.now()),
        )
        audit.record(tx, "user.create", user_id, details={"issuer": _issuer(tx), "subject": person.subject})
    tx.actor_id = user_id
    if person.email and re.fullmatch(EMAIL_PATTERN, person.email):
        await tx.execute("UPDATE users SET email = $2 WHERE id = $1", user_id, person.email)
    await tx.execute(
        "UPDATE external_accounts SET groups = $2, vouched_at = $3 WHERE user_id = $1",
        user_id,
        person.groups,
        tx.now(),
    )
    await _follow_groups(tx, user_id, person.groups)
    return user_id


async def let_groups_lapse(db: Database) -> None:
    """Someone who uses only API tokens is never asked about, and must not keep a group's roles for ever."""
    async with db.transaction() as tx:
        await tx.execute(f"SELECT pg_advisory_xact_lock({_MAPPINGS_LOCK})")
        cutoff = tx.now() - timedelta(seconds=(await values.current(tx)).get(keys.SESSION_LIFETIME))
        for (user_id,) in await tx.rows(
            "UPDATE external_accounts SET groups = '{}' WHERE vouched_at < $1 AND groups <> '{}' RETURNING user_id",
            cutoff,
        ):
            await _follow_groups(tx, user_id, [])


async def _follow_mappings(tx: Transaction, group: str) -> None:
    await tx.execute(f"SELECT pg_advisory_xact_lock({_MAPPINGS_LOCK})")
    for user_id, groups in await tx.rows(
        "SELECT user_id, groups FROM external_accounts WHERE $1 = ANY(groups)", group
    ):
        await _follow_groups(tx, user_id, groups)


async def _free_name(db: Reader, wanted: str) -> str:
    name = re.sub(r"[^A-Za-z0-9._@+-]+", "-", wanted).lstrip("._@+-")[:100] or "user"
    if is_id(name) or await db.value("SELECT true FROM users WHERE lower(username) = lower($1)", name):
        return f"{name}-{secrets.token_hex(3)}"
    return name


async def _follow_groups(tx: Transaction, user_id: str, groups: list[str]) -> None:
    """A role that someone gave by hand is left alone."""
    mapped = await tx.rows(
        "SELECT org_id, project_id, array_agg(role) FROM group_mappings WHERE group_name = ANY($1) GROUP BY 1, 2",
        groups,
    )
    wanted = {Place(org_id, project_id): members.highest(roles) for org_id, project_id, roles in mapped}
    rows = await tx.rows(
        "SELECT org_id, project_id, role, from_groups FROM memberships WHERE principal_id = $1", user_id
    )
    held = {Place(row["org_id"], row["project_id"]): row for row in rows}
    for place in wanted.keys() | held.keys():
        role, before = wanted.get(place), held.get(place)
        if before and (not before["from_groups"] or before["role"] == role):
            continue
        await tx.execute(
            """DELETE FROM memberships
               WHERE org_id = $1 AND project_id IS NOT DISTINCT FROM $2 AND principal_id = $3 AND from_groups""",
            *(*place, user_id),
        )
        if role:
            await tx.execute(
                """INSERT INTO memberships (org_id, project_id, principal_id, role, from_groups)
                   VALUES ($1, $2, $3, $4, true) ON CONFLICT DO NOTHING""",
                *(*place, user_id, role),
            )
        members.announce(tx, "members.changed" if role else "members.removed", place, user_id, role)
        audit.record(
            tx, "member.follow_groups", user_id, place.project_id, {"role": role}, org_id=place.org_id
        )


async def map_group(tx: Transaction, group: str, place: Place, role: str) -> GroupMapping:
    row = await tx.row(
        f"""INSERT INTO group_mappings (id, group_name, org_id, project_id, role) VALUES ($1, $2, $3, $4, $5)
            ON CONFLICT DO NOTHING RETURNING {_MAPPING}""",
        *(new_id(), group, *place, role),
    )
    if not row:
        raise Conflict(
            "group_mapping_already_exists", f"'{group}' has a role there. Delete that mapping first."
        )
    await _follow_mappings(tx, group)
    return GroupMapping(**row)


async def unmap_group(tx: Transaction, mapping_id: str) -> GroupMapping:
    row = await tx.row(
        f"DELETE FROM group_mappings WHERE id = $1 RETURNING {_MAPPING}", id_or_none(mapping_id)
    )
    if not row:
        raise NotFound(
            "group_mapping", mapping_id, "`gpuaas admin sso groups list` shows them, with their ids."
        )
    await _follow_mappings(tx, row["group"])
    return GroupMapping(**row)


async def list_mappings(db: Reader, paging: PageRequest) -> Page[GroupMapping]:
    rows = await db.rows(
        f"SELECT {_MAPPING} FROM group_mappings WHERE id > $1 ORDER BY id LIMIT $2",
        paging.after_id,
        paging.limit,
    )
    return paging.page(rows, lambda row: GroupMapping(**row))
