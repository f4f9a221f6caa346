"""Media made and checked by FFmpeg's libraries, for tests to compare ours against."""

import functools
import io
from fractions import Fraction

import av
import numpy

from trio_rtc._model.media import Codec, EncodedFrame

OPUS = Codec("audio/opus", 48000, channels=2)
VIDEO = {
    "VP8": Codec("video/VP8", 90000),
    "VP9": Codec("video/VP9", 90000),
    "H264": Codec("video/H264", 90000, parameters={"packetization-mode": "1"}),
    "AV1": Codec("video/AV1", 90000),
    "H265": Codec("video/H265", 90000),
}
X265 = "log-level=none:info=0:pools=none:frame-threads=1:scenecut=0"
ENCODERS = {
    "VP8": ("libvpx", {"deadline": "realtime"}),
    "VP9": ("libvpx-vp9", {"deadline": "realtime", "cpu-used": "8", "lag-in-frames": "0"}),
    "H264": ("libx264", {"preset": "veryfast", "bf": "0", "sc_threshold": "0", "slices": "2"}),
    "AV1": ("libsvtav1", {"preset": "11", "svtav1-params": "pred-struct=1:lp=1"}),
    "H265": ("libx265", {"preset": "ultrafast", "x265-params": X265 + ":bframes=0:open-gop=0"}),
}
DECODERS = {"VP8": "vp8", "VP9": "vp9", "H264": "h264", "AV1": "libdav1d", "H265": "hevc"}
RAW_FORMATS = {"H264": "h264", "H265": "hevc"}
RATE = 25


