"""The ``trio-rtc`` command. It uses the public API only."""
