import pytest
from aiosmtpd.smtp import AuthResult

from gpuaas.server.notifications import inbox
from tests.rigs.certificates import trusted_server
from tests.rigs.cloud import until
from tests.rigs.receivers import Relay, configure, failed, later, outbox_read, queued


@pytest.fixture
async def relay():
    relay = Relay()
    await relay.start()
    yield relay
    relay.stop()


@pytest.fixture(autouse=True)
async def mailing(relay, cloud, alice):
    await configure(cloud, smtp_url=relay.url, mail_from="GPU cloud <cloud@site.test>")
    await alice.ok("PATCH", "users/me", {"email": "alice@site.test"})


async def all_sent(cloud):
    await outbox_read(cloud)
    await until(lambda: queued(cloud), 0)


async def test_someone_who_is_signed_out_still_hears(cloud, relay, alice):
    await alice.post("auth/logout")
    await cloud.credit(alice, "5.00")
    [mail] = await until(lambda: relay.mail)
    assert (mail.recipients, mail["From"]) == (["alice@site.test"], "GPU cloud <cloud@site.test>")
    assert mail["Subject"].endswith("was credited 5.00 USD")
    assert "gpuaas notifications set balance.credited --no-email" in mail.get_content()


async def test_mail_follows_the_preference_and_needs_an_address(cloud, relay, alice):
    await cloud.new_user("without-an-address")
    for amount, in_app, by_mail in (("1.00", True, False), ("2.00", False, True)):
        await alice.ok(
            "PATCH", "notifications/preferences/balance.credited", {"in_app": in_app, "email": by_mail}
        )
        await cloud.credit(alice, amount)
        await all_sent(cloud)
    assert [mail["Subject"][-8:] for mail in relay.mail] == ["2.00 USD"]
    assert (await alice.items("notifications"))[0]["title"].endswith("1.00 USD")


async def test_a_name_stays_text_in_the_headers(cloud, relay, admin, alice):
    org = await alice.post("orgs", {"name": "Lab"})
    names = [
        "Lab\r\nBcc: eve@site.test\r\n\r\n.\r\nx",
        "=?utf-8?q?a=0D=0ABcc:_eve@site.test?=",
        "Süd\u2028Bcc: eve",
    ]
    for number, name in enumerate(names):
        await cloud.db.pool.execute("UPDATE orgs SET name = $2 WHERE id = $1", org["id"], name)
        await admin.post(
            f"admin/orgs/{org['id']}/balance", {"amount": "1.00", "reason": "test"}, key=f"k{number}"
        )
        await all_sent(cloud)
        mail, subject = relay.mail[number], relay.mail[number]["Subject"]
        assert (mail.recipients, mail["Bcc"]) == (["alice@site.test"], None)
        assert "eve" in subject and subject.isprintable() and subject.endswith("1.00 USD")


async def test_a_burst_is_stored_whole_but_not_all_mailed(cloud, relay, alice):
    for _ in range(inbox.MAILS_PER_HOUR + 2):
        await cloud.credit(alice, "1.00")
    await all_sent(cloud)
    assert (len(relay.mail), len(await alice.items("notifications"))) == (10, 13)
    later(cloud, hours=1)
    await cloud.credit(alice, "1.00")
    await until(lambda: len(relay.mail), 11)


async def test_mail_waits_for_a_relay_that_is_down(cloud, relay, alice):
    relay.stop()
    await cloud.credit(alice, "1.00")
    await failed(cloud, "mail", 1)
    await relay.start()
    later(cloud, seconds=1)
    await all_sent(cloud)
    assert len(relay.mail) == 1


async def test_an_unknown_mailbox_is_a_dead_letter_at_once_and_holds_up_nobody(cloud, relay, admin, alice):
    bob = await cloud.new_user("bob", credit=None)
    await bob.ok("PATCH", "users/me", {"email": "bob@site.test"})
    relay.refusals["bob@site.test"] = "550 No such user"
    for user in (bob, alice):
        await cloud.credit(user, "1.00")
    assert [mail.recipients for mail in await until(lambda: relay.mail)] == [["alice@site.test"]]
    [letter] = await until(lambda: admin.items("admin/dead-letters"))
    assert (letter["last_error"], letter["retried_by_itself"]) == ("550 No such user", False)

    relay.refusals.clear()
    await admin.post("admin/dead-letters/replay")
    await until(lambda: len(relay.mail), 2)


async def test_a_password_is_sent_only_over_tls(cloud, relay, alice, tmp_path, monkeypatch):
    logins = []

    def authenticator(_server, _session, _envelope, _mechanism, data):
        logins.append((data.login, data.password))
        return AuthResult(success=True)

    relay.stop()
    await relay.start(authenticator=authenticator, auth_require_tls=False)
    await configure(cloud, smtp_url=f"smtp://cloud:p%40ss@localhost:{relay.port}")
    await cloud.credit(alice, "1.00")
    await failed(cloud, "mail", 1)
    assert logins == []

    relay.stop()
    await relay.start(
        authenticator=authenticator, tls_context=trusted_server(tmp_path, monkeypatch, "localhost")
    )
    later(cloud, seconds=1)
    await until(lambda: relay.mail)
    assert logins == [(b"cloud", b"p@ss")]
