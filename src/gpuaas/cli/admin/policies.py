from typing import Annotated

import typer

from gpuaas.cli import arguments
from gpuaas.cli.output import Format, Output, columns, show, show_all
from gpuaas.cli.session import any_org_id, session
from gpuaas.sdk import Policy

app = typer.Typer(name="policies", help="Limits that change while the cloud runs.", no_args_is_help=True)

Org = Annotated[str | None, typer.Option(help="For this org only.")]
Project = Annotated[str | None, typer.Option(metavar="ID", help="For this project only.")]


def _show(policy: Policy, output: Format) -> None:
    show(policy, output, leave_out=["overrides"])
    if output is Format.TABLE and policy.overrides:
        print()
        show_all(policy.overrides, output, columns("org_id", "project_id", "by_tenant", "value"))


@app.command("list")
def list_(output: Output = Format.TABLE) -> None:
    """Every key, with its global value."""
    table = columns(
        *("key", "value", "overrides", "enforced", "description"),
        overrides=lambda p: len(p.overrides) or None,
    )
    with session() as client:
        show_all(client.admin.policies.list(), output, table)


@app.command("show")
def show_(key: str, output: Output = Format.TABLE) -> None:
    """One key, with its bounds and overrides."""
    with session() as client:
        _show(client.admin.policies.get(key), output)


@app.command("set")
def set_(
    key: str, value: str, org: Org = None, project: Project = None, output: Output = Format.TABLE
) -> None:
    """Set a key for everyone, or for one org or project."""
    with session() as client:
        # An amount of money stays text, even when it looks like a whole number.
        is_text = isinstance(client.admin.policies.get(key).default, str)
        typed = value if is_text else arguments.policy_value(value)
        _show(
            client.admin.policies.set(key, typed, org_id=any_org_id(client, org), project_id=project), output
        )


@app.command()
def unset(key: str, org: Org = None, project: Project = None, output: Output = Format.TABLE) -> None:
    """Go back to the next wider value, or to the default."""
    with session() as client:
        _show(client.admin.policies.unset(key, org_id=any_org_id(client, org), project_id=project), output)


@app.command()
def explain(key: str, org: Org = None, project: Project = None, output: Output = Format.TABLE) -> None:
    """What holds in an org or a project, and where it comes from."""
    with session() as client:
        show(client.admin.policies.effective(key, org_id=any_org_id(client, org), project_id=project), output)
