"""Serves the web console. `hatch_build.py` fills `built/` from the sources in `console/`."""
