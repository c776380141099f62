"""A program that joins one sandbox, gives up all that the workload lacks, and then starts processes there.

It stays outside the pid namespace, so the workload can neither see nor signal it, while its children are inside.
It runs with `-I -S`, and imports nothing once it sees the sandbox's files. Stdin is a socket to the agent, with one
JSON message a packet, and descriptor 3 is a pidfd of the sandbox's init.

    {"init": PID, ...}           first: what to join and whom to become
    {"family": N}                answered with a TCP socket
    {"size": null or [C, R]}     with a file of the script and its variables; answered with descriptors and a pid

An answer may be {"error": TEXT}. Unasked, it sends {"ended": PID, "code": N}.
"""

import array  # noqa: F401 (socket imports it late)
import contextlib
import ctypes
import fcntl
import json
import os
import resource
import select
import signal
import socket
import struct
import sys
import termios
from typing import Any, NoReturn

_INIT = 3
_NAMESPACES = ("cgroup", "ipc", "uts", "net", "pid", "mnt")
_NS_GET_PARENT = 0xB702
_PR_SET_DUMPABLE, _PR_SET_SECCOMP, _PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS = 4, 22, 24, 38
_SECCOMP_MODE_FILTER = 2
_CAPABILITY_VERSION_3 = 0x20080522
_IUTF8 = 0o40000
_SOCKET_BUFFER_BYTES = 1024 * 1024
_shells = ["/bin/sh"]
_libc = ctypes.CDLL(None, use_errno=True)


def _join(init: int, cgroups: list[str]) -> None:
    for entrance in cgroups:
        _write(entrance, b"0")
    with contextlib.suppress(OSError):
        _write("/proc/self/oom_score_adj", b"500")
    users = _user_namespaces(init)
    others = [os.open(f"/proc/{init}/ns/{kind}", os.O_RDONLY) for kind in _NAMESPACES if _differs(init, kind)]
    if select.select([_INIT], [], [], 0)[0]:
        raise OSError("it has ended")
    # The outermost user namespace has power over all the others, and the innermost is the workload's.
    # Root has it already, and a container's has none over the cell's network.
    first = 0 if os.geteuid() == 0 else 1
    for namespace in (*users[:first], *others, *users[first:]):
        _call("setns", namespace, 0)
        os.close(namespace)


def _differs(init: int, kind: str) -> bool:
    return not os.path.samefile(f"/proc/{init}/ns/{kind}", f"/proc/self/ns/{kind}")  # noqa: PTH121


def _user_namespaces(init: int) -> list[int]:
    """Those between ours and the sandbox's, outermost first."""
    ours, found = os.stat("/proc/self/ns/user"), []  # noqa: PTH116
    namespace = os.open(f"/proc/{init}/ns/user", os.O_RDONLY)
    while not os.path.samestat(os.fstat(namespace), ours):
        found.append(namespace)
        namespace = fcntl.ioctl(namespace, _NS_GET_PARENT)
    os.close(namespace)
    return found[::-1]


def _raise_memlock() -> None:
    """Without CAP_SYS_RESOURCE, only as far as the hard limit."""
    for limit in (resource.getrlimit(resource.RLIMIT_MEMLOCK)[1], resource.RLIM_INFINITY):
        with contextlib.suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_MEMLOCK, (limit, limit))


def _become(identity: dict[str, Any] | None, seccomp: str, kept: int) -> None:
    """Without an `identity`, the user namespace has given us the workload's already.

    `kept` is the mask of capabilities that a container's root gets back at each exec.
    """
    for capability in range(64):
        if not kept >> capability & 1:
            _prctl(_PR_CAPBSET_DROP, capability)
    failed = not kept and _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    if seccomp and not failed:
        steps = ctypes.create_string_buffer(bytes.fromhex(seccomp))
        program = ctypes.create_string_buffer(struct.pack("HP", len(seccomp) // 16, ctypes.addressof(steps)))
        failed = _prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, ctypes.addressof(program))
    if failed:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), "prctl")
    if identity:
        os.setgroups(identity["groups"])
        os.setresgid(*[identity["gid"]] * 3)
        os.setresuid(*[identity["uid"]] * 3)
    _call("capset", struct.pack("Ii", _CAPABILITY_VERSION_3, 0), bytes(24))
    # Until its exec, a child is inside and holds our descriptors. This keeps the workload from tracing it.
    if _prctl(_PR_SET_DUMPABLE, 0):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), "prctl")


