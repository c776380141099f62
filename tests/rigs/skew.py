from datetime import UTC, datetime, timedelta


async def skew_nodes(cloud, **fast_by):
    """Put the real clock, which agents and sandboxes read, so far ahead of the server's. Negative is behind.

    It moves the server's clock on by about a day. Call it after `cloud.invite` and before `node.connect`:
    TLS goes by the real time, so a certificate from the server's future would be refused.
    """
    await cloud.jump_to(datetime.now(UTC) - timedelta(**fast_by))
