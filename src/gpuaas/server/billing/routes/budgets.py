from gpuaas.server.billing import budgets
from gpuaas.server.billing.budgets import Spender
from gpuaas.server.identity import members, tenancy
from gpuaas.server.kit.access import Access, Caller, Role
from gpuaas.server.kit.db import Reader, Transaction
from gpuaas.server.kit.errors import NotFound
from gpuaas.server.kit.paging import Paging
from gpuaas.server.kit.routing import Routes
from gpuaas.wire.billing import Budget
from gpuaas.wire.billing_requests import BudgetChange, NewBudget, OperatorBudget
from gpuaas.wire.resources import Page

api = Routes("billing", Access.MANAGER)
admin = Routes("billing", Access.ADMIN)


def _rank(caller: Caller) -> str:
    return "org" if caller.org_role and caller.org_role.rank >= Role.ADMIN.rank else "project"


async def _create(tx: Transaction, org_id: str, project_id: str, new: NewBudget, rank: str) -> Budget:
    member_id = None
    if new.member is not None:
        member_id = await tx.value(
            """SELECT n.id FROM memberships m JOIN principal_names n ON n.id = m.principal_id
               WHERE m.org_id = $1 AND ($3 OR coalesce(m.project_id, $2) = $2)
                 AND lower($4) IN (lower(n.name), n.id::text)
               ORDER BY n.id IN (SELECT id FROM users) DESC""",
            *(org_id, project_id, new.whole_org, new.member),
        )
        if not member_id:
            raise NotFound("member", new.member, "Give the name of someone who has a role here.")
    return await budgets.create(tx, org_id, project_id, member_id, new, rank)


@api.get("budgets", access=Access.VIEWER)
async def list_budgets(db: Reader, caller: Caller, paging: Paging) -> Page[Budget]:
    """The project's, and the org's. Without a role in the org, of those only the ones that bind you."""
    return await budgets.list_budgets(db, paging, Spender.of(caller), whole_org=bool(caller.org_role))


@api.change("POST", "budgets", "budget.create", 201)
async def create_budget(tx: Transaction, caller: Caller, body: NewBudget) -> Budget:
    """One that an admin of the org sets cannot be changed by an admin of just the project."""
    if body.whole_org:
        await members.require(tx, caller.principal_id, members.Place(caller.org_id), Role.ADMIN)
    return await _create(tx, caller.org_id, caller.project_id, body, _rank(caller))


@api.change("PATCH", "budgets/{id}", "budget.update")
async def change_budget(tx: Transaction, caller: Caller, id: str, body: BudgetChange) -> Budget:
    budgets.require_rank(await budgets.get(tx, id, Spender.of(caller)), _rank(caller))
    return await budgets.change(tx, id, body)


@api.change("DELETE", "budgets/{id}", "budget.delete", 204)
async def delete_budget(tx: Transaction, caller: Caller, id: str) -> None:
    budgets.require_rank(await budgets.get(tx, id, Spender.of(caller)), _rank(caller))
    budgets.delete(tx, id)


@admin.get("admin/budgets")
async def list_all_budgets(db: Reader, paging: Paging) -> Page[Budget]:
    return await budgets.list_budgets(db, paging, None)


@admin.change("POST", "admin/budgets", "budget.create", 201)
async def create_any_budget(tx: Transaction, body: OperatorBudget) -> Budget:
    """No tenant can change it."""
    place = await tenancy.any_place(tx, None, body.project_id)
    return await _create(tx, place.org_id, body.project_id, body, "operator")


@admin.change("PATCH", "admin/budgets/{id}", "budget.update")
async def change_any_budget(tx: Transaction, id: str, body: BudgetChange) -> Budget:
    return await budgets.change(tx, (await budgets.get(tx, id, None)).id, body)


@admin.change("DELETE", "admin/budgets/{id}", "budget.delete", 204)
async def delete_any_budget(tx: Transaction, id: str) -> None:
    budgets.delete(tx, (await budgets.get(tx, id, None)).id)
