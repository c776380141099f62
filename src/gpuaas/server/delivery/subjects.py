"""Names in NATS."""

from gpuaas.wire.events import DEAD_LETTERED

DLQ = "gpuaas.dlq"
STREAMS = {"GPUAAS_EVENTS": "gpuaas.events.>", "GPUAAS_DLQ": DLQ}


def of(event_type: str) -> str:
    return DLQ if event_type == DEAD_LETTERED else f"gpuaas.events.{event_type}"
