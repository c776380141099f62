INSERT INTO accounts (kind) VALUES ('card_processor'), ('grants'), ('fault_credit');

-- The row of an org's cash account is the lock on its books, and holds their state.
ALTER TABLE accounts
    -- The first month that has no statement yet.
    ADD open_from date,
    -- Whether money has come or gone since warnings were last considered.
    ADD gained boolean NOT NULL DEFAULT false,
    ADD lost boolean NOT NULL DEFAULT false;
CREATE INDEX ON accounts (org_id) WHERE gained OR lost;

ALTER TABLE ledger_transactions
    -- Of the statement that it is on.
    ADD month date,
    ADD details jsonb;
ALTER TABLE ledger_transactions DISABLE TRIGGER append_only;
UPDATE ledger_transactions SET month = date_trunc('month', created_at, 'UTC') AT TIME ZONE 'UTC';
ALTER TABLE ledger_transactions ENABLE TRIGGER append_only, ALTER month SET NOT NULL;
CREATE INDEX ON ledger_transactions (org_id, month);
UPDATE accounts a SET open_from = (SELECT min(month) FROM ledger_transactions WHERE org_id = a.org_id)
WHERE kind = 'cash';

CREATE TABLE billing_terms (
    org_id uuid PRIMARY KEY REFERENCES orgs,
    credit_limit_micros bigint NOT NULL CHECK (credit_limit_micros >= 0),
    discount_percent numeric NOT NULL CHECK (discount_percent BETWEEN 0 AND 100)
);

CREATE FUNCTION discounted(price_micros bigint, org uuid) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN round(price_micros
        * (100 - coalesce((SELECT discount_percent FROM billing_terms WHERE org_id = org), 0)) * 0.01);
END $$;

-- Money whose origin matters: a grant may expire, and a card payment can go back to its card.
-- The rest of an org's cash is plain credit or, below zero, debt.
CREATE TABLE lots (
    id uuid PRIMARY KEY,
    org_id uuid NOT NULL REFERENCES orgs,
    kind text NOT NULL CHECK (kind IN ('grant', 'payment')),
    amount_micros bigint NOT NULL,
    left_micros bigint NOT NULL CHECK (left_micros >= 0),
    reason text NOT NULL,
    expires_at timestamptz,
    transaction_id uuid NOT NULL,
    created_at timestamptz NOT NULL
);
CREATE INDEX ON lots (org_id) WHERE left_micros > 0;
CREATE INDEX ON lots (org_id, id);
CREATE INDEX ON lots (expires_at) WHERE left_micros > 0;

-- Which lot paid for which stretch of a meter's amount, or of a withdrawal's, so that undoing it can put that back.
CREATE TABLE lot_draws (
    -- The meter, or the ledger transaction.
    source_id uuid NOT NULL,
    lot_id uuid NOT NULL REFERENCES lots,
    from_micros bigint NOT NULL,
    micros bigint NOT NULL CHECK (micros >= 0)
);
CREATE INDEX ON lot_draws (source_id);

CREATE TABLE holds (
    id uuid PRIMARY KEY,
    org_id uuid NOT NULL,
    project_id uuid NOT NULL,
    principal_id uuid NOT NULL REFERENCES principals,
    reason text NOT NULL,
    amount_micros bigint NOT NULL CHECK (amount_micros > 0),
    drawn_micros bigint NOT NULL DEFAULT 0 CHECK (drawn_micros >= 0),
    returned_micros bigint NOT NULL DEFAULT 0 CHECK (returned_micros >= 0),
    left_micros bigint GENERATED ALWAYS AS (amount_micros - drawn_micros - returned_micros) STORED
        CHECK (left_micros >= 0),
    transaction_id uuid NOT NULL,
    created_at timestamptz NOT NULL,
    FOREIGN KEY (project_id, org_id) REFERENCES projects (id, org_id)
);
CREATE INDEX ON holds (org_id, id);
CREATE INDEX ON holds (org_id) WHERE left_micros > 0;

