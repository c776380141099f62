import asyncio
from concurrent.futures import ThreadPoolExecutor

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

_hasher = PasswordHasher()
# A hash takes 64 MiB, so a flood of sign-ins waits its turn.
_threads = ThreadPoolExecutor(2, thread_name_prefix="argon2")


async def hash_password(password: str) -> str:
    return await asyncio.get_running_loop().run_in_executor(_threads, _hasher.hash, password)


async def matches(password_hash: str | None, password: str) -> bool:
    if password_hash is None:
        # As slow as a real check, so that timing does not tell which users exist.
        await hash_password(password)
        return False
    try:
        return await asyncio.get_running_loop().run_in_executor(
            _threads, _hasher.verify, password_hash, password
        )
    except VerificationError:
        return False
