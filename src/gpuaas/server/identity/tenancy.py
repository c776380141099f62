"""Orgs, which pay, and their projects, which own things."""

from gpuaas.server.identity.members import Place, highest
from gpuaas.server.kit import filters
from gpuaas.server.kit.db import Reader, Row, Transaction
from gpuaas.server.kit.errors import Conflict, Invalid, NotFound
from gpuaas.server.kit.ids import id_or_none, new_id
from gpuaas.server.kit.paging import PageRequest
from gpuaas.server.policy import values
from gpuaas.wire.names import is_id
from gpuaas.wire.resources import Org, Page, Project

# In both, $1 is the principal whose role is shown.
_ORGS = """
    SELECT o.*, (SELECT role FROM memberships WHERE principal_id = $1 AND org_id = o.id AND project_id IS NULL)
    FROM orgs o"""
_PROJECTS = """
    SELECT p.*, (SELECT name FROM orgs WHERE id = p.org_id) AS org_name, ARRAY(
        SELECT role FROM memberships WHERE principal_id = $1 AND org_id = p.org_id AND coalesce(project_id, p.id) = p.id
    ) AS role FROM projects p"""
_OWN_ORG = "o.id IN (SELECT org_id FROM memberships WHERE principal_id = $1)"


def _project(row: Row) -> Project:
    return Project(**{**row, "role": highest(row["role"])})


async def create_org(tx: Transaction, name: str, owner_id: str, *, personal: bool) -> tuple[Org, Project]:
    org = Org(id=new_id(), name=name, personal=personal, role="owner", created_at=tx.now())
    await tx.execute(
        "INSERT INTO orgs (id, name, personal, created_at) VALUES ($1, $2, $3, $4)",
        *(org.id, name, personal, org.created_at),
    )
    await tx.execute(
        "INSERT INTO memberships (principal_id, org_id, role) VALUES ($1, $2, 'owner')", owner_id, org.id
    )
    return org, await create_project(tx, org, "default")


async def require_new_org_name(db: Reader, name: str, member_id: str) -> None:
    if await db.value(
        "SELECT true FROM orgs o JOIN memberships ON org_id = o.id WHERE principal_id = $1 AND lower(name) = lower($2)",
        *(member_id, name),
    ):
        raise Conflict("org_already_exists", f"You are in an org named '{name}'. Choose another name.")


async def create_project(tx: Transaction, org: Org, name: str) -> Project:
    row = await tx.row(
        """INSERT INTO projects (id, org_id, name, created_at) VALUES ($1, $2, $3, $4)
           ON CONFLICT DO NOTHING RETURNING *""",
        *(new_id(), org.id, name, tx.now()),
    )
    if not row:
        raise Conflict("project_already_exists", f"This org has a project '{name}'. Choose another name.")
    return Project(**row, org_name=org.name, role=org.role)


async def get_org(db: Reader, reference: str, member_id: str | None, admin_id: str | None = None) -> Org:
    """By id or name. With `member_id`, an org that is not theirs does not exist. The role is theirs, or the admin's."""
    rows = await db.rows(
        f"""{_ORGS} WHERE {"id = $2" if is_id(reference) else "lower(name) = lower($2)"}
            AND {_OWN_ORG if member_id else "true"} LIMIT 2""",
        *(member_id or admin_id, reference),
    )
    if not rows:
        raise NotFound("org", reference, f"`gpuaas {'' if member_id else 'admin '}orgs list` shows them.")
    if len(rows) > 1:
        raise Invalid(f"Several orgs are named '{reference}'. Give an id instead.")
    return Org(**rows[0])


async def list_orgs(
    db: Reader, paging: PageRequest, caller_id: str, search: str | None = None, *, only_own: bool
) -> Page[Org]:
    rows = await db.rows(
        f"""{_ORGS} WHERE id > $2 AND {_OWN_ORG if only_own else "true"} AND {filters.containing("$4", "name")}
            ORDER BY id LIMIT $3""",
        *(caller_id, paging.after_id, paging.limit, search),
    )
    return paging.page(rows, lambda row: Org(**row))


_OF_MEMBER = f"""
    {_PROJECTS} WHERE org_id IN (SELECT org_id FROM memberships WHERE principal_id = $1) AND EXISTS (
        SELECT FROM memberships WHERE principal_id = $1 AND org_id = p.org_id AND coalesce(project_id, p.id) = p.id)"""


async def choose_project(db: Reader, member_id: str, reference: str | None) -> Project | None:
    """By id or name. Without either, the oldest that they have a role in, or else the oldest of their orgs."""
    if reference is None:
        row = await db.row(
            f"""{_OF_MEMBER} ORDER BY
                EXISTS (SELECT FROM memberships WHERE principal_id = $1 AND project_id = p.id) DESC, id LIMIT 1""",
            member_id,
        )
        return _project(row) if row else None
    rows = await db.rows(
        f"{_OF_MEMBER} AND (p.id = $2 OR lower(p.name) = lower($3)) LIMIT 2",
        *(member_id, id_or_none(reference), reference),
    )
    if len(rows) > 1:
        raise Invalid(f"Several of your orgs have a project '{reference}'. Give its id instead.")
    return _project(rows[0]) if rows else None


async def find_project(db: Reader, member_id: str, reference: str) -> Project:
    if project := await choose_project(db, member_id, reference):
        return project
    raise NotFound("project", reference, "`gpuaas projects list` shows yours.")


async def any_place(db: Reader, org_id: str | None, project_id: str | None) -> Place:
    """For admins, who need not be members."""
    if bool(org_id) == bool(project_id):
        raise Invalid("Give one of org_id and project_id.")
    if project_id:
        return Place(await values.org_of(db, project_id), project_id.lower())
    return Place((await get_org(db, org_id or "", None)).id)


async def any_project_id(db: Reader, reference: str) -> str:
    """For admins. By id, or by a name that only one project has."""
    rows = await db.rows(
        "SELECT id FROM projects WHERE id = $1 OR lower(name) = lower($2) LIMIT 2",
        id_or_none(reference),
        reference,
    )
    if not rows:
        raise NotFound("project", reference, "`gpuaas admin orgs projects ORG` shows an org's.")
    if len(rows) > 1:
        raise Invalid(f"Several projects are named '{reference}'. Give an id instead.")
    return str(rows[0]["id"])


async def require_orgs(db: Reader, org_ids: list[str] | None) -> None:
    for (unknown,) in await db.rows("SELECT unnest($1::uuid[]) EXCEPT SELECT id FROM orgs", org_ids or []):
        raise NotFound("org", unknown, "`gpuaas admin orgs list` shows the orgs.")


async def list_org_projects(db: Reader, paging: PageRequest, org_id: str, caller_id: str) -> Page[Project]:
    rows = await db.rows(
        f"{_PROJECTS} WHERE org_id = $2 AND id > $3 ORDER BY id LIMIT $4",
        *(caller_id, org_id, paging.after_id, paging.limit),
    )
    return paging.page(rows, _project)


async def list_projects(db: Reader, paging: PageRequest, member_id: str) -> Page[Project]:
    rows = await db.rows(
        f"{_OF_MEMBER} AND p.id > $2 ORDER BY p.id LIMIT $3", member_id, paging.after_id, paging.limit
    )
    return paging.page(rows, _project)
