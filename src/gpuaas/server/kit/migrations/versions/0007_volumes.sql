-- storage

-- An empty list of orgs means every org.
CREATE TABLE file_systems (
    id uuid PRIMARY KEY,
    name text NOT NULL,
    path text NOT NULL,
    node_labels jsonb NOT NULL,
    org_ids uuid[] NOT NULL,
    created_at timestamptz NOT NULL
);
CREATE UNIQUE INDEX ON file_systems (lower(name));

-- A volume's id is also that of its meter. A deleted one stays until a node has erased its files.
CREATE TABLE volumes (
    id uuid PRIMARY KEY,
    org_id uuid NOT NULL,
    project_id uuid NOT NULL,
    name text NOT NULL,
    status text NOT NULL,
    size_gib integer NOT NULL CHECK (size_gib > 0),
    used_bytes bigint NOT NULL DEFAULT 0,
    hourly_rate_micros bigint NOT NULL,
    file_system_id uuid REFERENCES file_systems,
    node_id uuid REFERENCES nodes,
    -- A workload has started with it, so its folder exists.
    made boolean NOT NULL DEFAULT false,
    -- When a node is next asked to measure it, or to erase it.
    due_at timestamptz,
    measured_at timestamptz,
    created_at timestamptz NOT NULL,
    FOREIGN KEY (project_id, org_id) REFERENCES projects (id, org_id),
    CHECK (file_system_id IS NULL OR node_id IS NULL)
);
CREATE UNIQUE INDEX ON volumes (project_id, lower(name)) WHERE status <> 'deleted';
CREATE INDEX ON volumes (due_at) WHERE due_at IS NOT NULL;

CREATE TABLE host_mounts (
    id uuid PRIMARY KEY,
    name text NOT NULL,
    source text NOT NULL,
    path text NOT NULL,
    project_ids uuid[] NOT NULL,
    node_labels jsonb NOT NULL,
    created_at timestamptz NOT NULL
);
CREATE UNIQUE INDEX ON host_mounts (lower(name));

CREATE TABLE site_users (
    user_id uuid PRIMARY KEY REFERENCES users,
    login text NOT NULL,
    uid bigint NOT NULL CHECK (uid > 0),
    gid bigint NOT NULL CHECK (gid > 0),
    groups jsonb NOT NULL,
    home text
);

CREATE TABLE project_secrets (
    id uuid PRIMARY KEY,
    project_id uuid NOT NULL REFERENCES projects,
    name text NOT NULL,
    sealed bytea NOT NULL,
    updated_at timestamptz NOT NULL,
    UNIQUE (project_id, name)
);

-- Its archive is in the object store. It goes once it has expired and no allocation waits to start with it.
CREATE TABLE sent_folders (
    id uuid PRIMARY KEY,
    project_id uuid NOT NULL REFERENCES projects,
    principal_id uuid NOT NULL REFERENCES principals,
    status text NOT NULL,
    size_bytes bigint NOT NULL,
    expires_at timestamptz NOT NULL
);

-- allocations: each of these is null for a plain job.

ALTER TABLE allocations
    ADD volumes jsonb,
    ADD has_host_mounts boolean,
    ADD site_user text,
    ADD secret_names text[],
    ADD sent_folder_id uuid;
CREATE INDEX ON allocations (sent_folder_id)
    WHERE sent_folder_id IS NOT NULL AND status NOT IN ('released', 'failed');
CREATE INDEX ON allocations (project_id) WHERE volumes IS NOT NULL AND status NOT IN ('released', 'failed');

-- Set for as long as the node has the home. Past that time, it is only waiting to be erased.
ALTER TABLE attempts ADD home_kept_until timestamptz;
CREATE INDEX ON attempts (home_kept_until) WHERE home_kept_until IS NOT NULL;
