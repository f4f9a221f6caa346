// The life of a call, as every page shows it: #status has its state in a word, #notice says what
// happened, and #stop ends it at any moment. However a call ends, its devices are released and the
// page is ready for the next. trio_rtc/_cli/pages has a copy of this file.

const PATIENCE = 20000; // milliseconds without a connection, after which a call is given up

export const UNREACHABLE = "The server can't be reached. Check that it is running, and try again.";
export const NO_ANSWER = "The server did not answer in time. Try again.";
export const NO_PATH = "The server answered, but no call could be made. A firewall may be blocking UDP.";
export const LOST = "The connection to the server was lost. Try again when it is back.";

export const $ = (selector, within = document) => within.querySelector(selector);

// A screen reader repeats a live region whenever it is written.
function write(element, text) {
  if (element.textContent != text) element.textContent = text;
}

export function showStatus(state, text = state == "closed" ? "not connected" : state) {
  $("#status").dataset.state = state;
  write($("#status"), text);
}

// `tone` is "news", "warning" or "failed".
export function say(text, tone = "news") {
  $("#notice").dataset.tone = tone;
  write($("#notice"), text);
  if (text && tone == "failed") $("#notice").scrollIntoView({ block: "nearest" });
}

export const nameDevices = ({ audio, video }) => [audio && "microphone", video && "camera"].filter(Boolean).join(" or ");

// Why getUserMedia(constraints) failed.
export function explain(error, constraints) {
  const devices = nameDevices(constraints);
  if (!navigator.mediaDevices) return `Browsers allow a ${devices} only on localhost or over HTTPS.`;
  if (error.name == "NotAllowedError") return `This page is not allowed to use your ${devices}. Allow it in the browser's site settings, and try again.`;
  if (error.name == "NotFoundError") return `No ${devices} was found. Connect one, and try again.`;
  return `Your ${devices} could not be started. Close any other program that is using it, and try again.`;
}

let current = null;

// A click on the button begins a call, and runs `setUp(call)`. If that throws, the call fails with
// the error's message. Returns the function that the click runs.
export function callOn(selector, setUp) {
  const button = $(selector);
  button.onkeydown = $("#stop").onkeydown = event => {
    // The focus moves between these two, so a key that is held would start and stop for ever.
    if (event.repeat && ["Enter", " "].includes(event.key)) event.preventDefault();
  };
  return (button.onclick = async () => {
    if (current) return;
    if (!window.RTCPeerConnection) return say("WebRTC is turned off in this browser.", "failed");
    const call = (current = new Call(button));
    try {
      await setUp(call);
    } catch (error) {
      call.fail(error.message);
    }
  });
}

class Call {
  // It is also `window.pc`, for a look from the browser's console.
  pc = (window.pc = new RTCPeerConnection({ bundlePolicy: "max-bundle" }));
  ended = false;
  hasConnected = false;
  // A page may replace these.
  onStop = () => this.end();
  onLost = () => (this.pc.connectionState == "failed" ? this.fail(LOST) : this.giveUpLater(LOST));
  onServerClosed = () => this.end("The server has ended the call.");

  #button;
  #timer;
  #cleanUps = [];

  constructor(button) {
    const hadFocus = document.activeElement == button;
    this.#button = button;
    for (const control of document.querySelectorAll(".between-calls")) {
      control.disabled = true;
      this.atEnd(() => (control.disabled = false));
    }
    this.enable($("#stop"));
    if (hadFocus) $("#stop").focus();
    $("#stop").onclick = () => this.onStop();
    window.onpagehide = () => this.end();
    this.pc.addEventListener("connectionstatechange", () => this.#followState());
    showStatus("connecting");
    say("");
  }

  #followState() {
    if (this.ended) return;
    if (this.pc.connectionState == "connected") {
      clearTimeout(this.#timer);
      showStatus("connected");
      if (!this.hasConnected) this.#watchForClose();
      this.hasConnected = true;
    } else if (this.hasConnected) {
      showStatus("connecting", "reconnecting");
      this.onLost();
    } else if (this.pc.connectionState == "failed") this.fail(NO_PATH);
    else this.giveUpLater(NO_PATH);
  }

  // When the server closes, only the DTLS transport says so.
  #watchForClose() {
    const dtls = this.pc.sctp?.transport ?? this.pc.getReceivers().find(each => each.transport).transport;
    dtls.onstatechange = () => dtls.state == "closed" && !this.ended && this.onServerClosed();
    dtls.onstatechange();
  }

