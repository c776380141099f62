"""The ways to run a workload, behind the interface in `base`."""
