"""What the library has logged."""


def warnings(caplog):
    """Their texts, without the connection's name."""
    return [
        record.getMessage().removeprefix(f"[{getattr(record, 'connection', '')}] ")
        for record in caplog.records
        if record.levelname == "WARNING"
    ]
