-- The address of the gateway that holds a stream which another replica asked for.
ALTER TABLE node_tasks ADD parked_at text;
