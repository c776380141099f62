class Problem(Exception):
    """A fault that the person at the keyboard can fix. Its message is shown without a traceback."""

    exit_code = 1


class NoAnswer(Problem):
    """A server or database could not be reached."""

    exit_code = 2
