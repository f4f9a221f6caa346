"""What the peer sees and hears of a played file, compared with what FFmpeg 8 itself makes of it."""

import os
import subprocess

import av
import numpy
import pytest
import trio

from tests.lab.requirements import require_program
from tests.media import samples
from tests.media.conftest import collect, no_threads, open_link  # noqa: F401
from trio_rtc import media

pytestmark = pytest.mark.usefixtures("autojump_clock")

# Flat patches of colour, no two alike, with a white square that moves.
PATCHES = (
    "-f lavfi -i nullsrc=s=192x128:r=25:d=0.48,format=gbrp,geq=r=40+60*floor(X/48)"
    ":g=30+60*floor(Y/32):b=220-70*floor(X/64)[a];color=white:s=16x16:r=25[b];"
    "[a][b]overlay=x=n*12:y=48:shortest=1:format=gbrp"
)
X264 = "-c:v libx264 -preset veryfast -crf 10 -bf 0"
X265 = f"-c:v libx265 -preset ultrafast -crf 10 -x265-params {samples.X265}"
VP8, VP9 = "-c:v libvpx -b:v 2M", "-c:v libvpx-vp9 -b:v 2M -deadline realtime"
YUV = "-vf format=yuv420p"
TONE = "-f lavfi -i sine=440:r=48000:d=0.5"


def colours(options, pixels="yuv420p"):
    return f"-vf scale={options},format={pixels}"


def ffmpeg(arguments, folder):
    program = require_program(os.environ.get("TRIO_RTC_FFMPEG8", "ffmpeg8"))
    command = [program, "-nostdin", "-v", "error", *arguments.split()]
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout


def make(folder, *steps):
    """Each step is a command line that ends in a file's name. The last is the file to play."""
    for step in steps:
        ffmpeg(step, folder)
    return folder / steps[-1].split()[-1]


def shown_by_ffmpeg(path, filters="null", stream=""):
    """The time and the RGB pixels of each picture."""
    chain = f"{filters},scale=iw*sar:ih,setsar=1,format=rgb24"
    form = "-fps_mode passthrough -enc_time_base demux -c:v rawvideo -an"
    ffmpeg(f"-i {path.name} {stream} -vf {chain} {form} shown.nut", path.parent)
    pictures = samples.decode_file(path.parent / "shown.nut", "video")
    return [(each.time, each.to_ndarray()) for each in pictures]


async def play(open_link, path, *names):  # noqa: F811
    async with open_link(*names) as link, trio.open_nursery() as nursery:
        audio = collect(nursery, link.audio_track.frames)
        video = collect(nursery, link.video_track.frames)
        await media.play_file(path, audio=link.audio, video=link.video)
        await link.hang_up()
    return audio, video


def as_a_peer_sees(picture):
    """A peer heeds the matrix and the range that the stream states, and nothing else."""
    matrix = {1: "ITU709"}.get(picture.colorspace, "ITU601")
    levels = "JPEG" if picture.color_range == 2 else "MPEG"
    return picture.to_ndarray(format="rgb24", src_colorspace=matrix, src_color_range=levels)


def check_pictures(video, wanted, tolerance=4):
    name = video[0].codec.mime_type.partition("/")[2]
    seen = list(map(as_a_peer_sees, samples.decode_video(name, video)))
    assert [each.shape for each in seen] == [each.shape for _, each in wanted]
    times = [(frame.timestamp - video[0].timestamp) / 90000 for frame in video]
    assert times == pytest.approx([time - wanted[0][0] for time, _ in wanted], abs=0.002)
    for ours, (_, theirs) in zip(seen, wanted, strict=True):
        error = numpy.abs(ours.astype(float) - theirs)
        assert error.mean() < tolerance
        assert (error.max(axis=2) > 100).mean() < 0.004  # the square is in its place


def remuxed(before="", after="", suffix="mp4"):
    return f"{PATCHES} {YUV} {X264} plain.mp4", f"{before} -i plain.mp4 -c copy {after} a.{suffix}"


def encoded(options, suffix="mp4"):
    return (f"{PATCHES} {options} a.{suffix}",)


