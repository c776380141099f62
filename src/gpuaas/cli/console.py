import typer

from gpuaas.cli import links
from gpuaas.cli.session import session

app = typer.Typer()


@app.command()
def console(browser: links.Browser = True) -> None:
    """Print a link that signs a browser in to the web console. It works once, within an hour."""
    with session() as client:
        links.offer(client.url + client.auth.sign_in_link().path, browser)
