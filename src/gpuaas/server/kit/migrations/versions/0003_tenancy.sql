-- kit

ALTER TABLE audit_log ADD outcome text NOT NULL DEFAULT 'done', ADD address text, ADD org_id uuid;
CREATE INDEX ON audit_log (project_id, id);
CREATE INDEX ON audit_log (org_id, id) WHERE project_id IS NULL;
CREATE INDEX ON audit_log (target_id);

-- identity

ALTER TABLE principals ADD disabled_at timestamptz;
ALTER TABLE users ADD email text;

CREATE TABLE external_accounts (
    issuer text NOT NULL,
    subject text NOT NULL,
    user_id uuid NOT NULL REFERENCES users,
    -- As the provider last gave them.
    groups text[] NOT NULL DEFAULT '{}',
    vouched_at timestamptz NOT NULL,
    PRIMARY KEY (issuer, subject)
);

-- Without a project, the role holds in the org and in all its projects.
ALTER TABLE org_members RENAME TO memberships;
ALTER TABLE memberships
    DROP CONSTRAINT org_members_pkey,
    ADD project_id uuid,
    ADD from_groups boolean NOT NULL DEFAULT false,
    ADD FOREIGN KEY (project_id, org_id) REFERENCES projects (id, org_id),
    ADD CONSTRAINT one_role UNIQUE NULLS NOT DISTINCT (principal_id, org_id, project_id);
CREATE INDEX ON memberships (org_id);

CREATE TABLE group_mappings (
    id uuid PRIMARY KEY,
    group_name text NOT NULL,
    org_id uuid NOT NULL REFERENCES orgs,
    project_id uuid,
    role text NOT NULL,
    FOREIGN KEY (project_id, org_id) REFERENCES projects (id, org_id),
    UNIQUE NULLS NOT DISTINCT (group_name, org_id, project_id)
);

CREATE TABLE invitations (
    id uuid PRIMARY KEY,
    org_id uuid NOT NULL REFERENCES orgs,
    project_id uuid,
    role text NOT NULL,
    note text NOT NULL,
    sha256 bytea NOT NULL UNIQUE,
    invited_by uuid NOT NULL REFERENCES principals,
    created_at timestamptz NOT NULL,
    expires_at timestamptz NOT NULL,
    FOREIGN KEY (project_id, org_id) REFERENCES projects (id, org_id)
);
CREATE INDEX ON invitations (org_id, id);

-- A deleted one stays, for the allocations and audit entries that name it.
CREATE TABLE service_accounts (
    id uuid PRIMARY KEY REFERENCES principals,
    project_id uuid NOT NULL REFERENCES projects,
    name text NOT NULL,
    deleted boolean NOT NULL DEFAULT false,
    created_at timestamptz NOT NULL
);
CREATE UNIQUE INDEX ON service_accounts (project_id, lower(name)) WHERE NOT deleted;

CREATE VIEW principal_names AS
    SELECT id, username AS name FROM users UNION ALL SELECT id, name FROM service_accounts;

-- A sign-in is one row, whose access and refresh tokens are both replaced at each refresh.
ALTER TABLE tokens
    ADD scopes text[],
    ADD refresh_sha256 bytea UNIQUE,
    ADD refresh_expires_at timestamptz,
    ADD sealed_provider_token bytea;

-- policy

ALTER TABLE policies
    ADD by_tenant boolean NOT NULL DEFAULT false,
    DROP CONSTRAINT policies_key_org_id_project_id_key,
    ADD UNIQUE NULLS NOT DISTINCT (key, org_id, project_id, by_tenant);

-- fleet: an empty list means every org.

ALTER TABLE skus ADD org_ids uuid[] NOT NULL DEFAULT '{}';
ALTER TABLE nodes ADD org_ids uuid[] NOT NULL DEFAULT '{}';
CREATE INDEX ON nodes (id) WHERE org_ids <> '{}';
