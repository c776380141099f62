-- Which slots of its kind a SKU sells, such as 1g.10gb. Empty means all.
ALTER TABLE skus ADD slot_profile text NOT NULL DEFAULT '';

ALTER TABLE slots
    ADD profile text NOT NULL DEFAULT '',
    -- What the node calls it now. A MIG instance's name may change in a reboot, and its `part` does not.
    ADD unit text NOT NULL DEFAULT '',
    ADD mig_uuid text,
    ADD present boolean NOT NULL DEFAULT true;

ALTER TABLE devices
    ADD memory_mib integer,
    -- As last reported. Null while MIG mode is off.
    ADD mig_instances jsonb,
    -- The layout that an admin ordered. Without one, the slots follow the card.
    ADD cut_kind text,
    ADD cut_profiles text[] NOT NULL DEFAULT '{}',
    ADD cut_shares integer,
    ADD cut_status text NOT NULL DEFAULT 'ready',
    ADD cut_id uuid,
    ADD cut_deadline timestamptz,
    ADD cut_error text;
CREATE INDEX ON devices (node_id) WHERE cut_status IN ('recutting', 'layout_lost');

UPDATE devices d SET memory_mib = s.memory_mib FROM slots s WHERE s.device_id = d.id AND s.kind = 'whole';
UPDATE devices SET mig_instances = '[]'
WHERE id NOT IN (SELECT device_id FROM slots WHERE kind = 'whole' AND NOT retired);

CREATE OR REPLACE VIEW slot_states AS
    SELECT s.id, s.node_id, s.kind, s.memory_mib, d.gpu_id, d.model, d.numa_node, d.pci_address, d.health_reasons,
        CASE WHEN NOT d.present THEN 'missing'
             WHEN NOT d.healthy THEN 'quarantined'
             WHEN d.cut_status IN ('recutting', 'recut_failed') THEN d.cut_status
             WHEN NOT s.present THEN 'missing'
             WHEN NOT s.approved THEN 'proposed'
             ELSE coalesce((
                 SELECT (SELECT CASE WHEN o.cleanup_blocked THEN 'cleanup_blocked' ELSE 'in_use' END
                         FROM occupancies o WHERE o.id = h.occupancy_id)
                 FROM occupied_slots h WHERE h.slot_id = s.id), 'available') END AS status,
        s.profile, s.part,
        -- What a workload is granted, and finds in GPUAAS_GPU_IDS.
        CASE s.unit WHEN '' THEN d.gpu_id ELSE d.gpu_id || '/' || s.unit END AS unit_id,
        s.mig_uuid
    FROM slots s JOIN devices d ON d.id = s.device_id
    WHERE NOT s.retired;
