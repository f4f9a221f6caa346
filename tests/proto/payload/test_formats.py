import io
import struct

import av
import pytest
from aiortc.codecs.h264 import H264Encoder, h264_depayload
from aiortc.codecs.vpx import Vp8Encoder, VpxPayloadDescriptor, vp8_depayload
from hypothesis import given
from hypothesis import strategies as st

from trio_rtc._model.media import Codec
from trio_rtc._proto.payload import PayloadError, TelephoneEvent, format_for, starts_keyframe
from trio_rtc._proto.payload.audio import opus_samples
from trio_rtc._proto.payload.formats import picture_size
from trio_rtc._proto.payload.nal import MAX_KEPT_SETS, join_units, split_units

from ...lab.cameras import vp8_partitions
from ...media import samples
from ...media.samples import OPUS, VIDEO

each_codec = pytest.mark.parametrize("name", VIDEO)
sizes = st.integers(16, 300)


def packetize(name, data, size=1100, picture_id=0):
    return format_for(VIDEO[name]).packetize(data, size, picture_id)


def depacketize(name, *payloads):
    return format_for(VIDEO[name]).depacketize([bytes.fromhex(p) for p in payloads])


def content(name, data):
    return split_units(data) if name in samples.RAW_FORMATS else data


class Datagrams(list):
    def write(self, data):
        if not 200 <= data[1] <= 204:  # RTCP
            self.append(bytes(data))


def ffmpeg_payloads(name):
    """Each frame's payloads, from FFmpeg's RTP muxer."""
    written = Datagrams()
    options = {"strict": "experimental", "packetsize": "700"}
    with (
        av.open(io.BytesIO(samples.video_file(name))) as source,
        av.open(written, "w", format="rtp", container_options=options) as output,
    ):
        stream = output.add_stream_from_template(source.streams[0], opaque=True)
        for index, packet in enumerate(source.demux()):
            if packet.size:
                packet.stream, packet.pts, packet.dts = stream, index * 1000, index * 1000
                output.mux(packet)
    frames = {}
    for datagram in written:
        frames.setdefault(datagram[4:8], []).append(datagram[12:])
    return list(frames.values())


@each_codec
def test_reads_what_ffmpeg_packetizes(name):
    payload_format = format_for(VIDEO[name])
    for frame, payloads in zip(samples.video_frames(name), ffmpeg_payloads(name), strict=True):
        assert content(name, payload_format.depacketize(payloads)) == content(name, frame.data)
        assert payload_format.starts_frame(payloads[0])
        assert starts_keyframe(VIDEO[name], payloads[0]) == frame.keyframe


@each_codec
@pytest.mark.parametrize("size", [16, 130, 1100])
def test_real_frames_survive_the_round_trip(name, size):
    payload_format = format_for(VIDEO[name])
    for frame in samples.video_frames(name)[:12]:
        payloads = payload_format.packetize(frame.data, size, 0x7FFF)
        assert max(map(len, payloads)) <= size
        assert content(name, payload_format.depacketize(payloads)) == content(name, frame.data)
        assert payload_format.starts_frame(payloads[0])
        assert payload_format.starts_keyframe(payloads[0]) == frame.keyframe
        if len(payloads) > 1:
            assert not payload_format.starts_frame(payloads[-1])


