"""A program that makes network namespaces, and hands them to the agent over the socket on its stdin.

It is a process of its own because one with threads cannot enter a user namespace. It runs with `-I -S`, so it
imports only the standard library. Each answer is "+" with descriptors, or the text of an error.

    make [HELPER_ID]   for each byte received: the user namespace, a new network namespace, a netfilter socket
    adopt              for each network namespace received: a netfilter socket inside it
"""

import ctypes
import fcntl
import os
import socket
import struct
import sys

_TAP = "eth0"

_CLONE_NEWUSER = 0x1000_0000
_CLONE_NEWNET = 0x4000_0000
_NETLINK_NETFILTER = 12
_NS_GET_USERNS = 0xB701
_TUNSETIFF = 0x400454CA
_TUNSETPERSIST = 0x400454CB
_IFF_TAP_NO_PI = 0x1002


def _make(agent: socket.socket, helper_id: int | None) -> None:
    _enter_new_user_namespace(helper_id)
    user = os.open("/proc/self/ns/user", os.O_RDONLY)
    while True:
        _call("unshare", _CLONE_NEWNET)
        _add_tap()
        network = os.open("/proc/self/ns/net", os.O_RDONLY)
        with _netfilter() as netfilter:
            if not agent.recv(1):
                return
            socket.send_fds(agent, [b"+"], [user, network, netfilter.fileno()])
        os.close(network)


def _adopt(agent: socket.socket) -> None:
    while networks := socket.recv_fds(agent, 1, 1)[1]:
        # Each may belong to another user namespace, and there is no way back out of one.
        if os.fork() == 0:
            _call("setns", fcntl.ioctl(networks[0], _NS_GET_USERNS), _CLONE_NEWUSER)
            _call("setns", networks[0], _CLONE_NEWNET)
            with _netfilter() as netfilter:
                socket.send_fds(agent, [b"+"], [netfilter.fileno()])
            os._exit(0)
        os.wait()
        os.close(networks[0])


def _enter_new_user_namespace(helper_id: int | None) -> None:
    """Its root is what the network helpers run as: `helper_id` under a root agent, else the agent's user."""
    uid, gid, pid = os.geteuid(), os.getegid(), os.getpid()
    if helper_id is None:
        _call("unshare", _CLONE_NEWUSER)
        _write("/proc/self/setgroups", "deny")
        _write("/proc/self/uid_map", f"0 {uid} 1")
        _write("/proc/self/gid_map", f"0 {gid} 1")
        return
    entered, announce = os.pipe()
    if os.fork() == 0:
        # Only a process outside may map other ids. With the real root mapped too, a helper can open a
        # root-only /dev/net/tun until it drops its capabilities, which it does before it reads a packet.
        os.close(announce)
        if os.read(entered, 1):
            for file in ("uid_map", "gid_map"):
                _write(f"/proc/{pid}/{file}", f"0 {helper_id} 1\n1 0 1")
        os._exit(0)
    _call("unshare", _CLONE_NEWUSER)
    os.write(announce, b".")
    os.wait()


def _add_tap() -> None:
    """A persistent tap goes with its namespace. Otherwise the helper would take 30 ms to exit."""
    no_ipv6 = "/proc/sys/net/ipv6/conf/default/disable_ipv6"
    if os.access(no_ipv6, os.W_OK):
        _write(no_ipv6, "1")
    tap = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tap, _TUNSETIFF, struct.pack("16sH22x", _TAP.encode(), _IFF_TAP_NO_PI))
    fcntl.ioctl(tap, _TUNSETPERSIST, 1)
    os.close(tap)


def _netfilter() -> socket.socket:
    return socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_NETFILTER)


def _call(function: str, *arguments: int) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), function)


def _write(path: str, text: str) -> None:
    fd = os.open(path, os.O_WRONLY)
    os.write(fd, text.encode())
    os.close(fd)


def _main() -> None:
    with socket.socket(fileno=0) as agent:
        try:
            if sys.argv[1] == "adopt":
                _adopt(agent)
            else:
                _make(agent, int(sys.argv[2]) if sys.argv[2:] else None)
        except OSError as error:
            agent.send(f"{error.filename or 'making a namespace'}: {error.strerror}".encode())


if __name__ == "__main__":
    _main()
