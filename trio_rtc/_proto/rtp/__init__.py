"""RTP (RFC 3550): headers and their extensions, reception statistics, repair and rate control."""
