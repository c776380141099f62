from gpuaas.server.kit.access import Access, Caller
from gpuaas.server.kit.db import Reader, Transaction
from gpuaas.server.kit.paging import Paging
from gpuaas.server.kit.routing import Routes
from gpuaas.server.storage import registries, secrets
from gpuaas.wire.image_requests import RegistryCredentials, RegistryHost
from gpuaas.wire.images import Registry
from gpuaas.wire.requests import Variable
from gpuaas.wire.resources import Page
from gpuaas.wire.volume_requests import SecretValue
from gpuaas.wire.volumes import Secret

api = Routes("secrets", Access.MANAGER)


@api.get("secrets", access=Access.VIEWER)
async def list_secrets(db: Reader, caller: Caller, paging: Paging) -> Page[Secret]:
    return await secrets.list_secrets(db, paging, caller.project_id)


@api.change("PUT", "secrets/{name}", "secret.set")
async def set_secret(tx: Transaction, caller: Caller, name: Variable, body: SecretValue) -> Secret:
    """Adds it, or replaces its value. No route shows the value; any member's command can be given it."""
    return await secrets.put(tx, caller.project_id, name, body.value)


@api.change("DELETE", "secrets/{name}", "secret.delete", 204)
async def delete_secret(tx: Transaction, caller: Caller, name: str) -> None:
    await secrets.delete(tx, caller.project_id, name)


@api.get("registries", access=Access.VIEWER)
async def list_registries(db: Reader, caller: Caller, paging: Paging) -> Page[Registry]:
    return await registries.list_registries(db, paging, caller.project_id)


@api.change("PUT", "registries/{host}", "registry.login")
async def log_in_to_registry(
    tx: Transaction, caller: Caller, host: RegistryHost, body: RegistryCredentials
) -> Registry:
    """The project's images from that host are pulled with it. It is first tried at the next pull."""
    return await registries.put(tx, caller.project_id, host, body.username, body.password)


@api.change("DELETE", "registries/{host}", "registry.logout", 204)
async def log_out_of_registry(tx: Transaction, caller: Caller, host: RegistryHost) -> None:
    await registries.delete(tx, caller.project_id, host)
