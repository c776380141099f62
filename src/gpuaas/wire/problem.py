class Problem(Exception):
    """A fault that the person at the keyboard can fix. Its message is shown without a traceback."""
