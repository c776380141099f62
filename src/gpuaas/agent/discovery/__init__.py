"""What hardware a node has: from the live machine, or from reports that someone saved."""

from gpuaas.agent.discovery.reports import Reports, read_reports
from gpuaas.agent.discovery.scan import Discovery

__all__ = ["Discovery", "Reports", "read_reports"]
