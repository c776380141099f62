"""Links that work once, in a browser."""

import os
import sys
import webbrowser
from typing import Annotated

import typer

Browser = Annotated[bool, typer.Option(help="In a terminal, also open it in a browser.")]


def offer(url: str, browser: bool) -> None:
    print(url, flush=True)
    # Without a display, it would be a text browser that used the link up.
    desktop = sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & set(os.environ)
    if browser and desktop and sys.stdout.isatty() and url.startswith(("http://", "https://")):
        webbrowser.open(url)
