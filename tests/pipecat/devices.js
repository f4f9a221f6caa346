// Pipecat's own page, client and transport, with devices that a test controls.
//
// By default the transport gets its devices from Daily's call machine, which it downloads. Its
// option `mediaManager` is the way round that. The page can't be given options, so an import map
// hands it this module in place of the transport's.
import { SmallWebRTCTransport as Stock } from "stock-transport";

function paint(colour, width, height) {
  const canvas = Object.assign(document.createElement("canvas"), { width, height });
  const context = canvas.getContext("2d");
  setInterval(() => {
    context.fillStyle = colour;
    context.fillRect(0, 0, width, height);
  }, 100);
  return () => canvas.captureStream().getVideoTracks()[0];
}

const sound = new AudioContext();
const oscillator = new OscillatorNode(sound);
const gain = oscillator.connect(new GainNode(sound, { gain: 0 }));
oscillator.start();
const film = { video: paint("#f00", 160, 120), screenVideo: paint("#00f", 320, 180) };

const rig = (window.rig = {
  messages: [],
  heard: [], // [time, pitch] for each 10 ms, with 0 for no tone
  video: Object.assign(document.createElement("video"), { autoplay: true, muted: true }),
  say(pitch) {
    if (pitch) oscillator.frequency.value = pitch;
    gain.gain.value = pitch ? 0.3 : 0;
  },
  sees() {
    const context = new OffscreenCanvas(1, 1).getContext("2d");
    context.drawImage(rig.video, 0, 0, 1, 1);
    return [rig.video.videoWidth, rig.video.videoHeight, ...context.getImageData(0, 0, 1, 1).data];
  },
});

// The share of the energy that is at one frequency. Concealment crosses zero at any rate.
function purity(samples, cyclesPerSample) {
  let [real, imaginary, energy] = [0, 0, 0];
  samples.forEach((value, i) => {
    real += value * Math.cos(2 * Math.PI * cyclesPerSample * i);
    imaginary += value * Math.sin(2 * Math.PI * cyclesPerSample * i);
    energy += value ** 2;
  });
  return (2 * (real ** 2 + imaginary ** 2)) / (samples.length * energy);
}

async function listen(track) {
  for await (const piece of new MediaStreamTrackProcessor({ track, maxBufferSize: 500 }).readable) {
    const samples = new Float32Array(piece.numberOfFrames);
    piece.copyTo(samples, { planeIndex: 0, format: "f32-planar" });
    const rises = [];
    samples.forEach((value, i) => samples[i - 1] < 0 && value >= 0 && rises.push(i));
    const pitch = (piece.sampleRate * (rises.length - 1)) / (rises.at(-1) - rises[0]);
    const isTone = Math.max(...samples) > 0.05 && purity(samples, pitch / piece.sampleRate) > 0.7;
    rig.heard.push([Date.now() / 1000, isTone ? pitch : 0]);
    piece.close();
  }
}

class Devices {
  supportsScreenShare = true;
  isMicEnabled = true;
  isCamEnabled = false;
  isSharingScreen = false;
  selectedMic = {};
  selectedCam = {};
  selectedSpeaker = {};

  setClientOptions() {}
  async initialize() {}
  async connect() {}
  async disconnect() {}
  getAllMics = async () => [];
  getAllCams = async () => [];
  getAllSpeakers = async () => [];

  // The transport stops a connection's tracks when it is done with it, so those are replaced.
  #local = {};
  #track(name, make) {
    if (this.#local[name]?.readyState != "live") this.#local[name] = make();
    return this.#local[name];
  }
  tracks() {
    const microphone = () => gain.connect(sound.createMediaStreamDestination()).stream.getTracks()[0];
    const local = { audio: this.#track("audio", microphone) };
    if (this.isCamEnabled) local.video = this.#track("video", film.video);
    if (this.isSharingScreen) local.screenVideo = this.#track("screenVideo", film.screenVideo);
    return { local };
  }
  renew() {
    this.#local = {};
  }
  enableMic(on) {
    this.tracks().local.audio.enabled = this.isMicEnabled = on;
  }
  enableCam(on) {
    this.isCamEnabled = on;
    rig.transport.pc?.getSenders()[1].replaceTrack(this.tracks().local.video ?? null);
  }
  enableScreenShare(on) {
    this.isSharingScreen = on;
    rig.transport.pc?.getSenders()[2].replaceTrack(this.tracks().local.screenVideo ?? null);
  }
}

export class SmallWebRTCTransport extends Stock {
  constructor(options) {
    const waitForICEGathering = options.waitForICEGathering && location.hash != "#trickle";
    const mediaManager = (rig.devices = new Devices());
    super({ ...options, waitForICEGathering, mediaManager });
    rig.transport = this;
  }
  initialize(options, onMessage) {
    const onTrackStarted = (track, ...rest) => {
      if (track.kind == "audio") listen(track);
      else rig.video.srcObject = new MediaStream([track]);
      options.callbacks.onTrackStarted(track, ...rest);
    };
    super.initialize({ ...options, callbacks: { ...options.callbacks, onTrackStarted } }, (each) => {
      rig.messages.push(each);
      onMessage(each);
    });
  }
}