@each_codec
def test_keyframes_are_those_that_the_decoder_names(name):
    frames = samples.video_frames(name)
    decoded = [picture.key_frame for picture in samples.decode_video(name, frames)]
    assert [format_for(VIDEO[name]).is_keyframe(frame.data) for frame in frames] == decoded
    assert sum(decoded) == 3


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("VP8", {}),
        ("VP9", {}),
        ("VP9", {"pix_fmt": "yuv444p"}),
        ("VP9", {"pix_fmt": "gbrp"}),
        ("H264", {"profile": "baseline"}),
        ("H264", {"bf": "2", "x264-params": "cqm=jvt"}),
        ("H264", {"pix_fmt": "yuv422p"}),
        ("H264", {"pix_fmt": "yuv444p", "x264-params": "interlaced=1"}),
        ("H265", {}),
        ("H265", {"pix_fmt": "yuv444p"}),
        ("H265", {"pix_fmt": "yuv422p10le", "x265-params": samples.X265 + ":temporal-layers=3"}),
        ("AV1", {}),
    ],
)
def test_picture_size_is_read_from_a_keyframe(name, options):
    file = io.BytesIO()
    container = samples.RAW_FORMATS.get(name, "ivf")
    samples.write_file(file, format=container, video=name, seconds=0.12, size=(202, 76), **options)
    with av.open(io.BytesIO(file.getvalue())) as source:
        keyframe = bytes(next(source.demux()))
    assert format_for(VIDEO[name]).is_keyframe(keyframe)
    assert picture_size(VIDEO[name], keyframe) == (202, 76)


def test_vp8_agrees_with_aiortc():
    for index, frame in enumerate(samples.video_frames("VP8")):
        # The ids have 7 bits, and then 15.
        theirs = Vp8Encoder._packetize(frame.data, max_payload_size=1200, picture_id=index * 20)
        assert format_for(VIDEO["VP8"]).depacketize(theirs) == frame.data
        ours = packetize("VP8", frame.data, picture_id=index * 1000)
        assert b"".join(map(vp8_depayload, ours)) == frame.data
        assert {VpxPayloadDescriptor.parse(p)[0].picture_id for p in ours} == {index * 1000}


def test_h264_agrees_with_aiortc():
    for frame in samples.video_frames("H264"):
        units = list(H264Encoder._split_bitstream(frame.data))
        theirs = H264Encoder._packetize(units, max_payload_size=1200)
        joined = format_for(VIDEO["H264"]).depacketize(theirs)
        assert split_units(joined) == units
        assert b"".join(map(h264_depayload, packetize("H264", frame.data))) == join_units(units)


def test_vp8_optional_fields_are_skipped():
    assert depacketize("VP8", "10 aa", "80 f0 9267 05 40 bb", "81 10 01 cc").hex() == "aabbcc"


def test_vp8_partitions_make_one_frame():
    payload_format = format_for(VIDEO["VP8"])
    for frame in samples.video_frames("VP8"):
        payloads = vp8_partitions(frame.data)
        assert payload_format.depacketize(payloads) == frame.data
        assert sum(map(payload_format.starts_frame, payloads)) == 1


def test_vp9_descriptors_of_both_modes_are_skipped():
    flexible = "fc 8001 00 03 05 06 aa"
    with_structure = "ae 01 00 07  38 0140 00b4 0280 0168  02 04 04 28 01 02  bb"
    assert depacketize("VP9", flexible) == b"\xaa"
    assert depacketize("VP9", with_structure) == b"\xbb"


def test_vp9_spatial_layers_become_a_superframe_that_ffmpeg_splits():
    layers = [frame.data for frame in samples.video_frames("VP9")[:2]]
    payloads = [bytes((0x2C, layer << 1, 0)) + data for layer, data in enumerate(layers)]
    payload_format = format_for(VIDEO["VP9"])
    assert [payload_format.starts_frame(payload) for payload in payloads] == [True, False]
    splitter = av.bitstream.BitStreamFilterContext("vp9_superframe_split", "vp9")
    split = splitter.filter(av.Packet(payload_format.depacketize(payloads)))
    assert [bytes(packet) for packet in split] == layers


def test_vp9_layers_that_are_superframes_are_joined_into_one():
    hidden, shown, upper = b"\x84a", b"\x86b", b"\x86c"
    payload_format = format_for(VIDEO["VP9"])
    lower = hidden + shown + bytes.fromhex("c1 02 02 c1")
    joined = payload_format.depacketize([b"\x2c\0\0" + lower, b"\x2c\2\0" + upper])
    splitter = av.bitstream.BitStreamFilterContext("vp9_superframe_split", "vp9")
    assert list(map(bytes, splitter.filter(av.Packet(joined)))) == [hidden, shown, upper]
    show_existing = b"\x88"
    found = [payload_format.is_hidden(data) for data in (hidden, shown, lower, show_existing)]
    assert found == [True, False, False, False]


