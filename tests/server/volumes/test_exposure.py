async def test_a_file_system_and_what_workloads_see_cannot_overlap_in_either_order(admin, alice):
    mount = {"project_ids": [alice.user.default_project_id], "path": "/site"}
    account = {"uid": 5000, "gid": 5000}
    await admin.post("admin/file-systems", {"name": "nfs", "path": "/mnt/nfs/gpuaas"})
    await admin.ok("PUT", "admin/host-mounts/data", mount | {"source": "/mnt/nfs/data"})
    await admin.ok("PUT", "admin/site-users/alice", account | {"home": "/homes/alice"})
    for method, path, body in (
        ("PUT", "host-mounts/all", mount | {"source": "/mnt/nfs", "path": "/all"}),
        ("PUT", "site-users/alice", account | {"home": "/mnt/nfs/gpuaas/alice"}),
        *(
            ("POST", "file-systems", {"name": "x", "path": each})
            for each in ("/opt/v", "/mnt/nfs/data/v", "/homes")
        ),
    ):
        assert (
            "overlaps"
            in (await admin.refused(400, "validation_error", method, f"admin/{path}", body))["message"]
        )
