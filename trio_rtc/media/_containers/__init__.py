"""Writes the containers of recordings. These modules need no FFmpeg."""
