"""The page of examples/room.py, as a visitor uses it and as they see it."""

import trio

from tests.lab.waiting import eventually

# Replaces the camera with a small, slow one whose picture has enough in it to use the bitrate.
_CAMERA = """() => {
  const canvas = Object.assign(document.createElement("canvas"), {width: 480, height: 270});
  const pen = canvas.getContext("2d"), hue = 360 * Math.random();
  setInterval(() => {
    pen.fillStyle = `hsl(${hue} 30% 30%)`;
    pen.fillRect(0, 0, 480, 270);
    for (let ball = 1, time = performance.now() / 3000; ball < 30; ball++) {
      pen.fillStyle = `hsl(${hue + 9 * ball} 50% ${25 + ball}%)`;
      const [x, y] = [Math.sin(time + ball ** 2), Math.cos(time + 5 * ball)];
      pen.beginPath();
      pen.arc(240 + 220 * x, 135 + 120 * y, 24, 0, 7);
      pen.fill();
    }
  }, 125);
  const raw = {noiseSuppression: false, echoCancellation: false};
  const capture = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
  navigator.mediaDevices.getUserMedia = async ({audio, video}) => new MediaStream([
    ...audio ? (await capture({audio: raw})).getTracks() : [],
    ...video ? canvas.captureStream().getTracks() : [],
  ]);
}"""
# Chromium's microphone hums too softly to be speech, until `setVolume`. Firefox runs no
# AudioContext without a sound card, so it keeps its own fake microphone, a loud tone.
_MICROPHONE = """() => {
  const context = new AudioContext({latencyHint: "playback"});
  const voice = new OscillatorNode(context), volume = new GainNode(context, {gain: 0.001});
  voice.connect(volume);
  voice.start();
  window.setVolume = gain => { volume.gain.value = gain };
  navigator.mediaDevices.getUserMedia = async () =>
    volume.connect(context.createMediaStreamDestination()).stream;
}"""
_TILES = """async () => {
  const stats = [...(await pc.getStats()).values()].filter(each => each.type == "inbound-rtp");
  const statsOf = ([track] = []) => stats.find(each => each.trackIdentifier == track?.id) ?? {};
  return Object.fromEntries([...document.querySelectorAll(".tile:not(.me)")].map(tile => {
    const [player, voice] = tile.querySelectorAll("video, audio");
    return [tile.querySelector("bdi").textContent, {
      marks: [...tile.classList],
      width: player.videoWidth,
      playing: !player.paused && !voice.paused && !voice.muted && voice.readyState > 1,
      video: statsOf(player.srcObject?.getVideoTracks()),
      audio: statsOf(voice.srcObject?.getAudioTracks()),
    }];
  }));
}"""
_MARKED = """mark => [...document.querySelectorAll(`.tile.${mark} bdi`)]
  .map(name => name.textContent.replace(" (you)", ""))"""
_NOTICE = "() => document.querySelector('#notice').innerText"


async def _slowly(probe, accept):
    """Asking often would take the time that the browsers need."""

    async def after_a_pause():
        await trio.sleep(0.25)
        return await probe()

    return await eventually(after_a_pause, accept)


class Visitor:
    def __init__(self, name, page):
        self.name, self.page = name, page

    @classmethod
    async def open(cls, name, browser, url, *, width=700, height=520):
        page = await browser.open_page(url, width=width, height=height)
        await page.wait_for("() => !!document.querySelector('#lobby')?.onsubmit")
        if browser.kind == "chromium":
            await page.call(_MICROPHONE)
        await page.call(_CAMERA)
        await page.call("name => { document.querySelector('#name').value = name }", name)
        return cls(name, page)

    async def join(self):
        await self.page.click("#start")
        await self.page.wait_for("() => !!document.querySelector('.tile.me')")

    async def tiles(self):
        """The others' tiles by name, each with the receiver's stats of its audio and video."""
        return await self.page.call(_TILES)

    async def sees_marked(self, mark, *names):
        """Wait until the tiles with this class, their own too, are those of `names`."""
        await _slowly(lambda: self.page.call(_MARKED, mark), lambda seen: {*seen} == {*names})

    async def sees_widths(self, widths):
        async def seen():
            return {name: tile["width"] for name, tile in (await self.tiles()).items()}

        await _slowly(seen, widths.__eq__)

    async def gets_media(self, *names):
        """Wait until just these others are shown and played, each with new frames and sound."""

        async def progress():
            return {
                name: (
                    tile["video"].get("framesDecoded", 0),
                    tile["audio"].get("totalAudioEnergy", 0),
                )
                for name, tile in (await self.tiles()).items()
                if tile["playing"] and "faceless" not in tile["marks"]
            }

        def has_risen(now):
            return now.keys() == first.keys() and all(
                frames >= first[name][0] + 10 and energy > first[name][1]
                for name, (frames, energy) in now.items()
            )

        first = await _slowly(progress, lambda now: now.keys() == {*names})
        await _slowly(progress, has_risen)

    async def is_told(self, words):
        await _slowly(lambda: self.page.call(_NOTICE), lambda notice: words in notice)
