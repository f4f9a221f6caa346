"""JavaScript that makes and measures sound in Chromium."""

# The strongest frequency that the connection is receiving, or 0 in silence.
HEARD_PITCH = """async (pc = window.pc) => {
  if (!pc.analyser) {
    const context = new AudioContext();
    const {track} = pc.getReceivers().find(receiver => receiver.track.kind == "audio");
    pc.analyser = new AnalyserNode(context, {fftSize: 4096, smoothingTimeConstant: 0});
    context.createMediaStreamSource(new MediaStream([track])).connect(pc.analyser);
  }
  const levels = new Float32Array(pc.analyser.frequencyBinCount);
  pc.analyser.getFloatFrequencyData(levels);
  const peak = Math.max(...levels);
  return peak < -50 ? 0 : levels.indexOf(peak) * pc.analyser.context.sampleRate / 4096;
}"""

# Replaces the microphone with one that is silent but for `say(frequency, seconds)`.
SCRIPTED_MICROPHONE = """() => {
  const context = new AudioContext();
  const output = context.createMediaStreamDestination();
  const volume = new GainNode(context, {gain: 0});
  const voice = new OscillatorNode(context);
  voice.connect(volume).connect(output);
  voice.start();
  navigator.mediaDevices.getUserMedia = async () => output.stream;
  window.say = async (frequency, seconds) => {
    [voice.frequency.value, volume.gain.value] = [frequency, 0.3];
    await new Promise(resolve => setTimeout(resolve, 1000 * seconds));
    volume.gain.value = 0;
  };
}"""
