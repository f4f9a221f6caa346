// The page of room.py. Beside the messages of `negotiate`, it sends {audio, video, tile} whenever one
// of them changes, and is sent {you, people}. Each person's stream has that person's id.

import { $, LOST, NO_ANSWER, NO_PATH, UNREACHABLE, explain, nameDevices, say, showStatus } from "./call.js";
import { negotiate } from "./negotiate.js";

const CAPTURE = { audio: true, video: { width: 1280, height: 720 } };
const LAYERS = [
  { rid: "q", scaleResolutionDownBy: 4, maxBitrate: 120_000 },
  { rid: "h", scaleResolutionDownBy: 2, maxBitrate: 500_000 },
  { rid: "f", scaleResolutionDownBy: 1, maxBitrate: 1_500_000 },
];
const GAP = 8; // between tiles, as in room.css
const STALL_TIME = 3000, SILENCE_TIME = 20000;

const grid = $("#grid");
let call = null; // The connection is also `window.pc`, for the browser's console.

class Call {
  tracks = { audio: null, video: null };
  busy = { audio: true, video: true }; // while the browser asks for a device
  preview = null;
  streams = new Map();
  tiles = new Map();
  people = [];

  constructor(name) {
    const pc = (this.pc = window.pc = new RTCPeerConnection({ bundlePolicy: "max-bundle" }));
    // Both are always there, so a device can come and go with no negotiation.
    const options = { direction: "sendonly", streams: [new MediaStream()] };
    this.senders = {
      audio: pc.addTransceiver("audio", options).sender,
      video: pc.addTransceiver("video", { ...options, sendEncodings: LAYERS }).sender,
    };
    pc.ontrack = ({ streams: [stream] }) => {
      this.streams.set(stream.id, stream);
      stream.onremovetrack = () => this.streams.delete(stream.id);
      this.draw();
    };
    pc.onconnectionstatechange = () => {
      clearTimeout(this.giveUp);
      if (pc.connectionState != "connected") this.expectConnection();
      this.draw();
    };
    this.expectConnection();
    this.clock = setInterval(() => this.noteStalls(), 500);

    const socket = (this.socket = new WebSocket(`/room?${new URLSearchParams({ name })}`));
    socket.onclose = ({ reason }) => this.end(reason || (socket.onmessage ? LOST : UNREACHABLE));
    socket.onopen = () => {
      const receive = negotiate(pc, message => this.send(message));
      socket.onmessage = ({ data }) => {
        const message = JSON.parse(data);
        if (!message.people) return receive(message);
        if (!this.id) this.startDevices(); // Nobody is asked for a camera only to find the room full.
        [this.id, this.people] = [message.you, message.people];
        this.draw();
      };
    };
  }

  expectConnection() {
    this.giveUp = setTimeout(() => this.end(this.id ? LOST : this.pc.remoteDescription ? NO_PATH : NO_ANSWER), SILENCE_TIME);
  }

  send(message) {
    if (this.socket.readyState == WebSocket.OPEN) this.socket.send(JSON.stringify(message));
  }

  end(why = "") {
    if (call != this) return;
    call = this.socket.onmessage = null;
    clearInterval(this.clock);
    clearTimeout(this.giveUp);
    this.pc.close();
    this.socket.close();
    for (const track of Object.values(this.tracks)) track?.stop();
    grid.replaceChildren();
    showRoom(false);
    showStatus("closed");
    say(why, "failed");
  }

  // Camera and microphone

  async startDevices() {
    // One question for both. If that fails, either may still work alone.
    if (await this.capture("audio", "video")) {
      const [audio, video] = [await this.capture("audio"), await this.capture("video")];
      if ((audio || video) && call == this) say(`${explain(video ?? audio, { audio, video })} You can still watch and listen.`, "warning");
    }
    this.busy = {};
    this.draw();
  }

  async capture(...kinds) {
    if (call != this) return;
    try {
      const stream = await navigator.mediaDevices.getUserMedia(Object.fromEntries(kinds.map(kind => [kind, CAPTURE[kind]])));
      for (const track of stream.getTracks()) call == this ? this.use(track.kind, track) : track.stop();
    } catch (error) {
      return error;
    }
  }

  use(kind, track) {
    this.tracks[kind]?.stop();
    this.tracks[kind] = track;
    this.senders[kind].replaceTrack(track).catch(console.error);
    if (track) track.onended = () => (this.use(kind, null), say(`Your ${nameDevices({ [kind]: true })} has stopped.`, "warning"));
    if (kind == "video") this.preview = track && new MediaStream([track]);
    if (kind == "video" && track) this.fitLayers(track.getSettings()).catch(console.error);
    this.draw();
  }

  // Chromium makes only two layers of a small picture. They had better include its full size.
  async fitLayers({ width, height }) {
    const parameters = this.senders.video.getParameters(), count = width * height < 960 * 540 ? 2 : 3;
    parameters.encodings.forEach((layer, index) => {
      layer.active = index < count;
      layer.scaleResolutionDownBy = 2 ** Math.max(count - 1 - index, 0);
    });
    await this.senders.video.setParameters(parameters);
  }

  isOn = kind => !!this.tracks[kind]?.enabled;

  async toggle(kind) {
    if (this.busy[kind]) return;
    const track = this.tracks[kind];
    if (!track) {
      this.busy[kind] = true;
      const error = await this.capture(kind);
      this.busy[kind] = false;
      if (call == this) say(error ? explain(error, { [kind]: true }) : "", "warning");
    } else if (kind == "audio") track.enabled = !track.enabled;
    else this.use(kind, null); // so that the camera's light goes out
    this.draw();
  }

