-- fleet

ALTER TABLE nodes
    -- Why it cannot run each shape, or null if it can.
    ADD shapes jsonb NOT NULL DEFAULT '{"container": null}',
    ADD passthrough jsonb NOT NULL DEFAULT '{}',
    ADD discovery_warnings text[] NOT NULL DEFAULT '{}',
    ADD boot_id text NOT NULL DEFAULT '',
    ADD burn_in boolean NOT NULL DEFAULT false;
CREATE TRIGGER stamp_shapes BEFORE UPDATE OF shapes ON nodes FOR EACH ROW
    WHEN (OLD.shapes IS DISTINCT FROM NEW.shapes) EXECUTE FUNCTION stamp_node();

ALTER TABLE devices
    ADD vfio_only boolean NOT NULL DEFAULT false,
    -- What an operator approved, and whether the node still has just that.
    ADD slice_slot jsonb,
    ADD for_slices boolean NOT NULL DEFAULT false,
    -- `healthy` is what the node says now. This is what we hold against it until it passes a check.
    ADD standing text NOT NULL DEFAULT 'in_service' CHECK (standing IN ('in_service', 'burning_in', 'quarantined')),
    ADD faults text[] NOT NULL DEFAULT '{}',
    ADD next_step text,
    ADD quarantined_at timestamptz,
    ADD returned_at timestamptz,
    ADD check_id uuid,
    ADD check_deadline timestamptz,
    ADD check_error text,
    -- How far the kernel's log of this boot has been acted on.
    ADD xid_sequence bigint NOT NULL DEFAULT -1;
CREATE INDEX ON devices (node_id) WHERE standing <> 'in_service';
CREATE UNIQUE INDEX ON devices (node_id, (slice_slot ->> 'disk'));
CREATE UNIQUE INDEX ON devices (node_id, (slice_slot ->> 'fabric_function'));
UPDATE devices SET standing = 'quarantined', faults = health_reasons, next_step = 'reset', quarantined_at = now()
WHERE NOT healthy;

CREATE OR REPLACE VIEW slot_states AS
    SELECT s.id, s.node_id, s.kind, s.memory_mib, d.gpu_id, d.model, d.numa_node, d.pci_address,
        d.faults AS health_reasons,
        CASE WHEN NOT d.present THEN 'missing'
             WHEN d.standing <> 'in_service' THEN d.standing
             WHEN d.cut_status IN ('recutting', 'recut_failed') THEN d.cut_status
             WHEN NOT s.present THEN 'missing'
             WHEN NOT s.approved OR (d.vfio_only AND NOT d.for_slices) THEN 'proposed'
             ELSE coalesce((
                 SELECT (SELECT CASE WHEN o.cleanup_blocked THEN 'cleanup_blocked' ELSE 'in_use' END
                         FROM occupancies o WHERE o.id = h.occupancy_id)
                 FROM occupied_slots h WHERE h.slot_id = s.id), 'available') END AS status,
        s.profile, s.part,
        -- What a workload is granted, and finds in GPUAAS_GPU_IDS.
        CASE s.unit WHEN '' THEN d.gpu_id ELSE d.gpu_id || '/' || s.unit END AS unit_id,
        s.mig_uuid, d.for_slices, d.vfio_only
    FROM slots s JOIN devices d ON d.id = s.device_id
    WHERE NOT s.retired;

CREATE OR REPLACE VIEW sku_nodes AS
    SELECT k.name AS sku, n.id AS node_id
    FROM skus k JOIN nodes n ON n.labels @> k.node_labels AND n.simulated = k.simulated
    WHERE n.phase NOT IN ('enrolling', 'retired') AND n.shapes -> k.shape = 'null';

-- A row stands for a minute, and after a day for an hour.
CREATE TABLE gpu_readings (
    node_id uuid NOT NULL REFERENCES nodes,
    at timestamptz NOT NULL,
    merged boolean NOT NULL DEFAULT false,
    readings bytea NOT NULL,
    PRIMARY KEY (node_id, at)
);
CREATE INDEX ON gpu_readings (merged, at);

CREATE TABLE rollouts (
    id uuid PRIMARY KEY,
    version text NOT NULL,
    wheel bytea NOT NULL,
    status text NOT NULL,
    wave_size integer NOT NULL,
    soak_seconds integer NOT NULL,
    soak_ends_at timestamptz,
    reason text,
    created_at timestamptz NOT NULL
);
CREATE UNIQUE INDEX ON rollouts (status) WHERE status = 'running';

CREATE TABLE rollout_nodes (
    rollout_id uuid NOT NULL REFERENCES rollouts,
    node_id uuid NOT NULL REFERENCES nodes,
    status text NOT NULL DEFAULT 'pending',
    wave integer,
    from_version text,
    deadline timestamptz,
    error text,
    PRIMARY KEY (rollout_id, node_id)
);

-- storage

CREATE TABLE vm_images (
    name text PRIMARY KEY,
    description text NOT NULL,
    url text NOT NULL,
    sha256 text NOT NULL,
    uefi boolean NOT NULL,
    is_default boolean NOT NULL,
    updated_at timestamptz NOT NULL
);
CREATE UNIQUE INDEX ON vm_images (is_default) WHERE is_default;

CREATE TABLE snapshots (
    id uuid PRIMARY KEY,
    project_id uuid NOT NULL REFERENCES projects,
    principal_id uuid NOT NULL REFERENCES principals,
    name text NOT NULL,
    allocation_id uuid NOT NULL,
    node_id uuid NOT NULL REFERENCES nodes,
    vm_image text NOT NULL,
    uefi boolean NOT NULL,
    status text NOT NULL,
    size_bytes bigint,
    reason text,
    created_at timestamptz NOT NULL,
    UNIQUE (project_id, name)
);

-- allocations

ALTER TABLE allocations
    ADD shape text NOT NULL DEFAULT 'container',
    -- For the other shapes.
    ADD machine jsonb;
ALTER TABLE attempts
    ADD phase text,
    ADD gpu_fault text;

-- access

ALTER TABLE terminals ADD console boolean NOT NULL DEFAULT false;
