"""Network namespaces for tests, so that none touches the host's addresses, routes or firewall.

They apply to the calling thread, and to the processes that it starts.
"""

import contextlib
import ctypes
import os
import socket
import subprocess
import threading
from dataclasses import dataclass

from tests.rigs.components import require_programs, require_root

CLONE_NEWNET = 0x4000_0000

NODE, PEER = "192.0.2.10", "192.0.2.20"
NODE_V6, PEER_V6 = "2001:db8::10", "2001:db8::20"


def libc(function, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), function)


def ip(*commands):
    path = f"{os.environ['PATH']}:/usr/sbin:/sbin"
    subprocess.run(
        ["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True, env={"PATH": path}
    )


@contextlib.contextmanager
def inside(namespace=None):
    """Enter a network namespace, by default a new one, and give its descriptor."""
    with contextlib.ExitStack() as stack:
        outside = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        stack.callback(os.close, outside)
        if namespace is None:
            libc("unshare", CLONE_NEWNET)
            namespace = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
            stack.callback(os.close, namespace)
        else:
            libc("setns", namespace, CLONE_NEWNET)
        stack.callback(libc, "setns", outside, CLONE_NEWNET)
        yield namespace


@dataclass(frozen=True)
class Lan:
    """The test runs on the node. The peer is the only other host, and the node's default gateway."""

    peer: int

    def on_peer(self):
        return inside(self.peer)


@contextlib.contextmanager
def private_lan():
    require_root()
    require_programs("ip")
    with inside() as peer, inside():
        ip(
            "link set lo up",
            f"link add lan type veth peer name lan netns /proc/{os.getpid()}/fd/{peer}",
            f"address add {NODE}/24 dev lan",
            f"address add {NODE_V6}/64 dev lan nodad",
            "link set lan up",
            f"route add default via {PEER}",
        )
        with inside(peer):
            ip(
                "link set lo up",
                f"address add {PEER}/24 dev lan",
                f"address add {PEER_V6}/64 dev lan nodad",
                "link set lan up",
            )
        yield Lan(peer)


@contextlib.contextmanager
def tcp_listener():
    """Listens on every address of the current namespace, and gives the port. The kernel does the accepting."""
    with socket.create_server(("::", 0), family=socket.AF_INET6, dualstack_ipv6=True) as listener:
        yield listener.getsockname()[1]


@contextlib.contextmanager
def udp_server(address="0.0.0.0", port=0, answer=lambda datagram: datagram):
    def serve():
        while (received := server.recvfrom(4096))[0]:
            server.sendto(answer(received[0]), received[1])

    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind((address, port))
        thread = threading.Thread(target=serve)
        thread.start()
        try:
            yield server.getsockname()[1]
        finally:
            # It reports "not connected", and still wakes the reader.
            with contextlib.suppress(OSError):
                server.shutdown(socket.SHUT_RDWR)
            thread.join()


def dns_server(address, resolves_to):
    """Answers every question with one IPv4 address."""

    def answer(query):
        question = query[12 : query.index(b"\0", 12) + 5]
        header = query[:2] + bytes.fromhex("8180 0001 0001 0000 0000")
        return (
            header + question + bytes.fromhex("c00c 0001 0001 0000003c 0004") + socket.inet_aton(resolves_to)
        )

    return udp_server(address, 53, answer)
