"""What DTLS hands to SRTP (RFC 5764 4.2)."""

import attrs


@attrs.frozen(kw_only=True)
class SrtpKeys:
    """Master keys and salts. ``profile`` is the IANA name, such as ``SRTP_AEAD_AES_128_GCM``."""

    profile: str
    send_key: bytes = attrs.field(repr=False)
    send_salt: bytes = attrs.field(repr=False)
    receive_key: bytes = attrs.field(repr=False)
    receive_salt: bytes = attrs.field(repr=False)
