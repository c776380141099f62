"""Ways into a running allocation: terminals and their recordings, SSH, and the app proxy."""
