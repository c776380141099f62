"""Tells people what they would want to hear: in their inbox, live, and by mail."""
