"""The simulated network behind `trio_rtc.testing`. It uses no sockets, threads or DNS."""
