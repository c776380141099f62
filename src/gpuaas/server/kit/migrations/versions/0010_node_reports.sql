-- Where the other nodes of a group reach it. Null if its agent cannot join groups.
ALTER TABLE nodes ADD group_address text;

-- How far its clock was ahead of ours at its last heartbeat.
ALTER TABLE nodes ADD clock_skew_seconds bigint;
