-- scheduling

-- Each process keeps the calendar in memory, and rereads a node when one of its two stamps has changed. They are
-- random, so that what was read in a transaction that rolled back matches nothing later.
CREATE FUNCTION new_stamp() RETURNS bigint LANGUAGE sql AS 'SELECT (random() * 2 ^ 52)::bigint';

ALTER TABLE nodes
    ADD max_duration_seconds integer,
    ADD bookings_only boolean NOT NULL DEFAULT false,
    ADD stamp bigint NOT NULL DEFAULT new_stamp();

CREATE FUNCTION stamp_node() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.stamp := new_stamp();
    RETURN NEW;
END $$;
CREATE TRIGGER stamp BEFORE UPDATE ON nodes FOR EACH ROW WHEN (
    (OLD.phase, OLD.offline_since, OLD.region, OLD.labels, OLD.org_ids, OLD.cpu_millis, OLD.memory_mib, OLD.disk_mib,
     OLD.fake_gpus, OLD.group_address, OLD.max_duration_seconds, OLD.bookings_only) IS DISTINCT FROM
    (NEW.phase, NEW.offline_since, NEW.region, NEW.labels, NEW.org_ids, NEW.cpu_millis, NEW.memory_mib, NEW.disk_mib,
     NEW.fake_gpus, NEW.group_address, NEW.max_duration_seconds, NEW.bookings_only)
) EXECUTE FUNCTION stamp_node();

CREATE FUNCTION stamp_its_node() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF OLD IS DISTINCT FROM NEW THEN
        UPDATE nodes SET stamp = new_stamp() WHERE id IN (OLD.node_id, NEW.node_id);
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER stamp AFTER INSERT OR UPDATE OR DELETE ON devices FOR EACH ROW EXECUTE FUNCTION stamp_its_node();
CREATE TRIGGER stamp AFTER INSERT OR UPDATE OR DELETE ON slots FOR EACH ROW EXECUTE FUNCTION stamp_its_node();

-- Apart from the node's row, which is locked by transactions that do not hold the calendar's lock.
CREATE TABLE calendar_stamps (
    node_id uuid PRIMARY KEY,
    stamp bigint NOT NULL
) WITH (fillfactor = 50);

CREATE FUNCTION stamp_calendar() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO calendar_stamps VALUES (coalesce(NEW.node_id, OLD.node_id), new_stamp())
    ON CONFLICT (node_id) DO UPDATE SET stamp = excluded.stamp;
    IF OLD.node_id <> NEW.node_id THEN
        UPDATE calendar_stamps SET stamp = new_stamp() WHERE node_id = OLD.node_id;
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER stamp AFTER INSERT OR UPDATE OR DELETE ON claims FOR EACH ROW EXECUTE FUNCTION stamp_calendar();
CREATE TRIGGER stamp AFTER INSERT OR UPDATE OR DELETE ON occupancies FOR EACH ROW EXECUTE FUNCTION stamp_calendar();
INSERT INTO calendar_stamps SELECT id, new_stamp() FROM nodes;

ALTER TABLE claims
    ADD purpose text NOT NULL DEFAULT 'work' CHECK (purpose IN ('work', 'booking', 'maintenance')),
    -- The occurrence or the maintenance window.
    ADD holder_id uuid,
    -- What it adds to its project's share of use. A booking adds nothing until it starts.
    ADD units integer NOT NULL DEFAULT 0;
CREATE INDEX ON claims (holder_id) WHERE live AND holder_id IS NOT NULL;
UPDATE claims c SET units = greatest(1, (SELECT count(*) FROM claim_slots WHERE claim_id = c.id)) WHERE live;

ALTER TABLE occupancies ADD leaving boolean NOT NULL DEFAULT false;

-- Of an org or a project: its decayed GPU-seconds as of `at`, and the GPUs that it has held since.
CREATE TABLE shares (
    owner_id uuid PRIMARY KEY,
    seconds double precision NOT NULL,
    running integer NOT NULL,
    at timestamptz NOT NULL
) WITH (fillfactor = 50);
INSERT INTO shares
SELECT owner_id, 0, sum(units), now() FROM claims c JOIN projects p ON p.id = c.project_id, unnest(ARRAY[p.id, p.org_id]) owner_id
WHERE live GROUP BY owner_id;

CREATE FUNCTION count_share(project uuid, units integer, moment timestamptz, half_life double precision) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    lifetime double precision := half_life / ln(2);
BEGIN
    INSERT INTO shares AS s SELECT unnest(ARRAY[id, org_id]), 0, units, moment FROM projects WHERE id = project
    ON CONFLICT (owner_id) DO UPDATE SET running = s.running + units, at = greatest(s.at, moment), seconds = (
        SELECT round((s.seconds * kept + s.running * lifetime * (1 - kept))::numeric, 6)
        FROM exp(-least(50, greatest(0, extract(epoch FROM moment - s.at)) / lifetime)) kept);
END $$;

-- reservations

