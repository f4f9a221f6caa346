"""One GStreamer webrtcbin, with no STUN server. It runs on the system's Python, which has `gi`.

Each line of standard input is a JSON list: the name of a method of `Peer`, then its arguments. The
result is one line of standard output. The program ends with its input.
"""

import array
import json
import os
import sys
import threading
import time
from itertools import pairwise

import gi

for library in ("Gst", "GstRtp", "GstSdp", "GstWebRTC"):
    gi.require_version(library, "1.0")

from gi.repository import GLib, Gst, GstRtp, GstSdp, GstWebRTC  # noqa: E402

RATE = 48000
RID_URI = "urn:ietf:params:rtp-hdrext:sdes:rtp-stream-id"
CAMERA = (
    "videotestsrc is-live=true pattern=ball background-color={} foreground-color=0xffffffff"
    " ! video/x-raw,format=I420,width=320,height=240,framerate=15/1"
)
MICROPHONE = f"audiotestsrc is-live=true freq={{}} volume=0.3 ! audio/x-raw,rate={RATE},channels=1"
ENCODERS = {
    "OPUS": "opusenc ! rtpopuspay",
    "VP8": "vp8enc deadline=1 cpu-used=8 keyframe-max-dist=30 ! rtpvp8pay",
    "H264": "openh264enc gop-size=30 ! h264parse ! rtph264pay config-interval=-1",
    "H265": "x265enc tune=zerolatency speed-preset=ultrafast key-int-max=30 ! h265parse"
    " ! rtph265pay config-interval=-1",
}
DECODERS = {
    "OPUS": "rtpopusdepay ! opusdec",
    "VP8": "rtpvp8depay request-keyframe=true ! vp8dec",
    "H264": "rtph264depay request-keyframe=true ! h264parse ! openh264dec",
    "H265": "rtph265depay ! h265parse ! libde265dec",
}
SINKS = {
    "audio": f"audioconvert ! audioresample ! audio/x-raw,format=S16LE,rate={RATE},channels=1",
    "video": "videoconvert ! video/x-raw,format=RGB",
}


