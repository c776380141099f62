import typer

from gpuaas.cli.output import Format, Output, columns, pretence, show, show_all
from gpuaas.cli.session import session
from gpuaas.sdk import Sku

app = typer.Typer(name="catalog", help="What is for sale.", no_args_is_help=True)


def _gpus(sku: Sku) -> str:
    counts = sku.gpu_counts
    unbroken = len(counts) > 2 and counts[-1] - counts[0] == len(counts) - 1
    return (f"{counts[0]}-{counts[-1]}" if unbroken else ",".join(map(str, counts))) + pretence(sku)


TABLE = columns(
    "name",
    gpus=_gpus,
    price=lambda sku: f"{sku.hourly_price} {sku.currency} per {'GPU-' * any(sku.gpu_counts)}hour",
    cpus_each=lambda sku: f"{sku.cpu_millis / 1000:g}",
    memory_mib_each=lambda sku: sku.memory_mib,
    description=lambda sku: sku.description,
)


@app.command("list")
def list_(output: Output = Format.TABLE) -> None:
    """The SKUs, with their sizes and prices."""
    with session() as client:
        show_all(client.catalog.skus(), output, TABLE)


@app.command("show")
def show_(sku: str, output: Output = Format.TABLE) -> None:
    """One SKU."""
    with session() as client:
        show(client.catalog.sku(sku), output)


@app.command()
def availability(output: Output = Format.TABLE) -> None:
    """What is free now, and how many are waiting."""
    table = columns(
        *("sku", "nodes", "total_gpus", "free_gpus", "waiting"),
        total_gpus=lambda sku: f"{sku.total_gpus}{pretence(sku)}",
    )
    with session() as client:
        show_all(client.catalog.availability(), output, table)
