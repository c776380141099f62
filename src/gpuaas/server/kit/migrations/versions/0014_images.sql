-- fleet

-- Why the node cannot run images, or null if it can.
ALTER TABLE nodes ADD no_images text DEFAULT 'It has not reported yet.';
CREATE TRIGGER stamp_images BEFORE UPDATE OF no_images ON nodes FOR EACH ROW
    WHEN (OLD.no_images IS DISTINCT FROM NEW.no_images) EXECUTE FUNCTION stamp_node();

-- storage

CREATE TABLE registry_logins (
    id uuid PRIMARY KEY,
    project_id uuid NOT NULL REFERENCES projects,
    host text NOT NULL,
    username text NOT NULL,
    sealed bytea NOT NULL,
    updated_at timestamptz NOT NULL,
    UNIQUE (project_id, host)
);

-- allocations

ALTER TABLE allocations
    ADD image jsonb,
    -- Why it cannot use its GPUs, though it runs.
    ADD degraded text;
ALTER TABLE attempts
    ADD image_digest text,
    -- Null unless a pull is under way.
    ADD pulled_bytes bigint;