def test_vp9_keyframes_state_their_size():
    first = packetize("VP9", samples.video_frames("VP9")[0].data, picture_id=5)[0]
    assert first[:8] == struct.pack("!BHBHH", 0x8A, 0x8005, 0x10, 160, 120)


def test_h264_keyframes_are_given_the_last_parameter_sets():
    payload_format = format_for(VIDEO["H264"])
    sps, pps, idr = b"\x67\x42", b"\x68\xce", b"\x65\x88"
    assert payload_format.depacketize([sps]) == payload_format.depacketize([pps]) == b""
    assert payload_format.depacketize([idr]) == join_units([sps, pps, idr])
    stap = bytes.fromhex("78 0002 6742 0002 68ce 0002 6588")
    assert payload_format.packetize(join_units([b"\x09\xf0", idr]), 100, 0) == [stap]


def test_h264_mode_0_never_aggregates():
    units = [b"\x67\x42", b"\x68\xce", b"\x65\x88"]
    assert format_for(Codec("video/h264", 90000)).packetize(join_units(units), 100, 0) == units


def test_av1_elements_may_all_be_sized_and_may_keep_their_size_fields():
    assert depacketize("AV1", "00 01 10  02 08aa  03 3201bb").hex(" ") == "12 00 0a 01 aa 32 01 bb"


def test_av1_layers_do_not_share_a_payload():
    unit = bytes.fromhex("1200 0a01a0 360001bb 360801cc")
    assert [p.hex() for p in packetize("AV1", unit)] == ["200208a03400bb", "103408cc"]


@pytest.mark.parametrize(
    ("name", "payloads"),
    [
        ("VP8", ["00 aa"]),
        ("VP8", ["90 80"]),
        ("VP9", ["08 aa"]),
        ("VP9", ["04 aa"]),
        ("VP9", ["0c aa"] * 9),
        ("H264", ["7c 85 aa"]),
        ("H264", ["7c 45 aa"]),
        ("H264", ["7c 85 aa", "41 aa", "7c 45 aa"]),
        ("H264", ["78 0005 65"]),
        ("H264", ["79 0000 0001 65"]),
        ("AV1", ["50 30aa"]),
        ("AV1", ["90 aa"]),
        ("AV1", ["00 05 30"]),
    ],
)
def test_incomplete_frames_are_refused(name, payloads):
    with pytest.raises(PayloadError):
        depacketize(name, *payloads)


def test_refusals_say_what_to_do():
    with pytest.raises(PayloadError, match="Annex B"):
        packetize("H264", b"\0\0\0\2\x65\x88")
    with pytest.raises(PayloadError, match="shorter frames"):
        format_for(Codec("audio/PCMU", 8000)).packetize(bytes(1200), 1100, 0)
    with pytest.raises(PayloadError, match="packets only"):
        format_for(Codec("video/H266", 90000))


@given(st.sampled_from(["VP8", "VP9"]), st.binary(max_size=900), sizes)
def test_any_vp8_or_vp9_frame_round_trips(name, body, size):
    payloads = packetize(name, b"\x87" + body, size)
    assert max(map(len, payloads)) <= size
    assert format_for(VIDEO[name]).depacketize(payloads) == b"\x87" + body


@given(st.lists(st.integers(0, 700), min_size=1, max_size=8), sizes)
def test_any_h264_units_round_trip(lengths, size):
    data = join_units([b"\x41" + bytes([index + 1]) * n for index, n in enumerate(lengths)])
    payloads = packetize("H264", data, size)
    assert max(map(len, payloads)) <= size
    assert format_for(VIDEO["H264"]).depacketize(payloads) == data