CREATE TABLE reservations (
    id uuid PRIMARY KEY,
    org_id uuid NOT NULL,
    project_id uuid NOT NULL,
    principal_id uuid NOT NULL REFERENCES principals,
    name text NOT NULL,
    sku text NOT NULL REFERENCES skus,
    nodes integer NOT NULL,
    -- These four are for each node.
    gpus integer NOT NULL,
    cpu_millis integer NOT NULL,
    memory_mib bigint NOT NULL,
    disk_mib bigint NOT NULL,
    placement jsonb,
    hourly_rate_micros bigint NOT NULL,
    list_rate_micros bigint NOT NULL,
    labels jsonb,
    time_zone text,
    repeat text,
    -- The refund policy as it stood when it was booked.
    notice_seconds integer NOT NULL,
    late_refund_percent integer NOT NULL,
    created_at timestamptz NOT NULL,
    FOREIGN KEY (project_id, org_id) REFERENCES projects (id, org_id)
);
CREATE INDEX ON reservations (project_id, id);
CREATE INDEX ON reservations (project_id, name);
CREATE INDEX ON reservations (org_id);

-- An occurrence's id is also that of its meter.
CREATE TABLE occurrences (
    id uuid PRIMARY KEY,
    reservation_id uuid NOT NULL REFERENCES reservations,
    status text NOT NULL,
    version integer NOT NULL DEFAULT 1,
    starts_at timestamptz NOT NULL,
    ends_at timestamptz NOT NULL CHECK (ends_at > starts_at),
    price_micros bigint NOT NULL,
    hold_id uuid REFERENCES holds,
    -- When it is next looked at. Null once it is final.
    due_at timestamptz,
    -- Set while some of its GPUs cannot be supplied, and why it was cancelled.
    reason_code text,
    reason text
);
CREATE INDEX ON occurrences (reservation_id, starts_at);
CREATE INDEX ON occurrences (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX ON occurrences (starts_at) WHERE reason_code = 'gpus_out_of_service' AND due_at IS NOT NULL;

CREATE TABLE maintenance_windows (
    id uuid PRIMARY KEY,
    node_id uuid NOT NULL REFERENCES nodes,
    starts_at timestamptz NOT NULL,
    ends_at timestamptz NOT NULL,
    reason text NOT NULL,
    created_at timestamptz NOT NULL
);

CREATE TABLE calendar_feeds (
    id uuid PRIMARY KEY,
    org_id uuid NOT NULL,
    project_id uuid NOT NULL,
    principal_id uuid NOT NULL REFERENCES principals,
    sha256 bytea NOT NULL UNIQUE,
    created_at timestamptz NOT NULL,
    FOREIGN KEY (project_id, org_id) REFERENCES projects (id, org_id)
);
CREATE INDEX ON calendar_feeds (project_id, id);

-- When the money is to be spent, so that it counts against that month's budget.
ALTER TABLE holds ADD for_time timestamptz;

-- allocations

CREATE SEQUENCE network_ids MINVALUE 1 MAXVALUE 16777215 CYCLE;
CREATE TABLE allocation_groups (
    id uuid PRIMARY KEY,
    project_id uuid NOT NULL REFERENCES projects,
    name text NOT NULL
);
CREATE INDEX ON allocation_groups (project_id, id);

ALTER TABLE allocations
    ADD placement jsonb,
    ADD priority integer NOT NULL DEFAULT 0,
    ADD preemptible boolean NOT NULL DEFAULT false,
    ADD requeue boolean NOT NULL DEFAULT false,
    ADD occurrence_id uuid REFERENCES occurrences,
    ADD group_id uuid REFERENCES allocation_groups,
    -- A group waits as its member of rank 0.
    ADD rank integer NOT NULL DEFAULT 0,
    ADD nodes integer NOT NULL DEFAULT 1,
    ADD warning_signal text,
    ADD warn_at timestamptz,
    ADD idle_timeout_seconds integer,
    -- Since when its owner last said that it is wanted, and when it will be reclaimed if it stays idle.
    ADD kept_at timestamptz,
    ADD idle_ends_at timestamptz;
-- Its market, a slash, and all else that decides where it fits but the length of its duration.
ALTER TABLE allocations ADD size text GENERATED ALWAYS AS (
    left(md5(sku || coalesce(placement::text, '') || coalesce(volumes::text, '')), 12) || '/' || gpus::text || 'x'
    || nodes::text || ' ' || cpu_millis::text || ' ' || memory_mib::text || ' ' || disk_mib::text
    || CASE WHEN preemptible THEN 'p' WHEN duration_seconds IS NULL THEN 'o' ELSE '' END) STORED;
DROP INDEX allocations_queue_position_idx;
CREATE INDEX allocations_line ON allocations (preemptible, project_id, priority DESC, queue_position)
    WHERE status = 'requested' AND occurrence_id IS NULL AND rank = 0;
CREATE INDEX allocations_sample ON allocations (preemptible)
    WHERE status = 'requested' AND occurrence_id IS NULL AND rank = 0 AND queue_position % 8 = 0;
CREATE INDEX allocations_sizes ON allocations (size, coalesce(duration_seconds, 0))
    WHERE status = 'requested' AND occurrence_id IS NULL AND rank = 0;
CREATE INDEX ON allocations (occurrence_id) WHERE occurrence_id IS NOT NULL AND status NOT IN ('released', 'failed');
CREATE INDEX ON allocations (group_id) WHERE group_id IS NOT NULL;
CREATE INDEX ON allocations (warn_at) WHERE warn_at IS NOT NULL;

-- Where its output begins in the allocation's log, after that of earlier attempts.
ALTER TABLE attempts ADD log_base bigint NOT NULL DEFAULT 0;
