// The Chromium endpoint: the commands that the bulk workloads need. It runs in the lab's blank page.
(highWater, lowWater, echo) => {
  let pc, channel, messages = 0, bytes = 0;

  async function describe() {
    await pc.setLocalDescription();
    await until(() => pc.iceGatheringState == "complete");
    return {sdp: pc.localDescription.sdp};
  }
  const event = name => new Promise(resolve => channel.addEventListener(name, resolve, {once: true}));

  window.endpoint = {
    offer() {
      pc = new RTCPeerConnection();
      channel = pc.createDataChannel("bench");
      return describe();
    },
    async answer({sdp}) {
      pc = new RTCPeerConnection();
      pc.ondatachannel = ({channel}) => {
        channel.binaryType = "arraybuffer";
        channel.onmessage = ({data}) => {
          if (new Uint8Array(data)[0] == echo) return channel.send(data);
          messages += 1;
          bytes += data.byteLength;
        };
      };
      await pc.setRemoteDescription({type: "offer", sdp});
      return describe();
    },
    async accept({sdp}) {
      await Promise.all([event("open"), pc.setRemoteDescription({type: "answer", sdp})]);
      channel.send(Uint8Array.of(echo));
      await event("message");
    },
    flood({size}) {
      const message = new Uint8Array(size);
      channel.bufferedAmountLowThreshold = lowWater;
      channel.onbufferedamountlow = () => {
        while (channel.readyState == "open" && channel.bufferedAmount <= highWater) {
          channel.send(message);
        }
      };
      channel.onbufferedamountlow();
    },
    count: () => ({time: performance.now() / 1000, messages, bytes, rtp: 0}),
  };
}
