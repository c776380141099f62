"""A self-service GPU cloud. The public Python interface is `gpuaas.sdk`; every other module is private."""

__version__ = "0.1.0"
