"""All use of PyAV. These modules block and know nothing of Trio: call them in a worker thread."""
