"""The error for files that can't be read."""

from .._model.errors import RtcError


class MediaFileError(RtcError, ValueError):
    """A media file is cut short, damaged or of another kind. The message names it and says why."""
