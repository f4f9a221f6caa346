import io
import struct

import attrs
import av
import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from trio_rtc import ClosedError, Codec, EncodedFrame, media
from trio_rtc.media import _ivf, _ogg

from . import samples


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


async def read(opener, path, frames=None):
    frames = [] if frames is None else frames
    async with opener(path) as reader:
        async for frame in reader:
            assert frame.codec == reader.codec
            frames.append(frame)
    return frames


async def write(opener, path, frames):
    async with opener(path) as writer:
        for frame in frames:
            await writer.send(frame)
    return writer.frames_skipped


@pytest.mark.parametrize("name", ["VP8", "VP9", "AV1"])
async def test_reads_ffmpegs_ivf(name, path):
    path.write_bytes(samples.video_file(name))
    assert await read(media.open_ivf_reader, path) == samples.video_frames(name)


async def test_reads_ffmpegs_ogg_and_a_chain_of_them(path):
    path.write_bytes(samples.ogg_file())
    assert await read(media.open_ogg_reader, path) == samples.opus_frames()
    path.write_bytes(samples.ogg_file() * 2)
    frames = await read(media.open_ogg_reader, path)
    assert [frame.data for frame in frames] == [frame.data for frame in samples.opus_frames()] * 2
    assert frames[-1].timestamp == 960 * (len(frames) - 1)


async def test_reads_the_opus_of_an_ogg_with_video_and_long_tags(path):
    samples.write_file(str(path), format="ogg", video="VP8", audio="libopus")
    assert len(await read(media.open_ogg_reader, path)) == 51
    with av.open(str(path), "w", format="ogg") as container:
        container.metadata["comment"] = "x" * 200_000
        stream = container.add_stream("libopus", 48000, layout="mono")
        container.mux(stream.encode(samples.tone(440, 1)) + stream.encode(None))
    assert len(await read(media.open_ogg_reader, path)) == 51


@pytest.mark.parametrize("name", ["VP8", "VP9", "H264", "AV1"])
async def test_ffmpeg_decodes_our_ivf(name, path):
    frames = [attrs.evolve(f, timestamp=f.timestamp + 2**33) for f in samples.video_frames(name)]
    assert await write(media.open_ivf_writer, path, frames) == 0
    pictures = samples.decode_file(path, "video")
    assert [(samples.index_of(p), p.time) for p in pictures] == [(n, n / 25) for n in range(25)]
    assert struct.unpack_from("<HHIII", path.read_bytes(), 12) == (160, 120, 90000, 1, 25)
    assert [f.data for f in await read(media.open_ivf_reader, path)] == [f.data for f in frames]


async def test_ivf_leaves_out_what_could_not_be_decoded(path):
    frames = samples.video_frames("VP8")
    broken_keyframe = attrs.evolve(frames[0], data=bytes(20))
    after_gap = attrs.evolve(frames[15], follows_gap=True)
    other_codec = samples.video_frames("VP9")[0]
    given_frames = [broken_keyframe, *frames[8:13], after_gap, *frames[16:23], other_codec]
    assert await write(media.open_ivf_writer, path, given_frames) == 9
    assert list(map(samples.index_of, samples.decode_file(path, "video"))) == [
        *(10, 11, 12),
        *(20, 21, 22),
    ]


async def test_ogg_keeps_the_length_of_losses_and_closes_up_jumps(path):
    frames = [attrs.evolve(f, received_at=f.timestamp / 48000) for f in samples.opus_frames()[:150]]
    shifted = [attrs.evolve(f, timestamp=f.timestamp + 360) for f in frames[100:125]]
    jumped = [attrs.evolve(f, timestamp=f.timestamp + 2**31) for f in frames[125:]]
    junk = [attrs.evolve(frames[49], data=b"\x03"), frames[48]]
    assert await write(media.open_ogg_writer, path, frames[:50] + junk + shifted + jumped) == 2
    sound = samples.mono(samples.decode_file(path, "audio"))
    assert len(sound) == 3 * 48000 + 360 - 312
    assert samples.pitch(sound[-20000:]) == pytest.approx(440, abs=3)


async def test_jumping_timestamps_cannot_inflate_a_recording(path):
    frames = [
        attrs.evolve(frame, timestamp=9 * 48000 * n, received_at=n / 50)
        for n, frame in enumerate(samples.opus_frames())
    ]
    await write(media.open_ogg_writer, path, frames)
    assert (await read(media.open_ogg_reader, path))[-1].timestamp <= (3 + 10) * 48000


@pytest.mark.parametrize(
    ("opener", "kind"), [(media.open_ivf_writer, "video"), (media.open_ogg_writer, "audio")]
)
async def test_a_cancelled_recording_is_whole(opener, kind, path):
    frames = samples.video_frames("VP8") if kind == "video" else samples.opus_frames()
    with trio.CancelScope() as scope:
        async with opener(path) as writer:
            for index, frame in enumerate(frames):
                if index == 17:
                    scope.cancel()
                await writer.send(frame)
    assert scope.cancelled_caught
    assert len(samples.decode_file(path, kind)) == 17
    reader = media.open_ivf_reader if kind == "video" else media.open_ogg_reader
    assert len(await read(reader, path)) == 17
    with pytest.raises(ClosedError):
        await writer.send(frames[0])


