"""The implementation of `trio_rtc.whip`. It drives connections through the public API."""
