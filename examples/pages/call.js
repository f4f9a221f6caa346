// The #start and #stop buttons of the media examples.

// On #start, capture `constraints` (if any), let `prepare(pc, stream)` set the page up, and call
// the endpoint at `path`. The connection is `window.pc`, for a look from the browser's console.
function callOnStart(path, constraints, prepare) {
  const [start, stop] = ["#start", "#stop"].map(id => document.querySelector(id));
  start.onclick = async () => {
    start.disabled = true;
    let stream;
    function onEnd() {
      stream?.getTracks().forEach(track => track.stop());
      [start.disabled, stop.disabled] = [false, true];
    }
    try {
      if (constraints) stream = await navigator.mediaDevices.getUserMedia(constraints);
    } catch (error) {
      showStatus("failed", isSecureContext ? error.message : "needs localhost or HTTPS");
      return onEnd();
    }
    const pc = (window.pc = new RTCPeerConnection());
    stream?.getTracks().forEach(track => pc.addTrack(track, stream));
    prepare(pc, stream);
    stop.onclick = await connect(pc, path, { onEnd });
    stop.disabled = !start.disabled;
  };
}