async def test_empty_recordings_can_be_read(path):
    await write(media.open_ivf_writer, path, [])
    assert await read(media.open_ivf_reader, path) == []
    await write(media.open_ogg_writer, path, [])
    assert await read(media.open_ogg_reader, path) == []


async def test_the_wrong_codec_for_a_file_is_named(path):
    pcmu = EncodedFrame(data=bytes(160), timestamp=0, codec=Codec("audio/PCMU", 8000))
    for opener in (media.open_ivf_writer, media.open_ogg_writer):
        with pytest.raises(ValueError, match="audio/PCMU"):
            await write(opener, path, [pcmu])
        with pytest.raises(ValueError, match="needs a codec"):
            await write(opener, path, [attrs.evolve(pcmu, codec=None)])
    assert await write(media.open_ogg_writer, path, [samples.opus_frames()[0], pcmu]) == 1


def ogg_pages():
    return [b"OggS" + page for page in samples.ogg_file().split(b"OggS")[1:]]


def surround():
    file = io.BytesIO()
    samples.write_file(file, format="ogg", audio="libopus", layout="5.1", seconds=0.1)
    return file.getvalue()


def vp8_with(offset, data):
    file = samples.video_file("VP8")
    return file[:offset] + data + file[offset + len(data) :]


IVF, OGG = media.open_ivf_reader, media.open_ogg_reader


@pytest.mark.parametrize(
    ("opener", "make", "good", "message"),
    [
        (IVF, lambda: b"", 0, "not an IVF file"),
        (IVF, samples.ogg_file, 0, "not an IVF file"),
        (IVF, lambda: samples.video_file("VP8")[:20], 0, "header is cut short"),
        (IVF, lambda: vp8_with(8, b"HEVC"), 0, "HEVC"),
        (IVF, lambda: vp8_with(16, bytes(4)), 0, "time base"),
        (IVF, lambda: vp8_with(32, b"\xff" * 4), 0, "damaged after 0 frames"),
        (IVF, lambda: samples.video_file("VP8")[:-1], 24, "cut short after 24 frames"),
        (IVF, lambda: samples.video_file("VP8") + b"\0", 25, "cut short after 25 frames"),
        (OGG, lambda: b"", 0, "no Ogg Opus stream"),
        (OGG, lambda: samples.video_file("VP8"), 0, "not an Ogg file"),
        (OGG, surround, 0, "6 channels"),
        (OGG, lambda: samples.ogg_file()[:-1], 150, "cut short in the page"),
        (OGG, lambda: b"".join(ogg_pages()[:3]), 50, "last page is missing"),
        (OGG, lambda: b"".join(ogg_pages()[:3] + ogg_pages()[4:]), 50, "page 3 is missing"),
        (OGG, lambda: samples.ogg_file()[:-4] + b"oops", 150, "is damaged"),
    ],
)
async def test_a_bad_file_gives_its_good_frames_then_says_why(opener, make, good, message, path):
    path.write_bytes(make())
    frames = []
    with pytest.raises(media.MediaFileError, match=message) as caught:
        await read(opener, path, frames)
    assert repr(str(path)) in str(caught.value)
    assert len(frames) == good


async def test_a_missing_file_and_a_closed_reader(path):
    with pytest.raises(FileNotFoundError):
        await read(IVF, path)
    path.write_bytes(samples.video_file("VP8"))
    async with IVF(path) as reader:
        await reader.receive()
    with pytest.raises(ClosedError):
        await reader.receive()


@given(st.lists(st.sampled_from([1, 254, 255, 256, 510, 1275, 61440]), max_size=12))
def test_ogg_packets_of_any_size_round_trip(sizes):
    frames = [
        EncodedFrame(data=b"\xf8" * size, timestamp=960 * n, codec=samples.OPUS, keyframe=True)
        for n, size in enumerate(sizes)
    ]
    file = io.BytesIO()
    muxer = _ogg.OggMuxer(file)
    assert all(muxer.write(frame, samples.OPUS) for frame in frames)
    muxer.finish()
    assert list(_ogg.read_ogg(io.BytesIO(file.getvalue()))[1]) == frames


@given(st.integers(0, 120), st.binary(max_size=12))
def test_damage_raises_only_our_error(offset, junk):
    def damage(data):
        return data[:offset] + junk + data[offset + len(junk) :]

    def with_checksum(page):
        return page[:22] + _ogg._checksum(page) + page[26:]

    ogg = b"".join(with_checksum(damage(page)[: len(page)]) for page in ogg_pages())
    for parse, data in ((_ivf.read_ivf, damage(samples.video_file("AV1"))), (_ogg.read_ogg, ogg)):
        try:
            assert all(frame.data for frame in parse(io.BytesIO(data))[1])
        except media.MediaFileError:
            pass
