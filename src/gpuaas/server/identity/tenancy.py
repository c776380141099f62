"""Orgs, which pay, and their projects, which own things. A member of an org can use all its projects."""

from gpuaas.server.kit.db import Reader, Transaction
from gpuaas.server.kit.errors import Conflict, Invalid, NotFound
from gpuaas.server.kit.ids import id_or_none, new_id
from gpuaas.server.kit.paging import PageRequest
from gpuaas.wire.resources import Org, Page, Project


async def create_org(tx: Transaction, name: str, owner_id: str, *, personal: bool) -> tuple[Org, Project]:
    org = Org(id=new_id(), name=name, personal=personal, created_at=tx.now())
    await tx.execute(
        "INSERT INTO orgs (id, name, personal, created_at) VALUES ($1, $2, $3, $4)",
        *(org.id, name, personal, org.created_at),
    )
    await tx.execute(
        "INSERT INTO org_members (principal_id, org_id, role) VALUES ($1, $2, 'owner')", owner_id, org.id
    )
    return org, await create_project(tx, org.id, "default")


async def create_project(tx: Transaction, org_id: str, name: str) -> Project:
    row = await tx.row(
        """INSERT INTO projects (id, org_id, name, created_at) VALUES ($1, $2, $3, $4)
           ON CONFLICT DO NOTHING RETURNING *""",
        *(new_id(), org_id, name, tx.now()),
    )
    if not row:
        raise Conflict("project_already_exists", f"This org has a project '{name}'. Choose another name.")
    return Project(**row)


async def get_org(db: Reader, org_id: str, member_id: str | None) -> Org:
    """With `member_id`, an org that is not theirs does not exist."""
    row = await db.row(
        """SELECT * FROM orgs o WHERE id = $1
           AND ($2::uuid IS NULL OR EXISTS (SELECT FROM org_members WHERE org_id = o.id AND principal_id = $2))""",
        id_or_none(org_id),
        member_id,
    )
    if not row:
        raise NotFound("org", org_id, "`gpuaas orgs list` shows yours, with their ids.")
    return Org(**row)


async def list_orgs(db: Reader, paging: PageRequest, member_id: str | None) -> Page[Org]:
    rows = await db.rows(
        """SELECT * FROM orgs WHERE id > $1
           AND ($2::uuid IS NULL OR id IN (SELECT org_id FROM org_members WHERE principal_id = $2))
           ORDER BY id LIMIT $3""",
        *(paging.after_id, member_id, paging.limit),
    )
    return paging.page(rows, lambda row: Org(**row))


_OF_MEMBER = "SELECT p.* FROM projects p JOIN org_members m USING (org_id) WHERE m.principal_id = $1"


async def find_project(db: Reader, member_id: str, reference: str) -> Project:
    rows = await db.rows(
        f"{_OF_MEMBER} AND (p.id = $2 OR lower(p.name) = lower($3)) LIMIT 2",
        *(member_id, id_or_none(reference), reference),
    )
    if not rows:
        raise NotFound("project", reference, "`gpuaas projects list` shows yours.")
    if len(rows) > 1:
        raise Invalid(f"Several of your orgs have a project '{reference}'. Give its id instead.")
    return Project(**rows[0])


async def list_projects(db: Reader, paging: PageRequest, member_id: str) -> Page[Project]:
    rows = await db.rows(
        f"{_OF_MEMBER} AND p.id > $2 ORDER BY p.id LIMIT $3", member_id, paging.after_id, paging.limit
    )
    return paging.page(rows, lambda row: Project(**row))
