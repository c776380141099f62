"""The double-entry ledger, and the meters that feed it."""
