from typing import Annotated

import typer

from gpuaas.cli import money
from gpuaas.cli.allocations import Search, Status
from gpuaas.cli.events import After, Count, print_live
from gpuaas.cli.output import Format, Limit, Output, columns, note, pretence, show, show_all, show_history
from gpuaas.cli.session import session
from gpuaas.wire.overview import FleetNode

app = typer.Typer()


@app.command()
def overview(output: Output = Format.TABLE) -> None:
    """Use, revenue, the queue, and what needs an operator."""
    with session() as client:
        found = client.admin.overview.get()
    show(found, output, leave_out=("skus", "hours", "alerts", "more_alerts"))
    if output is not Format.TABLE:
        return
    print()
    show_all(found.skus, output, columns("sku", "nodes", "total_gpus", "free_gpus"))
    if found.alerts:
        print()
        show_all(found.alerts, output, columns("severity", "kind", "message"))
    if found.more_alerts:
        note(f"There are {found.more_alerts} more alerts.")


def _slots(node: FleetNode) -> dict[str, int]:
    statuses = [slot.status for slot in node.slots]
    return {status: statuses.count(status) for status in sorted(set(statuses))}


@app.command()
def fleet(search: Search = None, status: Status = None, output: Output = Format.TABLE) -> None:
    """Each node's slots, and who is on them."""
    table = columns(
        *("name", "status", "region"),
        name=lambda node: f"{node.name}{pretence(node)}",
        slots=_slots,
        allocations=lambda node: [
            *dict.fromkeys(filter(None, (slot.allocation_name for slot in node.slots)))
        ],
    )
    with session() as client:
        show_all(client.admin.overview.fleet(search=search, status=status), output, table)


@app.command()
def claims(
    since: money.Since = None,
    until: money.Until = None,
    node: Annotated[str | None, typer.Option(help="Its name or id.")] = None,
    limit: Limit = None,
    output: Output = Format.TABLE,
) -> None:
    """What holds or held each node's slots, by default in the next day."""
    table = columns(
        "node_name", "kind", "name", "project_name", "start", "end", slots=lambda claim: len(claim.unit_ids)
    )
    with session() as client:
        show_history(client.admin.overview.claims(since=since, until=until, node=node), output, table, limit)


@app.command()
def follow(after: After = None, count: Count = None, output: Output = Format.TABLE) -> None:
    """Print the events of every project and node as they come, one to a line."""
    with session() as client:
        print_live(client.admin.overview.follow(after=after), count, output, "time", "type", "subject")
