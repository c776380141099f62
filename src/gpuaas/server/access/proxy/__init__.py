"""The app proxy: any port of an allocation, at an origin of its own."""
