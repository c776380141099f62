import typer

from gpuaas.cli.members import invitation_commands, member_commands
from gpuaas.cli.output import Format, Output, columns, show, show_all
from gpuaas.cli.session import session

app = typer.Typer(name="orgs", help="Orgs pay for their projects.", no_args_is_help=True)
app.add_typer(member_commands(lambda client, org: client.orgs.members(org)))
app.add_typer(invitation_commands(lambda client, org: client.orgs.invitations(org)))

TABLE = columns("id", "name", "personal", "created_at")


@app.command("list")
def list_(output: Output = Format.TABLE) -> None:
    """Those that you belong to."""
    with session() as client:
        show_all(client.orgs.list(), output, TABLE)


@app.command()
def create(name: str, output: Output = Format.TABLE) -> None:
    """Make an org, with a project named `default` and no money."""
    with session() as client:
        show(client.orgs.create(name), output)
