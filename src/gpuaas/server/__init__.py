"""The control plane. `app` builds a process from its roles; each folder is one feature."""