  // The picture

  draw() {
    if (call != this) return;
    const count = this.people.length, [audio, video] = ["audio", "video"].map(this.isOn);
    if (this.id && this.pc.connectionState == "connected") showStatus("connected", count == 1 ? "only you so far" : `${count} people`);
    else showStatus("connecting", this.id ? "reconnecting" : "connecting");
    if (!this.id) return;
    showRoom(true);
    for (const [kind, on, label] of [["audio", audio, audio ? "Mute" : "Unmute"], ["video", video, video ? "Stop camera" : "Start camera"]]) {
      $(`#${kind}`).classList.toggle("off", !on);
      $(`#${kind} span`).textContent = label;
    }
    for (const [id, tile] of this.tiles) {
      if (this.people.some(person => person.id == id)) continue;
      $("video", tile).srcObject = null;
      tile.remove();
      this.tiles.delete(id);
    }
    for (const person of this.people) this.drawTile(person.id == this.id ? { ...person, audio, video } : person);
    // Each layer is twice as wide as the last, so this allows the one that is nearest to a tile.
    const state = { audio, video, tile: Math.max(1, Math.round(1.5 * arrange(count) * devicePixelRatio)) };
    if (JSON.stringify(state) != JSON.stringify(this.sent)) this.send((this.sent = state));
  }

  drawTile({ id, name, audio, video, speaking }) {
    const isMe = id == this.id, stream = isMe ? this.preview : this.streams.get(id) ?? null;
    if (!this.tiles.has(id)) {
      const tile = grid.appendChild($("#tile").content.firstElementChild.cloneNode(true));
      tile.style.setProperty("--hue", [...name].reduce((hue, letter) => (31 * hue + letter.codePointAt(0)) % 360, 0));
      $("bdi", tile).textContent = isMe ? `${name} (you)` : name;
      $("b", tile).textContent = initial(name);
      $("video", tile).onresize = () => this.draw();
      this.tiles.set(id, tile);
    }
    const tile = this.tiles.get(id), player = $("video", tile);
    // A player whose stream has video says nothing until the first picture, so sound has its own.
    const voice = $("audio", tile);
    if (player.srcObject != stream) [player.srcObject, voice.srcObject] = [stream, isMe ? null : stream];
    const stalled = !isMe && tile.stalled;
    $("small", tile).textContent = video && stalled ? "Waiting for video" : "";
    const classes = { me: isMe, muted: !audio, speaking: audio && speaking, faceless: !video || stalled || !player.videoWidth };
    for (const [name, on] of Object.entries(classes)) tile.classList.toggle(name, !!on);
  }

  // The server pauses a video that the path has no room for. A name is better than a frozen face.
  noteStalls() {
    const now = performance.now(), receivers = this.pc.getReceivers();
    for (const { id, video } of this.people) {
      const tile = this.tiles.get(id), track = this.streams.get(id)?.getVideoTracks()[0];
      const sources = receivers.find(each => each.track == track)?.getSynchronizationSources();
      const newest = sources?.[0]?.rtpTimestamp;
      if (!video || newest !== tile.newest || !tile.movedAt) [tile.newest, tile.movedAt] = [newest, now];
      tile.stalled = now - tile.movedAt > STALL_TIME;
    }
    this.draw();
  }
}

// In many scripts, and in emoji, one letter is several code points.
const initial = name => (Intl.Segmenter ? new Intl.Segmenter().segment(name).containing(0).segment : [...name][0]).toUpperCase();

// Gives the tiles the number of columns that makes them largest, and returns a tile's longer side.
function arrange(count) {
  let best = { width: 0, height: 0 };
  const share = (length, parts) => Math.floor((length - 1 + GAP) / parts - GAP);
  const widest = 16 / 9, tallest = grid.clientWidth > grid.clientHeight ? 4 / 3 : 3 / 4;
  for (let columns = 1; columns <= count; columns++) {
    const wide = share(grid.clientWidth, columns), high = share(grid.clientHeight, Math.ceil(count / columns));
    const width = Math.min(wide, high * widest), height = Math.min(high, wide / tallest);
    if (width * height > best.width * best.height) best = { width, height };
  }
  grid.style.setProperty("--width", `${best.width}px`);
  grid.style.setProperty("--height", `${best.height}px`);
  return Math.max(best.width, best.height);
}

function showRoom(inside) {
  const focused = document.activeElement;
  $("#lobby").hidden = inside;
  grid.hidden = $("#controls").hidden = !inside;
  [$("#start").hidden, $("#cancel").hidden] = [!!call, !call];
  if (focused.closest("[hidden]")) $(inside ? "#audio" : call ? "#cancel" : "#start").focus();
}

$("#name").value = sessionStorage.name ?? "";
$("#lobby").onsubmit = event => {
  event.preventDefault();
  if (call) return;
  call = new Call((sessionStorage.name = $("#name").value));
  say("");
  showRoom(false);
  call.draw();
};
// The second click of a double click would undo the first, or land on whatever has just appeared.
addEventListener("click", event => event.detail > 1 && event.target.closest("button") && (event.preventDefault(), event.stopPropagation()), true);
// So would a key that is held.
addEventListener("keydown", event => event.repeat && ["Enter", " "].includes(event.key) && event.target.closest("button") && event.preventDefault());
for (const kind of ["audio", "video"]) $(`#${kind}`).onclick = () => call?.toggle(kind);
$("#stop").onclick = $("#cancel").onclick = window.onpagehide = () => call?.end();
new ResizeObserver(() => call?.draw()).observe(grid);
