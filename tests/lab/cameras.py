"""H.264 and H.265 as cameras send them. The packets are cut here, and not by the library."""

import base64
import functools
import itertools
from fractions import Fraction

import attrs
import av
import numpy

from trio_rtc import Codec, RtpPacket

TICKS = 3600  # of a picture, at 25 a second
_SETS = {"H264": (7, 8), "H265": (32, 33, 34)}
_SDP_NAMES = {32: "sprop-vps", 33: "sprop-sps", 34: "sprop-pps"}
_ENCODERS = {
    "H264": ("libx264", "x264-params", "threads=1"),
    "H265": ("libx265", "x265-params", "log-level=none:pools=1:frame-threads=1:open-gop=0:ctu=16"),
}


def picture(index):
    """Grain that stays in place, on a grey that tells the index."""
    planes = numpy.full((192, 192), 128, numpy.uint8)
    planes[:128] = 40 + 2 * index + numpy.random.default_rng(0).integers(-20, 21, (128, 192))
    return av.VideoFrame.from_ndarray(planes, "yuv420p")


def index_of(frame):
    """None for a picture that is not whole."""
    luma = frame.to_ndarray(format="yuv420p")[:128].astype(float)
    bands = luma.reshape(4, 32, 4, 48).mean(axis=(1, 3))
    return round((luma.mean() - 40) / 2) if numpy.ptp(bands) < 4 and luma.std() > 5 else None


@functools.cache
def encode(name, settings="", count=30):
    """Each picture's index and NAL units, in decoding order."""
    encoder, option, usual = _ENCODERS[name]
    context = av.CodecContext.create(encoder, "w")
    context.width, context.height, context.pix_fmt = 192, 128, "yuv420p"
    context.time_base = Fraction(1, 25)
    usual += ":scenecut=0:bframes=0:b-adapt=0:keyint=10:min-keyint=10:crf=20"
    context.options = {"preset": "veryfast", option: f"{usual}:{settings}".strip(":")}
    packets = []
    for index in range(count):
        frame = picture(index)
        frame.pts = index
        packets += context.encode(frame)
    return [(p.pts, units_of(bytes(p))) for p in packets + context.encode(None)]


def units_of(data):
    return [unit.rstrip(b"\0") for unit in data.split(b"\0\0\1")[1:]]


def annex_b(units):
    return b"".join(b"\0\0\0\1" + unit for unit in units)


def vp8_partitions(frame):
    """Payloads that begin anew at the second partition, and have no picture id (RFC 7741 4.2)."""
    end = (int.from_bytes(frame[:3], "little") >> 5) + (3 if frame[0] & 1 else 10)
    return [
        bytes([0x10 * (at == 0) | index]) + partition[at : at + 1000]
        for index, partition in enumerate((frame[:end], frame[end:]))
        for at in range(0, len(partition), 1000)
    ]


@attrs.frozen
class Camera:
    """``markers`` come after each "picture", "slice", "unit" or "packet", or "never".

    ``sets`` come "inline", only "once", only in the "sdp", or "apart" with their own timestamp.
    """

    name: str = "H264"
    settings: str = ""
    markers: str = "picture"
    sets: str = "inline"
    padding: bool = False
    profile: str = "640028"
    mode: str = "1"
    count: int = 30

    @property
    def pictures(self):
        return encode(self.name, self.settings, self.count)

    @property
    def codec(self):
        parameters = {}
        if self.name == "H264":
            parameters = {"packetization-mode": self.mode, "profile-level-id": self.profile}
        for unit in filter(self.is_set, self.pictures[0][1]) if self.sets == "sdp" else ():
            key = _SDP_NAMES.get(self.kind(unit), "sprop-parameter-sets")
            text = base64.b64encode(unit).decode()
            parameters[key] = f"{parameters[key]},{text}" if key in parameters else text
        return Codec(f"video/{self.name}", 90000, parameters=parameters)

    def kind(self, unit):
        return unit[0] & 31 if self.name == "H264" else unit[0] >> 1

    def is_set(self, unit):
        return self.kind(unit) in _SETS[self.name]

    def is_slice(self, unit):
        return self.kind(unit) < (6 if self.name == "H264" else 32)

    def slices(self, units):
        return list(filter(self.is_slice, units))

    def _payloads(self, unit, size=1000):
        if len(unit) <= size:
            return [unit]
        assert self.mode == "1"
        head = bytes([unit[0] & 0xE0 | 28]) if self.name == "H264" else bytes([49 << 1, unit[1]])
        cuts = [unit[at : at + size] for at in range(len(head), len(unit), size)]
        flags = [0x80, *[0] * (len(cuts) - 2), 0x40]
        return [head + bytes([f | self.kind(unit)]) + c for f, c in zip(flags, cuts, strict=True)]

    def bursts(self):
        """The packets of each picture."""
        numbers, codec, bursts = itertools.count(65500), self.codec, []
        for index, units in self.pictures:
            if self.sets == "sdp" or (self.sets == "once" and index):
                units = [unit for unit in units if not self.is_set(unit)]
            fields = []
            for unit in units:
                apart = self.sets == "apart" and self.is_set(unit)
                marks = {"picture": unit is units[-1], "slice": self.is_slice(unit), "never": False}
                *early, last = self._payloads(unit)
                fields += [(payload, index * TICKS, self.markers == "packet") for payload in early]
                fields.append((last, index * TICKS - 90 * apart, marks.get(self.markers, True)))
            fields += [(b"", index * TICKS, False)] * self.padding
            bursts.append(
                [
                    RtpPacket(
                        payload=payload,
                        sequence_number=next(numbers) % 2**16,
                        timestamp=timestamp + 90000,
                        marker=marker,
                        codec=codec,
                    )
                    for payload, timestamp, marker in fields
                ]
            )
        return bursts

    def packets(self):
        return [packet for burst in self.bursts() for packet in burst]


def _quirks(name):
    return {
        "plain": Camera(name),
        "marked-slices": Camera(name, "slices=4", markers="slice"),
        "marked-units": Camera(name, "slices=2:aud=1", markers="unit"),
        "marked-packets": Camera(name, markers="packet"),
        "unmarked": Camera(name, "slices=2", markers="never"),
        "sets-in-sdp": Camera(name, sets="sdp"),
        "sets-once": Camera(name, "aud=1", sets="once"),
        "sets-apart": Camera(name, sets="apart"),
        "sets-apart-and-marked": Camera(name, sets="apart", markers="unit"),
        "padded": Camera(name, "slices=2", markers="slice", sets="sdp", padding=True),
    }


# Every picture of these can be shown by a browser that has the codec.
QUIRKY = {f"{name}-{key}": each for name in _SETS for key, each in _quirks(name).items()}
QUIRKY["H264-mode-0"] = Camera("H264", "slice-max-size=900", markers="slice", mode="0")
# These need a decoder that reorders pictures, or that starts without an IDR picture.
UNUSUAL = {
    "H264-b-frames": Camera("H264", "bframes=3"),
    "H265-b-frames": Camera("H265", "bframes=3"),
    "H264-open-gop": Camera("H264", "bframes=3:open-gop=1"),
    "H265-open-gop": Camera("H265", "bframes=3:open-gop=1"),
    "H264-intra-refresh": Camera("H264", "intra-refresh=1:ref=1"),
}
