-- Where the other nodes of a group reach it. Null if its agent cannot join groups.
ALTER TABLE nodes ADD group_address text;
