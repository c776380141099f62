"""The whole cloud at a glance, for operators. It only reads."""