class Peer:
    def __init__(self, bundle_policy):
        self.pipeline = Gst.Pipeline()
        self.webrtc = Gst.ElementFactory.make("webrtcbin")
        Gst.util_set_object_arg(self.webrtc, "bundle-policy", bundle_policy)
        self.webrtc.connect("pad-added", self._decode)
        self.webrtc.connect("on-data-channel", lambda _, channel: self._watch(channel))
        self.webrtc.connect("on-new-transceiver", lambda _, new: new.set_property("do-nack", True))
        self.pipeline.add(self.webrtc)
        self.pipeline.set_state(Gst.State.PLAYING)
        self.channels, self.inboxes, self.candidates = {}, {}, []
        self.webrtc.connect("on-ice-candidate", lambda _, *found: self.candidates.append(found))
        self.sound, self.picture = array.array("h"), {"frames": 0}
        self.samples = 0

    # Media

    def add_track(self, codec, payload_type, content):
        """`content` is the tone's frequency, or the picture's background as 0xAARRGGBB."""
        kind, source = ("audio", MICROPHONE) if codec == "OPUS" else ("video", CAMERA)
        caps = f"application/x-rtp,media={kind},encoding-name={codec},payload={payload_type}"
        chain = f"{source.format(content)} ! {ENCODERS[codec]} ! capsfilter caps={caps}"
        self._send(Gst.parse_bin_from_description(chain, True))

    def add_layers(self, widths):
        """One VP8 track, with a simulcast layer for each rid in `widths`."""
        caps = (
            "application/x-rtp,media=video,encoding-name=VP8,payload=96,clock-rate=90000"
            + "".join(f",rid-{rid}=send" for rid in widths)
            + f',a-simulcast="send {";".join(widths)}",extmap-1="{RID_URI}"'
        )
        chain = "rtpfunnel name=layers ! capsfilter name=caps"
        for rid, width in widths.items():
            chain += f" {CAMERA.format(0)} ! videoscale ! video/x-raw,width={width},height=120"
            chain += f" ! {ENCODERS['VP8']} name={rid} ! layers."
        sender = Gst.parse_bin_from_description(chain, True)
        sender.get_by_name("caps").props.caps = Gst.Caps.from_string(caps)
        for rid in widths:
            extension = GstRtp.RTPHeaderExtension.create_from_uri(RID_URI)
            extension.set_id(1)
            extension.set_property("rid", rid)
            sender.get_by_name(rid).emit("add-extension", extension)
        self._send(sender)

    def _send(self, sender):
        self.pipeline.add(sender)
        pad = self.webrtc.request_pad_simple("sink_%u")
        sender.get_static_pad("src").link(pad)
        sender.sync_state_with_parent()
        while pad.get_current_caps() is None:  # or the description would lack its SSRC
            time.sleep(0.01)

    def _decode(self, _, pad):
        if pad.direction != Gst.PadDirection.SRC:
            return
        caps = (pad.get_current_caps() or pad.query_caps()).get_structure(0)
        kind, codec = caps.get_string("media"), caps.get_string("encoding-name")
        chain = f"queue ! {DECODERS[codec]} ! {SINKS[kind]} ! appsink name=sink"
        receiver = Gst.parse_bin_from_description(
            f"{chain} emit-signals=true sync=false async=false", True
        )
        receiver.get_by_name("sink").connect("new-sample", self._take, kind)
        self.pipeline.add(receiver)
        receiver.sync_state_with_parent()
        pad.link(receiver.get_static_pad("sink"))

    def _take(self, sink, kind):
        sample = sink.emit("pull-sample")
        data = sample.get_buffer().extract_dup(0, sample.get_buffer().get_size())
        if kind == "audio":
            self.sound = (self.sound + array.array("h", data))[-RATE // 5 :]
            self.samples += len(data) // 2
        else:
            caps = sample.get_caps().get_structure(0)
            self.picture = {
                "frames": self.picture["frames"] + 1,
                "size": [caps.get_value("width"), caps.get_value("height")],
                "colour": [sum(data[at::3]) * 3 / len(data) for at in range(3)],
            }
        return Gst.FlowReturn.OK

    def seen(self):
        return self.picture

    def heard(self):
        """How much sound has come, and the pitch of its last fifth of a second."""
        sound = self.sound
        rises = sum(before < 0 <= after for before, after in pairwise(sound))
        return {"seconds": self.samples / RATE, "pitch": rises * RATE / max(len(sound), 1)}

    # Signalling

    def _ask(self, signal, argument):
        promise = Gst.Promise.new()
        self.webrtc.emit(signal, argument, promise)
        promise.wait()
        reply = promise.get_reply()
        if reply is not None and reply.has_field("error"):
            raise RuntimeError(reply.get_value("error").message)
        kind = signal.removeprefix("create-")
        return reply.get_value(kind).copy() if kind != signal else None

    def describe(self, kind):
        """The offer or the answer, with the candidates that webrtcbin trickles written in."""
        description = self._ask(f"create-{kind}", None)
        self._ask("set-local-description", description)
        complete = GstWebRTC.WebRTCICEGatheringState.COMPLETE
        while self.webrtc.props.ice_gathering_state != complete or not self.candidates:
            time.sleep(0.01)
        blocks = description.sdp.as_text().split("\r\nm=")
        blocks[-1] = blocks[-1].rstrip()
        for index, candidate in self.candidates:
            blocks[index + 1] += f"\r\na={candidate}" if candidate else ""
        return "\r\nm=".join(blocks) + "\r\n"

    def accept(self, kind, text):
        sdp = GstSdp.SDPMessage.new_from_text(text)[1]
        kind = getattr(GstWebRTC.WebRTCSDPType, kind.upper())
        self._ask("set-remote-description", GstWebRTC.WebRTCSessionDescription.new(kind, sdp))

    def channel_states(self):
        return {label: each.props.ready_state.value_nick for label, each in self.channels.items()}

    # Data channels

    def _watch(self, channel):
        inbox = self.inboxes[channel.props.label] = []
        channel.connect("on-message-string", lambda _, text: inbox.append(text))
        channel.connect("on-message-data", lambda _, data: inbox.append(list(data.get_data())))
        self.channels[channel.props.label] = channel

    def create_channel(self, label):
        self._watch(self.webrtc.emit("create-data-channel", label, None))

    def send(self, label, message):
        if isinstance(message, str):
            self.channels[label].emit("send-string", message)
        else:
            self.channels[label].emit("send-data", GLib.Bytes(bytes(message)))

    def received(self, label):
        return self.inboxes[label].pop(0) if self.inboxes.get(label) else None

    def close_channel(self, label):
        self.channels[label].emit("close")


def main():
    Gst.init(None)
    threading.Thread(target=GLib.MainLoop().run, daemon=True).start()
    peer = Peer(sys.argv[1])
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(json.dumps(getattr(peer, name)(*arguments)), flush=True)
    os._exit(0)  # GStreamer's threads are still calling in


if __name__ == "__main__":
    main()
