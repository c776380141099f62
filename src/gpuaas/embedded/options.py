from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Options:
    data_dir: Path
    port: int
    agent_host: str
    agent_port: int
    fake_gpus: int
    simulate: int
    rotate_key: bool
