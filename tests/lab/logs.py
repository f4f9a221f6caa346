"""What the library has logged."""


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