  // Fail with `why`, unless the call connects or ends first.
  giveUpLater(why) {
    clearTimeout(this.#timer);
    if (!this.ended) this.#timer = setTimeout(() => this.fail(why), PATIENCE);
  }

  // Run `cleanUp` when the call ends, or now if it has.
  atEnd(cleanUp) {
    this.ended ? cleanUp() : this.#cleanUps.push(cleanUp);
  }

  enable(control) {
    control.disabled = false;
    this.atEnd(() => (control.disabled = true));
  }

  every(milliseconds, action) {
    const timer = setInterval(action, milliseconds);
    this.atEnd(() => clearInterval(timer));
  }

  // Send the camera or the microphone, and show them in `preview`. A person may take any time to
  // allow that, so there is no time limit. If the call ends first, they are released when they come.
  async capture(constraints, preview) {
    let stream;
    showStatus("connecting", `allow ${constraints.video ? "camera" : "microphone"}`);
    try {
      stream = await navigator.mediaDevices.getUserMedia(constraints);
    } catch (cause) {
      throw new Error(explain(cause, constraints), { cause });
    }
    this.atEnd(() => stream.getTracks().forEach(track => track.stop()));
    for (const track of stream.getTracks()) {
      this.pc.addTrack(track, stream); // This throws if the call has ended.
      track.onended = () => this.fail(`Your ${nameDevices({ [track.kind]: true })} has stopped. Check it, and try again.`);
    }
    if (preview) this.#show(preview, stream);
    showStatus("connecting");
  }

  // Play what the server sends.
  play(player) {
    const tracks = new Set();
    // A track that never starts would hold up the other, so each is added with its first packet.
    // The stream is a new one, since Chromium doesn't begin to play for sound that is added later.
    const add = track => this.ended || tracks.has(track) || this.#show(player, new MediaStream([...tracks.add(track)]));
    this.pc.ontrack = ({ track }) => (track.muted ? (track.onunmute = () => add(track)) : add(track));
  }

  #show(player, stream) {
    player.srcObject = stream;
    this.atEnd(() => (player.srcObject = null));
  }

  // Send the offer. The request outlives a call that is stopped, so that a late answer can be undone.
  async post(url, headers, body) {
    showStatus("connecting");
    this.giveUpLater(NO_ANSWER);
    const signal = AbortSignal.timeout(3 * PATIENCE);
    const response = await fetch(url, { method: "POST", headers, body, signal }).catch(() => null);
    if (!response) throw new Error(UNREACHABLE);
    if (response.status == 404) throw new Error("The server is running something else now. Reload the page.");
    if (!response.ok) {
      const { detail } = await response.json().catch(() => ({}));
      throw new Error(`The server refused the call: ${detail ?? `status ${response.status}`}.`);
    }
    this.giveUpLater(NO_PATH);
    return response;
  }

  fail(why) {
    this.end(why, "failed");
  }

  end(why = "", state = "closed") {
    if (this.ended) return;
    const focused = document.activeElement;
    this.ended = true;
    current = null;
    clearTimeout(this.#timer);
    this.pc.close();
    showStatus(state);
    say(why, state == "failed" ? "failed" : "news");
    for (const cleanUp of this.#cleanUps) cleanUp();
    if (focused.matches(":disabled")) this.#button.focus();
  }
}
