"""Writes the containers of recordings. These modules need no FFmpeg.

FFmpeg's muxers can't revise a header while the file grows; see docs/architecture.md.
"""
