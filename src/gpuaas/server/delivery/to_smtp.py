"""Hands mail to the operator's relay."""

import re
from collections.abc import Sequence
from contextlib import suppress
from email.headerregistry import Address
from email.message import EmailMessage
from email.utils import parseaddr
from urllib.parse import unquote, urlsplit

import aiosmtplib
import msgspec

from gpuaas.server.delivery.mail import Mail
from gpuaas.server.delivery.queue import Delivery, Failure, Fault, Outcomes
from gpuaas.server.kit.settings import Settings

_TIMEOUT_SECONDS = 30
_ONE_ADDRESS = re.compile(r"[\w!#$%&'*+/=?^`{|}~-]+(\.[\w!#$%&'*+/=?^`{|}~-]+)*@[\w-]+(\.[\w-]+)*", re.ASCII)


async def send(settings: Settings, batch: Sequence[Delivery]) -> Outcomes:
    url = urlsplit(settings.smtp_url)
    implicit_tls = url.scheme == "smtps"
    relay = aiosmtplib.SMTP(
        hostname=url.hostname,
        port=url.port or (465 if implicit_tls else 587 if url.username else 25),
        username=url.username and unquote(url.username),
        password=url.password and unquote(url.password),
        use_tls=implicit_tls,
        # A password never travels in the clear. Without one, STARTTLS is used if it is offered.
        start_tls=True if url.username and not implicit_tls else None,
        timeout=_TIMEOUT_SECONDS,
    )
    outcomes: list[Failure | None] = []
    try:
        await relay.connect()
        for delivery in batch:
            outcomes.append(await _hand_over(relay, settings.mail_from, delivery))
        with suppress(aiosmtplib.SMTPException):
            await relay.quit()
    except (aiosmtplib.SMTPException, OSError) as error:
        outcomes.append(Failure(Fault.DOWN, _one_line(str(error))[:300]))
    finally:
        relay.close()
    return outcomes


async def _hand_over(relay: aiosmtplib.SMTP, sender: str, delivery: Delivery) -> Failure | None:
    mail = msgspec.json.decode(delivery.body, type=Mail)
    if not _ONE_ADDRESS.fullmatch(mail.to) or "=?" in mail.to:
        return Failure(Fault.REJECTED, "The user's e-mail address is not one plain ASCII address.")
    try:
        await relay.send_message(compose(sender, delivery.message_id, mail), recipients=[mail.to])
    except aiosmtplib.SMTPRecipientsRefused as error:
        return _refusal(error.recipients[0])
    except aiosmtplib.SMTPDataError as error:
        return _refusal(error)
    return None


def _refusal(reply: aiosmtplib.SMTPResponseException) -> Failure:
    fault = Fault.REJECTED if reply.code >= 500 else Fault.REFUSED
    return Failure(fault, _one_line(f"{reply.code} {reply.message}")[:300])


def compose(sender: str, message_id: str, mail: Mail) -> EmailMessage:
    message = EmailMessage()
    message["From"] = sender
    message["To"] = Address(addr_spec=mail.to)
    # The header's parser would decode `=?...?=`, and with it any line break encoded there.
    message["Subject"] = _one_line(mail.subject).replace("=?", "= ?")
    message["Date"] = mail.written_at
    message["Message-ID"] = f"<{message_id}@{parseaddr(sender)[1].rpartition('@')[2]}>"
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(mail.text, cte="quoted-printable")
    return message


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
