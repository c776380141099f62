"""Capacity in use: from the request, through the queue and the node, to the charge."""