ALTER TABLE allocations ADD list_rate_micros bigint, ADD labels jsonb;

ALTER TABLE meters
    ADD started_at timestamptz,
    ADD ended_at timestamptz,
    -- When it is planned to stop.
    ADD ends_at timestamptz,
    ADD list_rate_micros bigint,
    ADD labels jsonb,
    ADD app text,
    ADD hold_id uuid REFERENCES holds,
    ADD paused boolean NOT NULL DEFAULT false,
    -- A summary of the segments, so that a window need not read them: the rate times the seconds of those that
    -- have ended, and the rate and start of the open one.
    ADD closed_rate_seconds numeric NOT NULL DEFAULT 0,
    ADD open_rate_micros bigint NOT NULL DEFAULT 0,
    ADD open_since timestamptz,
    -- Each window rewrites every running row. With room beside it, no index need change.
    SET (fillfactor = 45);
CREATE INDEX ON meters (org_id, ended_at);
CREATE INDEX ON meters (id) WHERE paused;

CREATE FUNCTION summarise_meter(meter uuid) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE meters m SET (closed_rate_seconds, open_rate_micros, open_since, paused) = (
        SELECT coalesce(sum(hourly_rate_micros::numeric * quantity * extract(epoch FROM ended_at - started_at)), 0),
            coalesce(sum(hourly_rate_micros * quantity) FILTER (WHERE ended_at IS NULL), 0),
            max(started_at) FILTER (WHERE ended_at IS NULL), m.running AND bool_and(ended_at IS NOT NULL)
        FROM meter_segments WHERE meter_id = meter)
    WHERE id = meter;
END $$;
SELECT summarise_meter(id) FROM meters;
UPDATE meters m SET ended_at = CASE WHEN NOT running THEN accrued_at END, (started_at, list_rate_micros) = (
    SELECT started_at, hourly_rate_micros FROM meter_segments WHERE meter_id = m.id AND number = 1);
ALTER TABLE meters ALTER started_at SET NOT NULL, ALTER list_rate_micros SET NOT NULL;

-- `meter_amount` from the summary, for a time that no ended segment is after. It is inlined where it is called.
CREATE FUNCTION running_amount(closed numeric, rate bigint, since timestamptz, until timestamptz) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
    SELECT greatest(
        div(1800 + closed + CASE WHEN until > since THEN rate * extract(epoch FROM until - since) ELSE 0 END, 3600)::bigint,
        (closed > 0 OR rate > 0 AND until > since)::integer)
$$;

-- Charges less corrections, by the month of use. Budgets read it.
CREATE TABLE spending (
    org_id uuid NOT NULL,
    month date NOT NULL,
    project_id uuid NOT NULL,
    principal_id uuid NOT NULL,
    micros bigint NOT NULL,
    PRIMARY KEY (org_id, month, project_id, principal_id)
);
INSERT INTO spending
SELECT m.org_id, t.month, m.project_id, m.principal_id, -sum(e.amount_micros)
FROM meters m JOIN ledger_transactions t ON t.meter_id = m.id JOIN ledger_entries e ON e.transaction_id = t.id
    JOIN accounts a ON a.id = e.account_id AND a.org_id IS NOT NULL
GROUP BY 1, 2, 3, 4;

-- Meters are locked before books.
CREATE FUNCTION lock_books(org uuid) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM accounts WHERE org_id = org AND kind = 'cash' FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        INSERT INTO accounts AS a (org_id, kind, balance_micros) VALUES (org, 'cash', 0)
        ON CONFLICT (org_id, kind) DO UPDATE SET balance_micros = a.balance_micros;
    END IF;
END $$;

