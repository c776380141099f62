"""Gives an NVIDIA card a MIG layout, or takes it out of MIG mode. Safe to repeat after a crash at any step."""

import re
from collections.abc import Sequence

from gpuaas.agent.discovery.text import printable
from gpuaas.agent.discovery.tool import Output, Tool, ToolFailed
from gpuaas.wire.parts import profile_size

_NO_PERMISSION, _NOT_FOUND = 4, 6
_OFFERED = re.compile(r"\bMIG ([0-9]+g\.\S+)")


async def cut_nvidia_gpu(tool: Tool, gpu_id: str, profiles: Sequence[str]) -> None:
    """Without profiles, it becomes whole. Raises ToolFailed."""
    card = _Card(tool, gpu_id)
    current, pending = await card.modes()
    if profiles and current not in ("Enabled", "Disabled"):
        raise ToolFailed("This card does not support MIG. Re-cut it to whole or to time-shares.")
    if not profiles:
        if current == "Enabled":
            await card.destroy_instances()
        if "Enabled" in (current, pending):
            await card.set_mode("Disabled")
        return
    if (current, pending) != ("Enabled", "Enabled"):
        await card.set_mode("Enabled")
    offered = _OFFERED.findall((await card.mig("-lgip")).stdout)
    if unknown := [profile for profile in profiles if profile not in offered]:
        raise ToolFailed(f"This card has no profile {unknown[0]}. It has {', '.join(offered) or 'none'}.")
    await card.destroy_instances()
    # Small instances that are placed first can leave no room for a large one.
    largest_first = sorted(profiles, key=lambda profile: profile_size(profile) or (0, 0), reverse=True)
    await card.mig("-cgi", ",".join(largest_first), "-C")


class _Card:
    def __init__(self, tool: Tool, gpu_id: str) -> None:
        self._tool = tool
        self._this = ("-i", gpu_id)
        self._deadline = tool.deadline()

    async def modes(self) -> tuple[str, str]:
        query = ("--query-gpu=mig.mode.current,mig.mode.pending", "--format=csv,noheader")
        current, _, pending = (await self._run(*self._this, *query)).stdout.partition(",")
        return current.strip(), pending.strip()

    async def set_mode(self, mode: str) -> None:
        """The tool may exit with 0 though the change only waits for a reset, so the card is asked again."""
        output = await self._run(*self._this, "-mig", "1" if mode == "Enabled" else "0")
        if (await self.modes())[0] != mode:
            raise ToolFailed(
                "The change of MIG mode is waiting for a reset of the card. Stop what holds it open, such as "
                f"DCGM, or reboot the node, and then re-cut it again. {_quote(output)}"
            )

    async def destroy_instances(self) -> None:
        await self.mig("-dci", harmless=_NOT_FOUND)
        await self.mig("-dgi", harmless=_NOT_FOUND)

    async def mig(self, *arguments: str, harmless: int = 0) -> Output:
        return await self._run("mig", *self._this, *arguments, harmless=harmless)

    async def _run(self, *arguments: str, harmless: int = 0) -> Output:
        output = await self._tool.run(*arguments, deadline=self._deadline)
        if output.exit_code not in (0, harmless):
            advice = " The agent must run as root to re-cut a GPU." * (output.exit_code == _NO_PERMISSION)
            raise ToolFailed(
                f"`{output.command}` exited with code {output.exit_code}.{advice} {_quote(output)}"
            )
        return output


def _quote(output: Output) -> str:
    lines = f"{output.stdout}\n{output.stderr}".splitlines()
    said = " ".join(line.strip() for line in lines if line.strip() and not line.startswith("Successfully"))
    return f'nvidia-smi said: "{printable(said[:400])}"'
