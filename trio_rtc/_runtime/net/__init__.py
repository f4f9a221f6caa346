"""Everything beneath the ICE agent: the network seam, real sockets and the four kinds of port."""
