"""The catalog of disk images that slices start from."""

from gpuaas.server.kit.db import Reader, Row, Transaction
from gpuaas.server.kit.errors import Conflict, NotFound
from gpuaas.server.kit.paging import PageRequest
from gpuaas.wire.fleet_requests import VmImageSource
from gpuaas.wire.resources import Page
from gpuaas.wire.slices import VmImage


def _present(row: Row, *, with_url: bool = True) -> VmImage:
    names = ("name", "description", "sha256", "uefi", "updated_at")
    return VmImage(
        **{name: row[name] for name in names}, default=row["is_default"], url=row["url"] if with_url else None
    )


async def list_images(db: Reader, paging: PageRequest, *, with_urls: bool) -> Page[VmImage]:
    rows = await db.rows(
        "SELECT * FROM vm_images WHERE name > $1 ORDER BY name LIMIT $2", paging.after(), paging.limit
    )
    return paging.page(rows, lambda row: _present(row, with_url=with_urls), key="name")


async def find(db: Reader, name: str | None) -> VmImage:
    """Without a name, the default, or the only one."""
    if name is not None:
        if not (row := await db.row("SELECT * FROM vm_images WHERE name = lower($1)", name)):
            raise NotFound("vm_image", name, "`gpuaas slices images` shows the catalog.")
        return _present(row)
    rows = await db.rows("SELECT * FROM vm_images ORDER BY is_default DESC LIMIT 2")
    if not rows or not (rows[0]["is_default"] or len(rows) == 1):
        advice = "Name one of `gpuaas slices images`." if rows else "An admin can add one to the catalog."
        raise Conflict("vm_image_required", f"A slice needs an image. {advice}")
    return _present(rows[0])


async def put(tx: Transaction, name: str, source: VmImageSource) -> VmImage:
    """Slices that have started keep the disk that they have."""
    await tx.execute("LOCK vm_images IN SHARE ROW EXCLUSIVE MODE")
    if source.default:
        tx.write("UPDATE vm_images SET is_default = false WHERE is_default")
    row = await tx.one(
        """INSERT INTO vm_images VALUES (lower($1), $2, $3, $4, $5, $6, $7) ON CONFLICT (name) DO UPDATE SET
               description = $2, url = $3, sha256 = $4, uefi = $5, is_default = $6, updated_at = $7 RETURNING *""",
        *(name, source.description, source.url, source.sha256, source.uefi, source.default, tx.now()),
    )
    return _present(row)


async def delete(tx: Transaction, name: str) -> None:
    tx.write("DELETE FROM vm_images WHERE name = $1", (await find(tx, name)).name)
