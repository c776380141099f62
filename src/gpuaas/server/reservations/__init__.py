"""Bookings: GPUs promised for a time ahead, at a price that is held. Maintenance windows are booked here too."""
