"""SSH keys from the real ssh-keygen."""

import subprocess

from tests.rigs.components import require_programs


def keygen(*words):
    require_programs("ssh-keygen")
    return subprocess.run(["ssh-keygen", *map(str, words)], capture_output=True, text=True, check=True).stdout


class KeyPair:
    def __init__(self, file, *options, comment="ada@laptop"):
        keygen("-q", "-N", "", "-C", comment, "-f", file, *(options or ("-t", "ed25519")))
        self.private_file, self.public_file = file, file.with_name(f"{file.name}.pub")
        self.private, self.public = file.read_text(), self.public_file.read_text()
        self.line = " ".join(self.public.split()[:2])
        self.fingerprint = keygen("-lf", self.public_file).split()[1]
