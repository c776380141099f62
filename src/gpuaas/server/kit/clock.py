from datetime import UTC, datetime, timedelta

_TOLERANCE = timedelta(milliseconds=100)


class Clock:
    """Server time. It follows the database's clock, so that replicas agree without a query for each reading."""

    def __init__(self) -> None:
        self._offset = timedelta(0)

    def now(self) -> datetime:
        return datetime.now(UTC) + self._offset

    def follow(self, asked_at: datetime, database_time: datetime) -> None:
        """Step only for a real difference: following each query's jitter would make time run backwards."""
        now = datetime.now(UTC)
        if not asked_at - _TOLERANCE <= database_time - self._offset <= now + _TOLERANCE:
            self._offset = database_time - (asked_at + (now - asked_at) / 2)
