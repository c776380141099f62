"""Nodes, their GPUs and certificates, what is for sale on them, and the connections that they dial."""
