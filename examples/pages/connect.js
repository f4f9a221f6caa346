// What the example pages share: a small WHIP client, and the #status badge.

function showStatus(state, text = state) {
  const badge = document.querySelector("#status");
  badge.dataset.state = state;
  badge.textContent = text;
}

// Offer `pc` to the endpoint at `path`. Resolves to a function that hangs up; `onEnd` is called
// once, whichever side ends the session.
async function connect(pc, path, { token, onEnd } = {}) {
  const authorization = token ? { Authorization: `Bearer ${token}` } : {};
  let session, ended;
  function end(state, text) {
    if (ended) return;
    ended = true;
    pc.close();
    if (session) fetch(session, { method: "DELETE", headers: authorization, keepalive: true }).catch(() => {});
    showStatus(state, text);
    onEnd?.();
  }
  const hangUp = () => end("closed");
  addEventListener("pagehide", hangUp);
  pc.addEventListener("connectionstatechange", () =>
    pc.connectionState == "failed" ? end("failed") : showStatus(pc.connectionState));
  try {
    showStatus("connecting");
    await pc.setLocalDescription();
    // The server learns our address from our checks, so the offer needn't wait for candidates.
    const response = await fetch(path, {
      method: "POST",
      headers: { "Content-Type": "application/sdp", ...authorization },
      body: pc.localDescription.sdp,
    });
    if (!response.ok) throw new Error((await response.json()).detail);
    session = response.headers.get("Location");
    await pc.setRemoteDescription({ type: "answer", sdp: await response.text() });
    // When the server closes, only the DTLS transport says so.
    const dtls = pc.sctp?.transport ?? pc.getReceivers().find(each => each.transport).transport;
    dtls.addEventListener("statechange", () => dtls.state == "closed" && hangUp());
  } catch (error) {
    end("failed", error.message);
  }
  return hangUp;
}