# The steps that make each file, and the codec that it is to arrive in.
FILES = {
    "plain": (remuxed(), "H264"),
    **{f"turned {a}": (remuxed(f"-display_rotation {a}"), "VP8") for a in (90, 180, 270, 30)},
    "mirrored": (remuxed("-display_hflip"), "VP8"),
    "flipped": (remuxed("-display_vflip"), "VP8"),
    "turned and mirrored": (remuxed("-display_rotation 90 -display_hflip"), "VP8"),
    "turned and flipped": (remuxed("-display_rotation 90 -display_vflip"), "VP8"),
    "turned in Matroska": (remuxed("-display_rotation 90", suffix="mkv"), "VP8"),
    "turned by the codec": (
        remuxed(after="-bsf:v h264_metadata=display_orientation=insert:rotate=180", suffix="ts"),
        "VP8",
    ),
    "wide pixels": (encoded(f"{YUV},setsar=4/3 {X264}", "ts"), "VP8"),
    "narrow pixels": (encoded(f"{YUV},setsar=2/3 {VP9}", "webm"), "VP8"),
    "wide by the container": (remuxed(after="-aspect 2"), "VP8"),
    "wide and turned": (remuxed("-display_rotation 90", "-aspect 3/4"), "VP8"),
    "cropped by the codec": (encoded(f"{YUV},crop=180:100:0:0 {X264}"), "H264"),
    "BT.709": (encoded(f"{colours('out_color_matrix=bt709')} {X264}"), "H264"),
    "BT.709, transcoded": (encoded(f"{colours('out_color_matrix=bt709')} {X264} -bf 2"), "VP8"),
    "full range": (encoded(f"{colours('out_range=full')} {X264}"), "H264"),
    "full range in VP9": (encoded(f"{colours('out_range=full')} {VP9}", "webm"), "VP8"),
    "Motion JPEG": (encoded("-c:v mjpeg -q:v 2 -pix_fmt yuvj422p", "avi"), "VP8"),
    "10 bits": (encoded(f"{colours('out_color_matrix=bt709', 'yuv420p10le')} {X264}"), "VP8"),
    "RGB": (encoded("-c:v png", "mov"), "VP8"),
    "grey": (encoded("-c:v ffv1 -pix_fmt gray", "mkv"), "VP8"),
    "GIF": (encoded("-vf split[a][b];[a]palettegen[p];[b][p]paletteuse", "gif"), "VP8"),
    "B-frames": (encoded(f"{YUV} {X264} -bf 3 -b_strategy 0"), "VP8"),
    "B-frames without times": (encoded(f"{YUV} {X264} -bf 3 -b_strategy 0", "avi"), "VP8"),
    "variable rate": (encoded(f"{YUV},setpts=N*N {X264} -fps_mode passthrough"), "H264"),
    "variable rate, transcoded": (
        encoded(f"{YUV},setpts=N*N {X264} -bf 2 -fps_mode passthrough", "mkv"),
        "VP8",
    ),
    "edit list": (remuxed("-ss 0.2"), "VP8"),
    "start offset": (remuxed(after="-output_ts_offset 5000", suffix="mkv"), "H264"),
    "H.265 in MP4": (encoded(f"{YUV} {X265}:bframes=0 -tag:v hvc1"), "H265"),
    "H.265 in MPEG-TS": (encoded(f"{YUV} {X265}:bframes=0", "ts"), "H265"),
    "H.265 with B-frames": (encoded(f"{YUV} {X265}", "mkv"), "VP8"),
}


@pytest.mark.parametrize("case", FILES)
async def test_the_peer_sees_what_ffmpeg_shows(open_link, tmp_path, case):  # noqa: F811
    steps, name = FILES[case]
    path = make(tmp_path, *steps)
    _, video = await play(open_link, path)
    assert video[0].codec.mime_type == f"video/{name}"
    check_pictures(video, shown_by_ffmpeg(path))


@pytest.mark.parametrize("suffix", ["mkv", "mp4"])
async def test_a_containers_cropping_is_applied(open_link, tmp_path, suffix):  # noqa: F811
    path = make(tmp_path, *remuxed(suffix="mkv", after="-write_crc32 0 -aspect 2"))
    data = path.read_bytes()
    # FFmpeg writes cropping only when it copies it. So it replaces the display's size and unit.
    start = data.index(b"\x54\xb0")
    end = data.index(b"\x54\xb2", start) + 4
    cropping = bytes.fromhex("54cc8130 54bb8120 54dd8100")
    assert len(cropping) == end - start
    path.write_bytes(data[:start] + cropping + data[end:])
    path = make(tmp_path, f"-i a.mkv -c copy b.{suffix}")
    wanted = shown_by_ffmpeg(path)
    assert wanted[0][1].shape == (96, 144, 3)
    check_pictures((await play(open_link, path))[1], wanted)


@pytest.mark.parametrize("codec", [X264, "-c:v mpeg2video -q:v 2"])
@pytest.mark.parametrize("order", ["tff", "bff"])
async def test_interlaced_pictures_have_no_combs(open_link, tmp_path, codec, order):  # noqa: F811
    path = make(tmp_path, *encoded(f"{YUV},interlace={order}:0 {codec} -flags +ildct", "mkv"))
    check_pictures((await play(open_link, path))[1], shown_by_ffmpeg(path, "bwdif=send_frame"))


