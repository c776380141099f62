-- Which slots of its kind a SKU sells, such as 1g.10gb. Empty means all.
ALTER TABLE skus ADD slot_profile text NOT NULL DEFAULT '';
ALTER TABLE slots ADD profile text NOT NULL DEFAULT '';

CREATE OR REPLACE VIEW slot_states AS
    SELECT s.id, s.node_id, s.kind, s.memory_mib, d.gpu_id, d.model, d.numa_node, d.pci_address, d.health_reasons,
        CASE WHEN NOT d.present THEN 'missing'
             WHEN NOT d.healthy THEN 'quarantined'
             WHEN NOT s.approved THEN 'proposed'
             ELSE coalesce((
                 SELECT (SELECT CASE WHEN o.cleanup_blocked THEN 'cleanup_blocked' ELSE 'in_use' END
                         FROM occupancies o WHERE o.id = h.occupancy_id)
                 FROM occupied_slots h WHERE h.slot_id = s.id), 'available') END AS status,
        s.profile, s.part,
        -- What a workload is granted, and finds in GPUAAS_GPU_IDS.
        d.gpu_id AS unit_id
    FROM slots s JOIN devices d ON d.id = s.device_id
    WHERE NOT s.retired;
