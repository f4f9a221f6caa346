// What Chromium does as the viewer or as the sender. Calling this defines the commands in `call`.
() => {
  const MAX_BITRATE = 2.5e6, LOOK_MS = 100, LOOKS_PER_SAMPLE = 3;
  const pc = new RTCPeerConnection();
  const video = Object.assign(document.createElement("video"), {autoplay: true, muted: true});
  const samples = [];

  async function describe() {
    await pc.setLocalDescription();
    await until(() => pc.iceGatheringState == "complete");
    return pc.localDescription.sdp;
  }

  async function stats() {
    return [...(await pc.getStats()).values()].find(each => each.type == "inbound-rtp") ?? {};
  }

  // The decoder's own luma plane: a copy with no scaling or conversion, so it costs little.
  async function copyLuma(frame) {
    if (!["I420", "NV12"].includes(frame.format)) throw new Error(`a ${frame.format} picture`);
    const {width, height} = frame.visibleRect, planes = new Uint8Array(frame.allocationSize());
    await frame.copyTo(planes);
    return {width, height, luma: planes.subarray(0, width * height)};
  }

  // Looks at the picture on display until `end`, noting how long each has been there.
  async function sampleUntil(end) {
    let shown = null, shownAt = 0;
    for (let look = 0; performance.now() < end; look++) {
      const now = performance.now();
      const frame = video.readyState >= video.HAVE_CURRENT_DATA ? new VideoFrame(video) : null;
      if (frame?.timestamp !== shown) [shown, shownAt] = [frame?.timestamp, now];
      if (look % LOOKS_PER_SAMPLE == 0) {
        const picture = frame && await copyLuma(frame);
        samples.push({time: now / 1000, age: (now - shownAt) / 1000, ...picture});
      }
      frame?.close();
      const wait = Math.min(now + LOOK_MS, end) - performance.now();
      await new Promise(resolve => setTimeout(resolve, Math.ceil(wait)));
    }
  }

  window.call = {
    offer() {
      const {codecs} = RTCRtpReceiver.getCapabilities("video");
      pc.addTransceiver("video", {direction: "recvonly"})
        .setCodecPreferences(codecs.filter(codec => /VP8|rtx|red|fec/.test(codec.mimeType)));
      pc.ontrack = ({track}) => {
        video.srcObject = new MediaStream([track]);
        document.body.append(video);
      };
      return describe();
    },

    async watch(sdp, warmUp, seconds) {
      await pc.setRemoteDescription({type: "answer", sdp});
      await new Promise(resolve => setTimeout(resolve, 1000 * warmUp));
      const before = await stats(), start = performance.now();
      await sampleUntil(start + 1000 * (seconds - warmUp));
      const span = (performance.now() - start) / 1000;
      return {before, after: await stats(), span, samples: samples.length};
    },

    async sample(index) {
      const {luma, ...rest} = samples[index];
      if (!luma) return rest;
      const reader = new FileReader();
      await new Promise(resolve => {
        reader.onload = resolve;
        reader.readAsDataURL(new Blob([luma]));
      });
      return {...rest, luma: reader.result.split(",")[1]};
    },

    async answer(sdp) {
      await pc.setRemoteDescription({type: "offer", sdp});
      const camera = await navigator.mediaDevices.getUserMedia({video: true});
      const sender = pc.addTrack(camera.getTracks()[0]);
      const answer = await describe(), parameters = sender.getParameters();
      parameters.encodings[0].maxBitrate = MAX_BITRATE;
      await sender.setParameters(parameters);
      return answer;
    },
  };
}
