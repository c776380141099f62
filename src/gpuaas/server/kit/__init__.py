"""What every feature stands on: the database, errors, routes, jobs, events and the audit log."""