-- The one way into the ledger. The amounts are what the org's accounts gain, and a system account has the other
-- side. The caller has locked the books. A month that has its statement takes nothing more.
CREATE FUNCTION post(t ledger_transactions, cash bigint, granted bigint, held bigint, other_side text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    cash_account bigint;
BEGIN
    t.month := coalesce(t.month, date_trunc('month', t.created_at, 'UTC') AT TIME ZONE 'UTC');
    UPDATE accounts SET balance_micros = balance_micros + cash, open_from = coalesce(open_from, t.month),
        gained = gained OR cash + granted > 0, lost = lost OR cash + granted < 0
    WHERE org_id = t.org_id AND kind = 'cash' RETURNING id, greatest(open_from, t.month) INTO cash_account, t.month;
    INSERT INTO ledger_transactions SELECT t.*;
    INSERT INTO ledger_entries (transaction_id, account_id, amount_micros)
    SELECT t.id, cash_account, cash WHERE cash <> 0
    UNION ALL
    SELECT t.id, id, -(cash + granted + held) FROM accounts
    WHERE org_id IS NULL AND kind = other_side AND cash + granted + held <> 0;
    IF granted <> 0 OR held <> 0 THEN
        WITH parts (kind, micros) AS (VALUES ('grant', granted), ('held', held)), changed AS (
            INSERT INTO accounts AS a (org_id, kind, balance_micros)
            SELECT t.org_id, kind, micros FROM parts WHERE micros <> 0
            ON CONFLICT (org_id, kind) DO UPDATE SET balance_micros = a.balance_micros + excluded.balance_micros
            RETURNING id, kind
        )
        INSERT INTO ledger_entries (transaction_id, account_id, amount_micros)
        SELECT t.id, id, micros FROM changed JOIN parts USING (kind);
    END IF;
END $$;

-- Takes up to `wanted` from the org's lots of one kind, soonest to expire and then oldest first. Gives what it took.
CREATE FUNCTION draw_lots(org uuid, lot_kind text, wanted bigint, source uuid, start bigint, used_from timestamptz)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    lot lots;
    part bigint;
    taken bigint := 0;
BEGIN
    FOR lot IN SELECT * FROM lots WHERE org_id = org AND kind = lot_kind AND left_micros > 0
                   AND coalesce(expires_at > used_from, true) ORDER BY expires_at, id LOOP
        EXIT WHEN taken >= wanted;
        part := least(lot.left_micros, wanted - taken);
        UPDATE lots SET left_micros = left_micros - part WHERE id = lot.id;
        INSERT INTO lot_draws VALUES (source, lot.id, start + taken, part);
        taken := taken + part;
    END LOOP;
    RETURN taken;
END $$;

-- Puts back whatever paid for a source's amount beyond `kept`. Gives how much of that was grants.
CREATE FUNCTION restore_lots(source uuid, kept bigint) RETURNS bigint LANGUAGE sql AS $$
    WITH back AS (
        SELECT lot_id, sum(least(micros, from_micros + micros - kept))::bigint AS micros FROM lot_draws
        WHERE source_id = source AND from_micros + micros > kept GROUP BY lot_id
    ), shortened AS (
        UPDATE lot_draws SET micros = greatest(0, kept - from_micros)
        WHERE source_id = source AND from_micros + micros > kept
    ), restored AS (
        UPDATE lots SET left_micros = left_micros + back.micros FROM back WHERE id = lot_id RETURNING kind, back.micros
    )
    SELECT coalesce(sum(micros) FILTER (WHERE kind = 'grant'), 0)::bigint FROM restored
$$;

-- Card money is spent last. So whatever of it the org's own money no longer covers has been spent, on the end of the
-- source's amount, which is now `total`.
CREATE FUNCTION spend_payments(org uuid, source uuid, total bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    uncovered bigint := (SELECT sum(left_micros) FROM lots WHERE org_id = org AND kind = 'payment' AND left_micros > 0);
BEGIN
    IF uncovered > 0 THEN
        uncovered := uncovered - (SELECT sum(balance_micros) FROM accounts WHERE org_id = org AND kind <> 'grant');
        PERFORM draw_lots(org, 'payment', uncovered, source, greatest(0, total - uncovered), NULL);
    END IF;
END $$;

-- Posts a charge, or below zero a correction, for a meter's time since `posted_at`.
CREATE FUNCTION charge_meter(m meters, due bigint, has_lots boolean, id uuid, now timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    t ledger_transactions;
    granted bigint := 0;
    held bigint := 0;
BEGIN
    t := (id, m.org_id, m.project_id, 'charge', m.resource_type || ' ' || m.resource_name || ' on ' || m.sku, m.id,
          NULL, now, date_trunc('month', m.posted_at, 'UTC') AT TIME ZONE 'UTC', NULL);
    IF due < 0 THEN
        t.kind := 'correction';
        t.description := t.description || ' ran for less time than was charged';
        SELECT c.id, c.month INTO t.corrects_id, t.month FROM ledger_transactions c
        WHERE meter_id = m.id AND kind = 'charge' ORDER BY c.created_at DESC, c.id DESC LIMIT 1;
        granted := restore_lots(m.id, m.posted_micros + due);
    ELSIF has_lots THEN
        granted := -draw_lots(m.org_id, 'grant', due, m.id, m.posted_micros, m.posted_at);
    END IF;
    IF due > 0 AND m.hold_id IS NOT NULL THEN
        SELECT -least(due, left_micros) INTO held FROM holds h WHERE h.id = m.hold_id;
        UPDATE holds h SET drawn_micros = drawn_micros - held WHERE h.id = m.hold_id;
    END IF;
    PERFORM post(t, -due - granted - held, granted, held, 'revenue');
    IF has_lots OR due < 0 THEN
        PERFORM spend_payments(m.org_id, m.id, m.posted_micros + due);
    END IF;
    INSERT INTO spending AS s VALUES (m.org_id, t.month, m.project_id, m.principal_id, due)
    ON CONFLICT (org_id, month, project_id, principal_id) DO UPDATE SET micros = s.micros + due;
END $$;

-- Brings the ledger level with what a meter had counted by `until`. A charge is split at the end of a month and at
-- a grant's expiry.
CREATE FUNCTION post_meter(meter uuid, until timestamptz, goes_on boolean, first_id uuid, now timestamptz)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    m meters;
    step timestamptz;
    amount bigint;
    has_lots boolean;
    part integer := 0;
BEGIN
    SELECT * INTO m FROM meters WHERE id = meter FOR NO KEY UPDATE;
    IF NOT FOUND OR goes_on AND (NOT m.running OR m.posted_at >= until) THEN
        RETURN;
    END IF;
    PERFORM lock_books(m.org_id);
    LOOP
        SELECT count(*) > 0, least(until, date_trunc('month', m.posted_at, 'UTC') + interval '1 month',
                                   min(expires_at) FILTER (WHERE expires_at > m.posted_at))
        INTO has_lots, step FROM lots WHERE org_id = m.org_id AND left_micros > 0;
        amount := meter_amount(meter, step);
        IF amount <> m.posted_micros THEN
            part := part + 1;
            PERFORM charge_meter(m, amount - m.posted_micros, has_lots,
                overlay(first_id::text PLACING lpad(to_hex(part), 4, '0') FROM 33)::uuid, now);
        END IF;
        m.posted_micros := amount;
        m.posted_at := step;
        EXIT WHEN step = until;
    END LOOP;
    UPDATE meters SET running = goes_on, paused = paused AND goes_on, posted_micros = amount, posted_at = until,
        amount_micros = CASE WHEN goes_on AND accrued_at > until THEN amount_micros ELSE amount END,
        accrued_at = CASE WHEN goes_on THEN greatest(accrued_at, until) ELSE until END,
        ended_at = CASE WHEN NOT goes_on THEN until END
    WHERE id = meter;
END $$;

CREATE TABLE balance_warnings (
    org_id uuid PRIMARY KEY REFERENCES orgs,
    low boolean NOT NULL,
    stop_at timestamptz
);

CREATE TABLE budgets (
    id uuid PRIMARY KEY,
    org_id uuid NOT NULL REFERENCES orgs,
    project_id uuid REFERENCES projects,
    principal_id uuid REFERENCES principals,
    period text NOT NULL CHECK (period IN ('month', 'total')),
    amount_micros bigint NOT NULL CHECK (amount_micros > 0),
    warn_percent integer NOT NULL,
    action text NOT NULL CHECK (action IN ('warn', 'refuse', 'stop')),
    set_by text NOT NULL CHECK (set_by IN ('project', 'org', 'operator')),
    -- The last that was announced, and the first day of the period that it was for.
    announced text NOT NULL DEFAULT 'ok',
    announced_for date,
    created_at timestamptz NOT NULL,
    UNIQUE NULLS NOT DISTINCT (org_id, project_id, principal_id, period, set_by)
);

CREATE TABLE statements (
    id uuid PRIMARY KEY,
    org_id uuid NOT NULL REFERENCES orgs,
    month date NOT NULL,
    closing_micros bigint NOT NULL,
    -- All that it says, names too, so that nothing that changes later can reach it.
    document jsonb NOT NULL,
    UNIQUE (org_id, month)
);
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON statements EXECUTE FUNCTION refuse_change();

-- A fault of ours that touched an attempt. It is settled, with or without a credit, once the attempt has ended.
CREATE TABLE faults (
    attempt_id uuid PRIMARY KEY,
    cause text NOT NULL,
    -- For each GPU that is faulty, since when and why.
    gpus jsonb NOT NULL DEFAULT '{}',
    last_seen_at timestamptz,
    noticed_at timestamptz NOT NULL,
    settled boolean NOT NULL DEFAULT false
);
CREATE INDEX ON faults (attempt_id) WHERE NOT settled;

-- payments

CREATE TABLE stripe_customers (
    org_id uuid PRIMARY KEY REFERENCES orgs,
    customer_id text NOT NULL
);

CREATE TABLE payments (
    id uuid PRIMARY KEY,
    org_id uuid NOT NULL REFERENCES orgs,
    principal_id uuid NOT NULL REFERENCES principals,
    request_key bytea NOT NULL,
    amount_micros bigint NOT NULL CHECK (amount_micros > 0),
    status text NOT NULL,
    reason text,
    session_id text UNIQUE,
    payment_intent_id text UNIQUE,
    -- When the sweep next asks Stripe about it.
    check_at timestamptz,
    created_at timestamptz NOT NULL,
    credited_at timestamptz
);
CREATE INDEX ON payments (org_id, id);
CREATE INDEX ON payments (request_key);
CREATE INDEX ON payments (check_at) WHERE check_at IS NOT NULL;

CREATE TABLE refunds (
    id uuid PRIMARY KEY,
    payment_id uuid NOT NULL REFERENCES payments,
    amount_micros bigint NOT NULL CHECK (amount_micros > 0),
    method text NOT NULL CHECK (method IN ('card', 'credit')),
    status text NOT NULL CHECK (status IN ('pending', 'succeeded', 'failed')),
    reason text NOT NULL,
    failure text,
    stripe_id text UNIQUE,
    transaction_id uuid NOT NULL,
    check_at timestamptz,
    created_at timestamptz NOT NULL
);
CREATE INDEX ON refunds (payment_id);
CREATE INDEX ON refunds (check_at) WHERE check_at IS NOT NULL;

CREATE TABLE disputes (
    stripe_id text PRIMARY KEY,
    payment_id uuid NOT NULL REFERENCES payments,
    status text NOT NULL,
    -- What is out of the org's balance because of it, and the transaction that took it.
    withdrawn_micros bigint NOT NULL DEFAULT 0,
    transaction_id uuid
);
CREATE INDEX ON disputes (payment_id);

CREATE TABLE stripe_events (
    id text PRIMARY KEY,
    type text NOT NULL,
    payment_intent_id text,
    payload jsonb NOT NULL,
    received_at timestamptz NOT NULL
);
CREATE INDEX ON stripe_events (payment_intent_id);

-- Stripe's own list of events has been read up to here.
CREATE TABLE stripe_state (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    listed_until timestamptz NOT NULL
);
