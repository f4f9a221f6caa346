"""Decodes a file with GStreamer, and prints each picture's time and width and the sound's end.

It runs under the system's Python, which has GStreamer's bindings. Without a file's name it only
checks that the plugins are there.
"""

import json
import sys
import threading

import gi

gi.require_version("Gst", "1.0")
from gi.repository import Gst  # noqa: E402

Gst.init(None)
assert all(map(Gst.ElementFactory.find, ["qtdemux", "av1dec", "avdec_h264"]))
if len(sys.argv) == 1:
    sys.exit()
# The bindings load a name at its first use, which two streaming threads must not do at once.
turn = threading.Lock()
found = {"pictures": [], "sound_end": 0, "complaint": None}


def note(sink, buffer, pad):
    with turn:
        segment = pad.get_sticky_event(Gst.EventType.SEGMENT, 0).parse_segment()
        time = segment.to_running_time(Gst.Format.TIME, buffer.pts) / Gst.SECOND
        caps = pad.get_current_caps()
        has_width, width = caps.get_structure(0).get_int("width")
        if has_width:
            found["pictures"].append([time, width])
        else:
            found["sound_end"] = time + buffer.duration / Gst.SECOND


player = Gst.ElementFactory.make("playbin")
player.set_property("uri", Gst.filename_to_uri(sys.argv[1]))
for name in ("audio-sink", "video-sink"):
    sink = Gst.parse_launch("fakesink signal-handoffs=true sync=false")
    sink.connect("handoff", note)
    player.set_property(name, sink)
player.set_state(Gst.State.PLAYING)
kinds = Gst.MessageType.EOS | Gst.MessageType.ERROR | Gst.MessageType.WARNING
message = player.get_bus().timed_pop_filtered(30 * Gst.SECOND, kinds)
if message is None or message.type != Gst.MessageType.EOS:
    found["complaint"] = "it stalled" if message is None else message.get_structure().to_string()
player.set_state(Gst.State.NULL)
print(json.dumps(found))
