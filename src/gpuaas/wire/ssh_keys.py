"""What the API answers with about SSH keys, and the check that keeps a private one on its owner's machine."""

import re
from dataclasses import dataclass
from datetime import datetime

MAX_TEXT_LENGTH = 65536
PRIVATE_KEY_GIVEN = (
    "This is a private key, which must stay on your machine. It was not stored. "
    "Give the public key instead: the file of the same name that ends in .pub."
)
_PRIVATE = re.compile(
    r"(BEGIN|END) [A-Z0-9 ]{0,32}PRIVATE KEY|PuTTY-User-Key-File|Private-Lines:"
    # Without their first lines: OpenSSH's own, and DER that opens with a version, as RSA's, EC's and PKCS #8's do.
    r"|b3BlbnNzaC1rZXktdjE|(^|\s)(MII[\w+/]{2}[AQgw]IBA|M[\w+/]{2}CAQ[AE]|MI[\w+/]{2}AgE[AB])[\w+/]{20}"
)


@dataclass(frozen=True, kw_only=True)
class SshKey:
    id: str
    name: str
    fingerprint: str
    public_key: str
    created_at: datetime


def holds_private_key(text: str) -> bool:
    return _PRIVATE.search(text) is not None
