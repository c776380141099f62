"""What the console does to sign in, without a real browser."""

from tests.rigs.cloud import Api


class Browser(Api):
    """It sends the cookie that it was given, and the page's half beside it."""

    async def sign_in(self, way, body, **options):
        self.reply = await super().send("POST", f"auth/browser/{way}", body, **options)
        assert self.reply.is_success, self.reply.text
        # The client's jar is shared by everyone in the test.
        self._cloud.http.cookies.clear()
        self.headers = {
            "Cookie": self.reply.headers["set-cookie"].partition(";")[0],
            "X-CSRF-Token": self.reply.json()["csrf_token"],
        }
        return self

    async def follow(self, link, **options):
        return await self.sign_in("link", secret_in(link), **options)

    async def send(self, method, path, body=None, *, headers=None, **options):
        return await super().send(method, path, body, headers=self.headers | (headers or {}), **options)


def secret_in(link):
    return {"token": link.partition("/sign-in#token=")[2].strip()}
