from gpuaas.server.identity import ssh_keys
from gpuaas.server.kit.access import Access, Caller
from gpuaas.server.kit.db import Reader, Transaction
from gpuaas.server.kit.paging import Paging
from gpuaas.server.kit.routing import Routes
from gpuaas.wire.resources import Page
from gpuaas.wire.ssh_key_requests import NewSshKey
from gpuaas.wire.ssh_keys import SshKey

# No token can be given this area's scope, so a limited one cannot add a key and outgrow its limits.
api = Routes("identity", Access.SELF)


@api.get("ssh-keys")
async def list_ssh_keys(db: Reader, caller: Caller, paging: Paging) -> Page[SshKey]:
    return await ssh_keys.list_own(db, paging, caller.principal_id)


@api.change("POST", "ssh-keys", "ssh_key.create", 201)
async def add_ssh_key(tx: Transaction, caller: Caller, body: NewSshKey) -> SshKey:
    """`public_key` is an OpenSSH line or an RFC 4716 block. Without a `name`, its comment is taken."""
    return await ssh_keys.add(tx, caller.principal_id, body.public_key, body.name)


@api.change("DELETE", "ssh-keys/{id}", "ssh_key.delete", 204)
async def delete_ssh_key(tx: Transaction, caller: Caller, id: str) -> None:
    await ssh_keys.remove(tx, caller.principal_id, id)
