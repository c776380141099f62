"""Workloads in OCI images. podman takes bubblewrap's place in a cell, whose network, log and record stay the same."""
