"""The Trio layer: tasks, sockets and waiting."""
