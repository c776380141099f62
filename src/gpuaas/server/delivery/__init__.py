"""Takes events and mail to outside receivers, and keeps what could not be delivered."""
