"""SRTP and SRTCP (RFC 3711), with AES-GCM (RFC 7714).

DTLS exports a master key and salt for each direction. `SrtpSender` and `SrtpReceiver` each derive
one transform for RTP and one for RTCP from them (``ciphers``), and keep the state of each SSRC
(``context`` and ``replay_lists``). The keys never change, so a new DTLS association needs a new
sender and receiver.

A packet's nonce is made from its SSRC and its index. For RTP, the index is the 16-bit sequence
number extended to 48 bits by a rollover counter. That counter is not sent, so each side infers it
from the highest index that it has seen for the SSRC. SRTCP sends its 31-bit index in the packet.

A replay window for each SSRC admits an index only once. The receiver updates it only after the
packet has been authenticated, so a forged packet changes nothing. A packet that can't be protected
or unprotected gives None, and does not raise.
"""

from .context import SrtpReceiver, SrtpSender

__all__ = ["SrtpReceiver", "SrtpSender"]
