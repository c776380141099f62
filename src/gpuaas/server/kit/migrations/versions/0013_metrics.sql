-- scheduling

CREATE INDEX ON claims (node_id, upper(during)) WHERE NOT live;

-- allocations

CREATE INDEX ON allocations (claim_id) WHERE claim_id IS NOT NULL;

-- Each heartbeat appends to `recent`, which is small. With room beside it and no index on it, the row stays on its
-- page. Now and then it is folded into `history`, which is thinned and stored out of line.
CREATE TABLE attempt_metrics (
    attempt_id uuid PRIMARY KEY REFERENCES attempts,
    recent bytea NOT NULL,
    history bytea NOT NULL DEFAULT ''
) WITH (fillfactor = 45);
ALTER TABLE attempt_metrics ALTER recent SET STORAGE MAIN;
