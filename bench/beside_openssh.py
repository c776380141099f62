"""Keystrokes and a 1 GiB copy beside a direct sshd on loopback, and memory under a stalled terminal."""

import filecmp
import os
import select
import shutil
import signal
import socket
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
from rig import GPUAAS, cloud, require, signed_in_tenant

from gpuaas.sdk import Client

MIB = 1024 * 1024
ROUNDS, KEYS_A_ROUND, COPIES, STALL_SECONDS = 10, 100, 3, 20
# Newer clients send keystrokes on a 20 ms grid, which would hide any difference.
UNPACED = ["-o", "IgnoreUnknown=ObscureKeystrokeTiming", "-o", "ObscureKeystrokeTiming=no"]


@contextmanager
def direct_sshd(folder):
    """Gives a client config for the host `direct`."""
    sshd = shutil.which("sshd", path="/usr/sbin:/usr/bin")
    require(sshd, "install openssh-server.")
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    (folder / "sshd").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
        "StrictModes no\nPasswordAuthentication no\nPidFile none\nSubsystem sftp internal-sftp\n"
    )
    (folder / "known").write_text(f"* {(folder / 'host.pub').read_text()}")
    (folder / "direct").write_text(
        f"HostName 127.0.0.1\nPort {port}\nIdentityFile {folder}/user\nUserKnownHostsFile {folder}/known\n"
    )
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    with subprocess.Popen([sshd, "-D", "-e", "-f", folder / "sshd"], stderr=subprocess.PIPE) as process:
        try:
            require(b"listening" in process.stderr.readline(), "sshd did not start.")
            yield folder / "direct"
        finally:
            process.terminate()


class Keyboard:
    def __init__(self, stack, command, env):
        self.fd, inner = os.openpty()
        self.process = subprocess.Popen(command, stdin=inner, stdout=inner, stderr=inner, env=env)
        stack.callback(self.process.wait)
        stack.callback(self.process.kill)
        os.close(inner)
        time.sleep(2)
        self.press(b"echo ready$((1+1))\r", b"ready2")

    def press(self, keys, echo):
        shown, began = b"", time.perf_counter()
        os.write(self.fd, keys)
        while echo not in shown:
            require(select.select([self.fd], [], [], 30)[0], f"no echo after {shown!r}.")
            shown += os.read(self.fd, 65536)
        return time.perf_counter() - began


def echo_ms(commands, env):
    times = {name: [] for name in commands}
    with ExitStack() as stack:
        keyboards = {name: Keyboard(stack, command, env) for name, command in commands.items()}
        for _ in range(ROUNDS):
            for name, keyboard in keyboards.items():
                keyboard.press(b"\x15echo line$((1+1))\r", b"line2")
                for number in range(KEYS_A_ROUND):
                    time.sleep(0.01)
                    key = b"XYZQ"[number % 4 :][:1]
                    times[name].append(keyboard.press(key, key) * 1000)
    return {name: statistics.median(each) for name, each in times.items()}


def copy_rates(folder, configs, env):
    """MiB a second, up and down. Every copy that comes back is compared with the original."""
    source, back, times = folder / "source", folder / "back", {}
    with source.open("wb") as file:
        file.writelines(os.urandom(MIB) for _ in range(1024))
    for _ in range(COPIES):
        for name, (config, host, path) in configs.items():
            for way, ends in (("up", (source, f"{host}:{path}")), ("down", (f"{host}:{path}", back))):
                os.sync()
                began = time.perf_counter()
                subprocess.run(["scp", "-q", "-F", config, *ends], check=True, env=env)
                times.setdefault((name, way), []).append(time.perf_counter() - began)
            require(filecmp.cmp(source, back, shallow=False), "a copy differs.")
            back.unlink()
            subprocess.run(["ssh", "-F", config, host, "rm", path], check=True, env=env)
    return {key: 1024 / statistics.median(each) for key, each in times.items()}


def stalled_memory(server, env):
    """Resident MiB of the server and of the agent: before, and as the stall goes on."""
    [agent] = [child for child in server.children() if "agent" in child.cmdline()]

    def sample():
        return [process.memory_info().rss / MIB for process in (server, agent)]

    with ExitStack() as stack:
        keyboard = Keyboard(stack, [GPUAAS, "shell", "--new", "box"], env)
        samples = [sample()]
        keyboard.press(b"yes\r", b"y\r\ny\r\n")
        keyboard.process.send_signal(signal.SIGSTOP)
        for _ in range(4):
            time.sleep(STALL_SECONDS / 4)
            samples.append(sample())
        keyboard.process.send_signal(signal.SIGCONT)
        keyboard.press(b"\x03echo alive$((1+1))\r", b"^C")
    return zip(*samples, strict=True)


def main():
    with tempfile.TemporaryDirectory() as name, cloud(Path(name, "data")) as (up, variables, _):
        folder, url = Path(name), variables["GPUAAS_URL"]
        with Client(url, variables["GPUAAS_TOKEN"]) as admin:
            token = signed_in_tenant(admin)
        env = {
            "PATH": os.environ["PATH"],
            "HOME": name,
            "TERM": "xterm",
            "GPUAAS_URL": url,
            "GPUAAS_TOKEN": token,
        }
        with Client(url, token) as client, direct_sshd(folder) as direct:
            client.allocations.wait(client.allocations.create(gpus=8, name="box").id, "active")
            try:
                ours = subprocess.check_output(
                    [GPUAAS, "ssh-config"], env=env, text=True, stderr=subprocess.DEVNULL
                )
                missed = measure(folder, direct, ours.strip(), psutil.Process(up.pid), env)
            finally:
                client.allocations.wait(client.allocations.release("box").id)
    require(not missed, f"missed: {', '.join(missed)}.")


def measure(folder, direct, ours, server, env):
    missed = []
    commands = {
        "direct": ["ssh", "-F", direct, *UNPACED, "-t", "direct", "bash --norc"],
        "gpuaas shell": [GPUAAS, "shell", "box"],
        "ssh box": ["ssh", "-F", ours, *UNPACED, "box"],
    }
    echoes = echo_ms(commands, env)
    for name, median in echoes.items():
        print(f"echo, {name}: {median:.2f} ms ({median - echoes['direct']:+.2f})")
        missed += [f"echo of {name}"] * (median - echoes["direct"] > 2)

    for name, sizes in zip(("server", "agent"), stalled_memory(server, env), strict=True):
        print(f"stalled `yes`, {name}: {', '.join(f'{size:.1f}' for size in sizes)} MiB")
        missed += [f"memory of the {name}"] * (sizes[-1] - sizes[1] > 2 or sizes[-1] - sizes[0] > 16)

    rates = copy_rates(
        folder, {"direct": (direct, "direct", folder / "copy"), "ours": (ours, "box", "copy")}, env
    )
    for way in ("up", "down"):
        ratio = rates["ours", way] / rates["direct", way]
        print(
            f"1 GiB {way}: {rates['ours', way]:.0f} MiB/s, direct {rates['direct', way]:.0f} MiB/s ({ratio:.2f})"
        )
        missed += [f"copy {way}"] * (ratio < 0.5)
    return missed


if __name__ == "__main__":
    main()
