// The browser's side of trio_rtc.negotiate. It sends each message through `send`, and returns the
// function to call with each message that arrives. Call it again for a new signalling channel.

const calls = new WeakMap();
const origin = description => description?.sdp.match(/^o=\S+ (\d+) (\d+)/m).slice(1) ?? [];

export function negotiate(pc, send, { polite = false } = {}) {
  if (!calls.has(pc)) calls.set(pc, { queue: Promise.resolve() });
  const call = Object.assign(calls.get(pc), { send });
  // Steps run one at a time, so none sees the connection halfway through another.
  const step = action => (call.queue = call.queue
    .then(() => pc.signalingState == "closed" || action()).catch(console.error));
  const describe = ({ type, sdp }) => call.send({ description: { type, sdp } });

  // Chromium is bad at giving an offer up. So one is set only when its answer comes, and a polite
  // page lets the peer go first.
  let waiting = polite;
  async function offer() {
    if (call.offer || (waiting && !pc.localDescription)) return;
    const created = await pc.createOffer();
    if (created.sdp.includes("\nm=")) call.offer = created;
    repeatOffer();
  }
  function offerFirst() {
    waiting = false;
    return pc.localDescription || offer();
  }
  function repeatOffer() {
    clearTimeout(call.repeat);
    if (!call.offer) return;
    call.repeat = setTimeout(step, 5000, repeatOffer);
    describe(call.offer);
  }
  async function receive({ description, candidate }) {
    // This fails for the candidates of an offer that was ignored.
    if (candidate !== undefined) await pc.addIceCandidate(candidate).catch(console.debug);
    if (!description) return;
    const isOffer = description.type == "offer";
    if (isOffer ? call.offer && !polite : !call.offer) return;
    const [id, version] = origin(description), [lastId, last] = origin(pc.remoteDescription);
    if (id != lastId || +version > +last) {
      if (!isOffer) await pc.setLocalDescription(call.offer);
      await pc.setRemoteDescription(description);
      call.offer = null;
      if (isOffer) await pc.setLocalDescription();
    } // Otherwise it is a copy, and an offer gets the answer that it got before.
    if (isOffer) describe(pc.localDescription);
  }

  pc.onnegotiationneeded = () => step(offer);
  pc.onicecandidate = ({ candidate }) => step(() => call.send({ candidate }));
  pc.oniceconnectionstatechange = () => {
    clearTimeout(call.restart);
    if (pc.iceConnectionState != "disconnected") return;
    call.restart = setTimeout(step, 8000, () => pc.restartIce());
  };
  step(async () => {
    // Make up for what happened before this call, or was lost with the last channel.
    repeatOffer();
    if (!pc.localDescription) return setTimeout(step, polite ? 1000 : 0, offerFirst);
    const { sdp } = pc.localDescription, usernameFragment = sdp.match(/ice-ufrag:(.*)/)?.[1];
    for (const [candidate] of sdp.matchAll(/candidate:.*/g)) {
      call.send({ candidate: { candidate, sdpMLineIndex: 0, usernameFragment } });
    }
  });
  return message => step(() => receive(message));
}
