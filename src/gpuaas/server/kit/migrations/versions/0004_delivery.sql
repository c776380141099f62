-- kit

CREATE INDEX ON events (org_id, transaction_id, sequence);

-- How far each reader of the outbox has come. What happened before this migration is not announced.
CREATE TABLE event_readers (
    name text PRIMARY KEY,
    transaction_id xid8 NOT NULL,
    sequence bigint NOT NULL
);
INSERT INTO event_readers
    SELECT name, coalesce(transaction_id, '0'), coalesce(sequence, 0)
    FROM unnest(ARRAY['delivery', 'notifications']) name
    LEFT JOIN (SELECT * FROM events ORDER BY transaction_id DESC, sequence DESC LIMIT 1) newest ON true;

-- delivery

CREATE TABLE webhooks (
    id uuid PRIMARY KEY,
    org_id uuid NOT NULL,
    project_id uuid NOT NULL,
    description text NOT NULL,
    event_types text[] NOT NULL,
    -- Whether whoever gave the URL had a role in the org.
    with_org boolean NOT NULL,
    -- Many services put a credential in the URL.
    sealed_url bytea NOT NULL,
    sealed_secret bytea NOT NULL,
    sealed_previous_secret bytea,
    rotated_at timestamptz,
    created_at timestamptz NOT NULL,
    FOREIGN KEY (project_id, org_id) REFERENCES projects (id, org_id)
);
CREATE INDEX ON webhooks (project_id, id);
CREATE INDEX ON webhooks (org_id);

-- A webhook's receiver has the webhook's id.
CREATE TABLE receivers (
    id text PRIMARY KEY,
    kind text NOT NULL,
    enabled boolean NOT NULL DEFAULT true,
    failures integer NOT NULL DEFAULT 0,
    last_error text,
    last_success_at timestamptz,
    resume_at timestamptz NOT NULL DEFAULT '-infinity',
    probe_at timestamptz NOT NULL DEFAULT '-infinity'
);
INSERT INTO receivers (id, kind) VALUES ('nats', 'nats'), ('mail', 'mail');

-- A row goes when its receiver has taken it. With `dead_at` it is a dead letter; without `due_at` it awaits a replay.
CREATE TABLE deliveries (
    id uuid PRIMARY KEY,
    receiver_id text NOT NULL REFERENCES receivers ON DELETE CASCADE,
    message_id uuid NOT NULL,
    type text NOT NULL,
    body bytea NOT NULL,
    attempts integer NOT NULL DEFAULT 0,
    last_error text,
    queued_at timestamptz NOT NULL,
    due_at timestamptz,
    dead_at timestamptz
);
CREATE INDEX ON deliveries (receiver_id, id);
CREATE INDEX ON deliveries (receiver_id, due_at, id) WHERE dead_at IS NULL;
CREATE INDEX ON deliveries (receiver_id, due_at, id) WHERE dead_at IS NOT NULL;

-- notifications

CREATE TABLE notifications (
    id uuid PRIMARY KEY,
    sequence bigint GENERATED ALWAYS AS IDENTITY,
    user_id uuid NOT NULL REFERENCES users,
    cause text NOT NULL,
    type text NOT NULL,
    title text NOT NULL,
    text text NOT NULL,
    resource_id text NOT NULL,
    project_id uuid,
    in_app boolean NOT NULL,
    mailed boolean NOT NULL,
    created_at timestamptz NOT NULL,
    read_at timestamptz,
    UNIQUE (cause, user_id)
);
CREATE INDEX ON notifications (user_id, id);
CREATE INDEX ON notifications (user_id, sequence);
CREATE INDEX ON notifications (user_id, created_at) WHERE mailed;

CREATE TABLE notification_preferences (
    user_id uuid NOT NULL REFERENCES users,
    type text NOT NULL,
    in_app boolean NOT NULL,
    email boolean NOT NULL,
    PRIMARY KEY (user_id, type)
);
