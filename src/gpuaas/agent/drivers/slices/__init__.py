"""Virtual machines under libvirt, with GPUs passed through."""
