"""What outlives an allocation: project files, volumes and secrets."""