def _serve(agent: socket.socket) -> None:
    """Until the sandbox ends, or the agent and the last child have gone. Init cannot end before we reap them."""
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    watched, children = [_INIT, woken, agent.fileno()], set[int]()
    while children or agent.fileno() in watched:
        ready = select.select(watched, [], [])[0]
        if woken in ready:
            os.read(woken, 4096)
        while children and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            children.discard(ended[0])
            code = os.waitstatus_to_exitcode(ended[1])
            _tell(agent, {"ended": ended[0], "code": code if code >= 0 else 128 - code})
        if _INIT in ready:
            return
        if agent.fileno() in ready and not _answer(agent, children):
            watched.remove(agent.fileno())


def _answer(agent: socket.socket, children: set[int]) -> bool:
    try:
        text, files, _, _ = socket.recv_fds(agent, 4096, 1)
    except ConnectionError:
        return False
    if not text:
        return False
    request = json.loads(text)
    try:
        if "family" in request:
            with socket.socket(request["family"]) as made:
                _tell(agent, {}, made.fileno())
            return True
        with os.fdopen(files[0], "rb") as file:
            order = json.loads(file.read())
        with contextlib.ExitStack() as opened:
            outer, inner = list[int](), list[int]()
            for _ in range(1 if request["size"] else 2):
                pair = _terminal(*request["size"]) if request["size"] else _socket_pair()
                for ends, end in zip((outer, inner), pair, strict=True):
                    ends.append(end)
                    opened.callback(os.close, end)
            if (pid := os.fork()) == 0:
                _run(inner, order["script"], order["env"])
            children.add(pid)
            _tell(agent, {"pid": pid}, *outer)
    except OSError as error:
        _tell(agent, {"error": _explain(error)})
    return True


def _terminal(columns: int, rows: int) -> tuple[int, int]:
    outer, inner = os.openpty()
    termios.tcsetwinsize(inner, (rows, columns))
    modes = termios.tcgetattr(inner)
    modes[0] |= _IUTF8
    termios.tcsetattr(inner, termios.TCSANOW, modes)
    return outer, inner


def _socket_pair() -> tuple[int, int]:
    outer, inner = socket.socketpair()
    for end in (outer, inner):
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER_BYTES)
    return outer.detach(), inner.detach()


def _run(inner: list[int], script: str, env: dict[str, str]) -> NoReturn:
    try:
        if len(inner) == 1:
            os.login_tty(inner[0])
        else:
            os.setsid()
            for number, end in enumerate((inner[0], *inner)):
                os.dup2(end, number)
        os.closerange(3, 1024)
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.umask(0o022)
        for shell in _shells:
            with contextlib.suppress(OSError):
                os.execve(shell, ["sh", "-c", script], env)
    finally:
        os._exit(126)


def _tell(agent: socket.socket, message: dict[str, object], *descriptors: int) -> None:
    with contextlib.suppress(ConnectionError):
        socket.send_fds(agent, [json.dumps(message).encode()], descriptors)


def _explain(error: OSError) -> str:
    return ": ".join(filter(None, (error.filename, error.strerror))) or str(error)


def _prctl(*arguments: int) -> int:
    return int(_libc.prctl(*map(ctypes.c_ulong, (*arguments, 0, 0, 0)[:5])))


def _call(function: str, *arguments: int | bytes) -> None:
    if getattr(_libc, function)(*arguments):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), function)


def _write(path: str, data: bytes) -> None:
    with open(path, "wb", buffering=0) as file:  # noqa: PTH123
        file.write(data)


def _main() -> None:
    with socket.socket(fileno=0) as agent:
        setup = json.loads(agent.recv(256 * 1024))
        sys.meta_path.clear()
        try:
            if setup["memlock"]:
                _raise_memlock()
            _join(setup["init"], setup["cgroups"])
            _become(setup["identity"], setup["seccomp"], setup.get("capabilities", 0))
            _shells[:] = setup.get("shells", _shells)
        except OSError as error:
            _tell(agent, {"error": _explain(error)})
            return
        _tell(agent, {})
        _serve(agent)


if __name__ == "__main__":
    _main()
