"""Parsers of text and of files: only their own error, and nothing that can't be written back."""

import contextlib
import io
import json

from trio_rtc import (
    Certificate,
    EncodedFrame,
    IceCandidate,
    IceServer,
    NegotiationError,
    SessionDescription,
)
from trio_rtc._model.candidate import Candidate
from trio_rtc._proto import sdp
from trio_rtc._steps import finish
from trio_rtc.media import MediaFileError, _ivf, _ogg
from trio_rtc.whip import _fragments as fragments
from trio_rtc.whip import _headers as headers

from ..proto.jsep import sides
from . import samples
from .target import Target, descriptions
from .wire_parsers import CODECS, round_trips


def text_of(data):
    """With lone surrogates, as JSON can bring them."""
    return data.decode(errors="surrogateescape")


def sdp_offer(data):
    """Whatever offer we accept, our answer can be sent and read, and so can our next offer."""
    try:
        side, answer = sides.answer_to(text_of(data))
    except NegotiationError:
        return False
    offered = sdp.parse(text_of(data)).sections
    assert len(sdp.parse(answer.sdp.encode().decode()).sections) == len(offered)
    assert len(sdp.parse(sides.describe(side).sdp).sections) >= len(offered)
    return True


def candidate(data):
    return round_trips(text_of(data), NegotiationError, Candidate)


def signalling_json(data):
    try:
        value = json.loads(data)
    except (ValueError, RecursionError):
        return False
    accepted = False
    for cls in (SessionDescription, IceCandidate):
        with contextlib.suppress(NegotiationError):
            parsed = cls.from_dict(value)
            assert cls.from_dict(parsed.to_dict()) == parsed
            accepted = True
    return accepted


def server_url(data):
    try:
        server = IceServer(text_of(data), username="user", credential="pass")
    except ValueError as error:
        assert type(error) is ValueError  # and not a UnicodeError from deep inside
        return False
    try:
        links = headers.write_links([server])
    except ValueError:
        assert not (text_of(data).isascii() and text_of(data).strip().isprintable())
    else:
        assert not any("\n" in link for link in links)
    return True


def pem(data):
    try:
        certificate = Certificate.from_pem(data)
    except ValueError:
        return False
    assert Certificate.from_pem(certificate.to_pem()).fingerprint == certificate.fingerprint
    return bool(certificate.expires)


def http_headers(data):
    text = data.decode("latin-1")
    headers.same_token(headers.read_token(text), "token")
    headers.media_type(text)
    return bool(headers.read_links([text]))


def sdp_fragment(data):
    text = text_of(data)
    try:
        finish(fragments.live_sections(text))
        finish(finish(fragments.SdpFragment.parse(text)).put_into(text))
    except NegotiationError:
        return False
    return True


def ivf(data):
    return _copies(_ivf.read_ivf, _ivf.IvfMuxer, data)


def ogg(data):
    """Checksums are mended first, or no change would get past them."""
    pages = (b"OggS" + page for page in data.split(b"OggS")[1:])
    mended = b"".join(page[:22] + _ogg._checksum(page) + page[26:] for page in pages)
    return _copies(_ogg.read_ogg, _ogg.OggMuxer, mended or data)


def _copies(read, muxer_class, data):
    """Read the frames, and check that a recording of them is a valid file."""
    frames, copy = [], io.BytesIO()
    with contextlib.suppress(MediaFileError):
        frames.extend(read(io.BytesIO(data))[1])
    muxer = muxer_class(copy)
    for frame in frames:
        muxer.write(frame, frame.codec)
    muxer.finish()
    list(read(io.BytesIO(copy.getvalue()))[1])
    return bool(frames)


def _recordings(muxer_class, *mime_types):
    for codec in (codec for codec in CODECS if codec.mime_type in mime_types):
        muxer = muxer_class(file := io.BytesIO())
        for index in range(3):
            data = samples.frame_of(codec)
            muxer.write(EncodedFrame(data=data, timestamp=960 * index, keyframe=True), codec)
        muxer.finish()
        yield file.getvalue()


def _candidates():
    lines = (line for text in descriptions() for line in text.splitlines())
    return sorted({line for line in lines if line.startswith(b"a=candidate:")})


_URLS = (b"stun:[2001:db8::1]:3478", b"turns:example.org?transport=tcp", b"TURN:192.0.2.1:1")
_JSON = (
    b'{"type": "offer", "sdp": "v=0"}',
    b'{"candidate": "", "sdpMid": "0", "sdpMLineIndex": 0, "usernameFragment": null}',
)
_HEADERS = (
    b'<turn:example.org>; rel="ice-server"; username="u\\""; credential="c", <stun:a>; rel=x',
    b"Bearer token",
)
_VIDEO = ("video/VP8", "video/VP9", "video/H264", "video/AV1")

TARGETS = {
    "sdp": Target(sdp_offer, descriptions),
    "candidate": Target(candidate, _candidates),
    "json": Target(signalling_json, lambda: _JSON),
    "server-url": Target(server_url, lambda: _URLS),
    "pem": Target(pem, lambda: [Certificate.generate().to_pem()]),
    "http-headers": Target(http_headers, lambda: _HEADERS),
    "sdp-fragment": Target(sdp_fragment, descriptions),
    "ivf": Target(ivf, lambda: _recordings(_ivf.IvfMuxer, *_VIDEO)),
    "ogg": Target(ogg, lambda: _recordings(_ogg.OggMuxer, "audio/opus")),
}
