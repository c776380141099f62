"""Mail waits in a queue like any other delivery."""

from datetime import datetime

import msgspec

from gpuaas.server.delivery import queue
from gpuaas.server.kit.db import Transaction


class Mail(msgspec.Struct, frozen=True):
    to: str
    subject: str
    text: str
    written_at: datetime


def send(tx: Transaction, message_id: str, message_type: str, mail: Mail) -> None:
    queue.add(tx, queue.MAIL, message_id, message_type, mail)
