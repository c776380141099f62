-- The address of the gateway that holds a stream which another replica asked for.
ALTER TABLE node_tasks ADD parked_at text;

-- Terminal tokens, and links to apps. Each works once.
CREATE TABLE entry_tickets (
    sha256 bytea PRIMARY KEY,
    purpose text NOT NULL,
    allocation_id uuid NOT NULL REFERENCES allocations,
    principal_id uuid NOT NULL REFERENCES principals,
    token_id uuid NOT NULL,
    details jsonb NOT NULL,
    expires_at timestamptz NOT NULL
);

CREATE TABLE terminals (
    id uuid PRIMARY KEY,
    allocation_id uuid NOT NULL REFERENCES allocations,
    project_id uuid NOT NULL REFERENCES projects,
    node_id uuid NOT NULL REFERENCES nodes,
    principal_id uuid NOT NULL REFERENCES principals,
    -- The sign-in or API token that last attached to it. The terminal ends with that.
    token_id uuid NOT NULL,
    recorded boolean NOT NULL,
    started_at timestamptz NOT NULL,
    expires_at timestamptz NOT NULL,
    ended_at timestamptz,
    reason_code text,
    -- Of the recording: growing and whole are in recording_chunks, and stored is in the object store.
    stage text NOT NULL DEFAULT 'growing' CHECK (stage IN ('growing', 'whole', 'stored')),
    size_bytes bigint NOT NULL DEFAULT 0,
    truncated boolean NOT NULL DEFAULT false
);
CREATE INDEX ON terminals (allocation_id, id);
CREATE INDEX ON terminals (principal_id, id);
CREATE INDEX ON terminals (stage) WHERE stage <> 'stored';
CREATE INDEX ON terminals (ended_at);

CREATE TABLE recording_chunks (
    terminal_id uuid NOT NULL REFERENCES terminals ON DELETE CASCADE,
    end_offset bigint NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (terminal_id, end_offset)
);

CREATE TABLE public_ports (
    allocation_id uuid NOT NULL REFERENCES allocations,
    port integer NOT NULL,
    PRIMARY KEY (allocation_id, port)
);
