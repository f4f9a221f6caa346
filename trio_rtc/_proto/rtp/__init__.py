"""RTP (RFC 3550): headers and their extensions, reception statistics and repair.

These are separate parts, which the engine's media code puts together. None of them does I/O or
reads a clock.

- ``header`` parses and writes the RTP header and its extensions.
- ``reception`` follows one incoming source. It detects duplicates and gaps, and keeps the loss and
  jitter figures for receiver reports.
- ``receive_rate`` estimates how fast a peer that gets no transport-wide feedback may send.
- ``missing`` decides when a receiver asks for a lost packet with a NACK.
- ``history`` keeps a sender's recent packets, so that it can answer one.
- ``protection`` decides how much a sender spends on repairs and on parity.
- ``flexfec`` makes parity packets, and recovers lost packets from them.

Payload formats, RTCP and encryption are in the ``payload``, ``rtcp`` and ``srtp`` packages.
"""