def picture(index, size=(160, 120), *, noise=24):
    """A grey that tells the index, under noise that makes frames several packets long."""
    width, height = size
    grain = numpy.random.default_rng(index).integers(-noise, noise + 1, (height, width))
    planes = numpy.full((height * 3 // 2, width), 128, numpy.uint8)
    planes[:height] = 40 + 4 * (index % 40) + grain
    return av.VideoFrame.from_ndarray(planes, "yuv420p")


def blocks(index, size=(160, 120)):
    """Coarse noise, which no quantizer makes cheap."""
    width, height = size
    greys = numpy.random.default_rng(index).integers(
        16, 236, (height // 4, width // 4), numpy.uint8
    )
    return av.VideoFrame.from_ndarray(greys.repeat(4, 0).repeat(4, 1), "gray")


@functools.cache
def _landscape(seed):
    """Noise with the spectrum of a photograph."""
    across, down = numpy.fft.rfftfreq(512), numpy.fft.fftfreq(512)[:, None]
    noise = numpy.fft.rfft2(numpy.random.default_rng(seed).normal(size=(512, 512)))
    field = numpy.fft.irfft2(noise / (numpy.hypot(across, down) + 0.01) ** 1.4)
    return 128 + 35 * field / field.std()


def scene(index, size=(192, 128), *, seed=0):
    """Like a camera's picture: two layers that pan past each other."""
    width, height = size
    near, far = (
        numpy.roll(_landscape(seed + layer), step * index, layer)[:height, :width]
        for layer, step in enumerate((1, 2))
    )
    planes = numpy.full((height * 3 // 2, width), 128, numpy.uint8)
    planes[:height] = (0.7 * near + 0.7 * far - 51).clip(16, 235)
    return av.VideoFrame.from_ndarray(planes, "yuv420p")


def index_of(frame):
    luma = frame.to_ndarray(format="yuv420p")[: frame.height]
    return round((luma.mean() - 40) / 4)


def tone(frequency, seconds, rate=48000, layout="mono"):
    samples = 8000 * numpy.sin(2 * numpy.pi * frequency * numpy.arange(int(seconds * rate)) / rate)
    planes = numpy.tile(samples.astype(numpy.int16), (av.AudioLayout(layout).nb_channels, 1))
    frame = av.AudioFrame.from_ndarray(planes, "s16p", layout)
    frame.sample_rate = rate
    return frame


def mono(frames, rate=48000):
    """The frames' sound as one array."""
    resampler = av.AudioResampler("s16", "mono", rate)
    parts = [part for frame in [*frames, None] for part in resampler.resample(frame)]
    return numpy.concatenate([part.to_ndarray()[0] for part in parts]).astype(float)


def pitch(samples, rate=48000):
    return numpy.abs(numpy.fft.rfft(samples)).argmax() * rate / len(samples)


def loud_span(samples, rate=48000):
    """When sound begins and ends, in seconds."""
    loud = numpy.flatnonzero(numpy.abs(samples) > 2000)
    return loud[0] / rate, loud[-1] / rate


def write_file(
    target, *, format=None, video=None, audio=None, seconds=1, rate=48000, layout="mono", **options
):
    """A file with pictures in one of `VIDEO` and a 440 Hz tone from the encoder named."""
    size = options.pop("size", (160, 120))
    pix_fmt = options.pop("pix_fmt", "yuv420p")
    audio_bitrate = options.pop("audio_bitrate", 0)
    with av.open(target, "w", format=format) as container:
        if video:
            name, defaults = ENCODERS[video]
            pictures = container.add_stream(name, RATE, {**defaults, "g": "10", **options})
            context = pictures.codec_context
            context.width, context.height, context.pix_fmt = *size, pix_fmt
        if audio:
            sound = container.add_stream(audio, rate, layout=layout, bit_rate=audio_bitrate)
            frame = tone(440, seconds, rate, layout)
            frame.pts, frame.time_base = 0, Fraction(1, rate)
            container.mux(sound.encode(frame) + sound.encode(None))
        if video:
            for index in range(round(seconds * RATE)):
                container.mux(pictures.encode(picture(index, size)))
            container.mux(pictures.encode(None))


@functools.cache
def video_file(name):
    """One second of video, with a keyframe every ten frames: IVF, or else Annex B."""
    file = io.BytesIO()
    write_file(file, format=RAW_FORMATS.get(name, "ivf"), video=name)
    return file.getvalue()


@functools.cache
def video_frames(name):
    with av.open(io.BytesIO(video_file(name))) as container:
        packets = [packet for packet in container.demux() if packet.size]
        return [
            EncodedFrame(
                data=bytes(packet),
                timestamp=index * 90000 // RATE,
                codec=VIDEO[name],
                keyframe=index % 10 == 0,
            )
            for index, packet in enumerate(packets)
        ]


@functools.cache
def coded_frames(name, first, count, size=(160, 120), b_frames=0):
    """Pictures ``first`` and on, in decoding order. With B-frames, later keyframes are open."""
    context = av.CodecContext.create(ENCODERS[name][0], "w")
    context.width, context.height, context.pix_fmt = *size, "yuv420p"
    context.time_base, context.framerate = Fraction(1, RATE), RATE
    options = {**ENCODERS[name][1], "g": "10"}
    if b_frames:
        pattern = f"bframes={b_frames}:b-adapt=0:open-gop=1:repeat-headers=1"
        options |= (
            {"x264-params": pattern} if name == "H264" else {"x265-params": f"{X265}:{pattern}"}
        )
    context.options = options
    packets = []
    for index in range(first, first + count):
        frame = picture(index, size, noise=4)
        frame.pts = index
        packets += context.encode(frame)
    return [
        EncodedFrame(
            data=bytes(each),
            timestamp=each.pts * 90000 // RATE,
            codec=VIDEO[name],
            keyframe=each.is_keyframe,
        )
        for each in packets + context.encode(None)
    ]


@functools.cache
def ogg_file(seconds=3):
    file = io.BytesIO()
    write_file(file, format="ogg", audio="libopus", seconds=seconds)
    return file.getvalue()


@functools.cache
def opus_frames(seconds=3):
    with av.open(io.BytesIO(ogg_file(seconds))) as container:
        packets = [bytes(packet) for packet in container.demux() if packet.size]
    return [
        EncodedFrame(data=data, timestamp=960 * index, codec=OPUS, keyframe=True)
        for index, data in enumerate(packets)
    ]


def decode_video(name, frames):
    context = av.CodecContext.create(DECODERS[name], "r")
    context.thread_count = 1
    packets = [av.Packet(frame.data) for frame in frames]
    return [decoded for packet in [*packets, None] for decoded in context.decode(packet)]


def decode_audio(frames, decoder="libopus", rate=48000):
    context = av.CodecContext.create(decoder, "r")
    context.sample_rate, context.layout = rate, "mono"
    return mono([part for frame in frames for part in context.decode(av.Packet(frame.data))])


def decode_file(path, kind):
    with av.open(str(path)) as container:
        return list(container.decode(**{kind: 0}))


def voice(seconds, rate=16000):
    """A vowel that never pauses, and whose pitch and loudness keep changing."""
    time = numpy.arange(round(seconds * rate)) / rate
    phase = 2 * numpy.pi * (140 * time + 2 * numpy.sin(9 * time))
    buzz = sum(numpy.sin(harmonic * phase) / harmonic for harmonic in range(1, 15))
    return (buzz * (4000 + 2000 * numpy.sin(23 * time))).astype(numpy.int16)


def encode_audio(sound, encoder="libopus", rate=16000, milliseconds=20, **options):
    """FFmpeg's packets for mono samples."""
    context = av.CodecContext.create(encoder, "w")
    context.sample_rate, context.layout, context.format = rate, "mono", "s16"
    if encoder == "libopus":
        context.bit_rate = 32000
        context.options = {"frame_duration": str(milliseconds), **options}
    packets, size = [], rate * milliseconds // 1000
    for start in range(0, len(sound) - size + 1, size):
        frame = av.AudioFrame.from_ndarray(sound[None, start : start + size], "s16", "mono")
        frame.sample_rate, frame.pts = rate, start
        packets += map(bytes, context.encode(frame))
    return packets


def loudness(sound, size):
    """The deviation of each whole block of samples."""
    return sound[: len(sound) // size * size].reshape(-1, size).std(axis=1)