@given(st.lists(st.integers(0, 400), min_size=1, max_size=8), sizes)
def test_any_av1_obus_round_trip(lengths, size):
    def obu(n):
        return b"\x32" + bytes([n] if n < 128 else [n & 127 | 128, n >> 7]) + b"x" * n

    data = b"\x12\0" + b"".join(map(obu, lengths))
    payloads = packetize("AV1", data, size)
    assert max(map(len, payloads)) <= size
    assert format_for(VIDEO["AV1"]).depacketize(payloads) == data
    if all(lengths):
        assert [bool(p[0] & 0x40) for p in payloads] == [True] * (len(payloads) - 1) + [False]


def test_an_av1_keyframe_is_known_without_its_flag():
    for frame in samples.video_frames("AV1"):
        first = packetize("AV1", frame.data, 100)[0]
        assert starts_keyframe(VIDEO["AV1"], bytes([first[0] & ~8]) + first[1:]) == frame.keyframe


@each_codec
@given(junk=st.lists(st.binary(max_size=30), max_size=4), cut=st.integers(0, 24))
def test_junk_raises_only_our_error(name, junk, cut):
    payload_format = format_for(VIDEO[name])
    frame = samples.video_frames(name)[0].data[:cut] + b"".join(junk)
    for payload in junk:
        payload_format.starts_frame(payload)
        payload_format.starts_keyframe(payload)
        assert max(payload_format.picture_fields(payload)) < max(1, len(payload))
    payload_format.is_keyframe(frame)
    for call in (
        lambda: payload_format.depacketize(junk),
        lambda: payload_format.packetize(frame, 16, 0),
        lambda: picture_size(VIDEO[name], frame),
        lambda: opus_samples(frame),
        lambda: TelephoneEvent.parse(frame),
    ):
        try:
            call()
        except PayloadError:
            pass


@pytest.mark.parametrize("milliseconds", ["2.5", "10", "20", "60", "120"])
@pytest.mark.parametrize("bitrate", [8000, 24000, 96000])
def test_opus_lengths_match_libopus(milliseconds, bitrate):
    encoder = av.CodecContext.create("libopus", "w")
    encoder.sample_rate, encoder.format, encoder.layout = 48000, "s16", "mono"
    encoder.bit_rate = bitrate
    encoder.options = {"frame_duration": milliseconds, "application": "voip"}
    packets = encoder.encode(samples.tone(440, 0.25))
    assert {opus_samples(bytes(packet)) for packet in packets} == {float(milliseconds) * 48}
    assert format_for(OPUS).packetize(bytes(packets[0]), 1500, 0) == [bytes(packets[0])]


def test_telephone_event_of_rfc_4733_figure_3():
    event = TelephoneEvent(event=1, end=True, volume=20, duration=1760)
    assert event.serialize() == bytes.fromhex("01 94 06e0")


@given(st.integers(0, 255), st.booleans(), st.integers(0, 63), st.integers(0, 0xFFFF))
def test_telephone_events_round_trip(event, end, volume, duration):
    original = TelephoneEvent(event, end, volume, duration)
    assert TelephoneEvent.parse(original.serialize()) == original


def test_h265_packets_wrapped_in_one_another_hold_nothing():
    # Each PACI packet carries a start code, and then the next.
    payload = bytes.fromhex("6400000001") * 5000 + b"\x26\x01\x80"
    assert not starts_keyframe(VIDEO["H265"], payload)
    assert format_for(VIDEO["H265"]).depacketize([payload]) == b""


def test_only_the_latest_of_many_small_parameter_sets_are_kept():
    # Each has another id, as an Exp-Golomb code of 17 bits.
    sets = [b"\x68" + (number << 7 | 1).to_bytes(3) for number in range(256, 512)]
    form = format_for(VIDEO["H264"])
    form.remember(sets)
    assert form.parameter_sets() == sets[-MAX_KEPT_SETS:]
