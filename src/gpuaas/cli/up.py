from pathlib import Path
from typing import Annotated

import typer

from gpuaas.wire.folders import default_data_dir

app = typer.Typer()


@app.command()
def up(
    data_dir: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where everything is kept. [default: ~/.local/share/gpuaas]"),
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65534, help="The API's. 0 picks free ports.")] = 8470,
    agent_host: Annotated[str, typer.Option(help="Where other nodes' agents can dial in.")] = "127.0.0.1",
    agent_port: Annotated[int | None, typer.Option(min=0, max=65535, help="[default: --port + 1]")] = None,
    fake_gpus: Annotated[
        int, typer.Option(min=0, max=64, help="Offer pretend GPUs. Commands really run.")
    ] = 0,
    simulate: Annotated[int, typer.Option(min=0, max=2000, help="Add 8-GPU nodes that run nothing.")] = 0,
    rotate_key: Annotated[
        bool, typer.Option("--rotate-key", help="First replace the key that seals secrets.")
    ] = False,
) -> None:
    """Run the whole cloud on this machine, in the foreground."""
    from gpuaas.embedded import up
    from gpuaas.embedded.options import Options
    from gpuaas.wire.lifetimes import run_until_signalled

    options = Options(
        data_dir=(data_dir or default_data_dir()).expanduser().resolve(),
        port=port,
        agent_host=agent_host,
        agent_port=(port and port + 1) if agent_port is None else agent_port,
        fake_gpus=fake_gpus,
        simulate=simulate,
        rotate_key=rotate_key,
    )
    run_until_signalled(up.up(options))
