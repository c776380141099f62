-- identity

CREATE TABLE ssh_keys (
    id uuid PRIMARY KEY,
    user_id uuid NOT NULL REFERENCES users,
    name text NOT NULL,
    fingerprint text NOT NULL,
    public_key text NOT NULL,
    created_at timestamptz NOT NULL,
    UNIQUE (user_id, fingerprint)
);

-- storage

-- A project's row is the lock for all of its files and uploads.
CREATE TABLE storage_usage (
    project_id uuid PRIMARY KEY REFERENCES projects,
    used_bytes bigint NOT NULL DEFAULT 0 CHECK (used_bytes >= 0),
    entries bigint NOT NULL DEFAULT 0 CHECK (entries >= 0)
);

-- Names live only here. The store knows a file by its object's id, and a folder has no object.
CREATE TABLE storage_entries (
    project_id uuid NOT NULL REFERENCES storage_usage,
    path text COLLATE "C" NOT NULL,
    folder text COLLATE "C" NOT NULL GENERATED ALWAYS AS (regexp_replace(path, '(^|/)[^/]*$', '')) STORED,
    object_id uuid UNIQUE,
    size_bytes bigint NOT NULL CHECK (size_bytes >= 0),
    modified_at timestamptz NOT NULL,
    PRIMARY KEY (project_id, path)
);
CREATE INDEX ON storage_entries (project_id, folder, path);

-- Objects that no file refers to: an upload's while it has a path, and otherwise one that is to be deleted.
CREATE TABLE loose_objects (
    id uuid PRIMARY KEY,
    project_id uuid NOT NULL REFERENCES storage_usage,
    path text COLLATE "C",
    reserved_bytes bigint NOT NULL DEFAULT 0,
    due_at timestamptz NOT NULL
);
CREATE INDEX ON loose_objects (project_id) WHERE path IS NOT NULL;
CREATE INDEX ON loose_objects (due_at);
