"""The program on each node: it finds the hardware, dials the server and runs workloads."""
