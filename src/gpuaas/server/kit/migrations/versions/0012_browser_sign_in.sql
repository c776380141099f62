-- Each works once, and ends with the token that asked for it.
CREATE TABLE sign_in_links (
    sha256 bytea PRIMARY KEY,
    token_id uuid NOT NULL REFERENCES tokens ON DELETE CASCADE,
    expires_at timestamptz NOT NULL
);
CREATE INDEX ON sign_in_links (token_id);