async def test_colours_that_only_the_container_states_are_heeded(open_link, tmp_path):  # noqa: F811
    original = shown_by_ffmpeg(make(tmp_path, *remuxed()))  # FFmpeg itself takes VP8 for BT.601.
    path = make(tmp_path, *encoded(f"{colours('out_color_matrix=bt709')} {VP8}", "webm"))
    check_pictures((await play(open_link, path))[1], original)


@pytest.mark.parametrize("transfer", ["smpte2084", "arib-std-b67", "bt709"])
async def test_hdr_and_wide_colours_look_like_the_original(open_link, tmp_path, transfer):  # noqa: F811
    original = shown_by_ffmpeg(make(tmp_path, *remuxed()))
    wide = f"in_primaries=bt709:in_transfer=bt709:out_primaries=bt2020:out_transfer={transfer}"
    wide = colours(f"{wide}:out_color_matrix=bt2020", "yuv420p10le")
    _, video = await play(open_link, make(tmp_path, *encoded(f"{wide} {X265}", "mov")))
    check_pictures(video, original, tolerance=7)  # Highlights are dimmed to make room.


async def test_the_default_streams_are_played(open_link, tmp_path):  # noqa: F811
    inputs = f"-f lavfi -i color=s=320x240:d=0.5 {PATCHES} -f lavfi -i sine=900:d=0.5 {TONE}"
    marks = "-disposition 0 -disposition:1 default -disposition:3 default"
    path = make(tmp_path, f"{inputs} -map 0 -map 1 -map 2 -map 3 {marks} {YUV} {X264} a.mp4")
    audio, video = await play(open_link, path)
    check_pictures(video, shown_by_ffmpeg(path))
    assert samples.pitch(samples.decode_audio(audio)) == pytest.approx(440, abs=3)


@pytest.mark.parametrize("suffix", ["mp3", "m4a", "flac"])
async def test_cover_art_is_not_video(open_link, tmp_path, suffix):  # noqa: F811
    cover = f"{TONE} -i cover.png -map 0 -map 1 -c:v copy -disposition:v attached_pic a.{suffix}"
    audio, video = await play(open_link, make(tmp_path, f"{PATCHES} -frames:v 1 cover.png", cover))
    assert video == []
    start, end = samples.loud_span(samples.decode_audio(audio))
    assert end - start == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("codec", ["aac", "libopus"])
@pytest.mark.parametrize("delay", [0.7, -0.7])
async def test_a_stream_that_starts_later_stays_in_step(open_link, tmp_path, codec, delay):  # noqa: F811
    inputs = f"-itsoffset {max(-delay, 0)} {PATCHES} -itsoffset {max(delay, 0)} {TONE}"
    options = f"{YUV} {X264} -fps_mode passthrough -c:a {codec}"
    audio, video = await play(open_link, make(tmp_path, f"{inputs} {options} a.mp4"))
    heard_at = audio[0].received_at + samples.loud_span(samples.decode_audio(audio))[0]
    assert heard_at - video[0].received_at == pytest.approx(delay, abs=0.05)


@pytest.mark.parametrize(
    ("layout", "codec"),
    [("5.1", "aac"), ("5.1(side)", "ac3"), ("7.1", "libopus"), ("quad", "flac"), ("3.0", "flac")],
)
async def test_each_channel_is_heard_where_ffmpeg_puts_it(open_link, tmp_path, layout, codec):  # noqa: F811
    pitches = [300 + 200 * n for n in range(av.AudioLayout(layout).nb_channels)]
    tones = "|".join(f"0.3*sin(2*PI*{pitch}*t)" for pitch in pitches)
    path = make(tmp_path, f"-f lavfi -i aevalsrc={tones}:c={layout}:s=48000:d=1 -c:a {codec} a.mka")
    audio, _ = await play(open_link, path)
    decoder = av.CodecContext.create("libopus", "r")
    decoder.layout = "stereo"
    ours = [f.to_ndarray()[0] for each in audio for f in decoder.decode(av.Packet(each.data))]
    theirs = numpy.frombuffer(ffmpeg("-i a.mka -ac 2 -f s16le -", tmp_path), "<i2")

    def levels(sound):
        spectrum = numpy.fft.rfft(sound.reshape(-1, 2)[12000:36000], axis=0)
        return numpy.abs(spectrum[[pitch // 2 for pitch in pitches]]) / 12000 / 32768

    assert levels(numpy.concatenate(ours)) == pytest.approx(levels(theirs), abs=0.02)
