// A chat's #log, and its form with #message and #send. trio_rtc/_cli/pages has a copy of this file.

import { $, say } from "./call.js";

const MAX_LENGTH = 2000; // in code points, as Python counts
const MAX_LINES = 500;

export function addLine(who, text) {
  const log = $("#log"), [line, name, words] = ["li", "b", "bdi"].map(tag => document.createElement(tag));
  const isReadingBack = log.scrollHeight - log.scrollTop - log.clientHeight > 30;
  [name.textContent, words.textContent] = [who, text];
  line.append(name, " ", words);
  log.append(line);
  if (log.children.length > MAX_LINES) log.firstElementChild.remove();
  if (!isReadingBack) log.scrollTop = log.scrollHeight;
}

// Send what is typed on `channel`. Text that can't be sent stays in its field.
export function sendMessages(call, channel, onSent) {
  const field = $("#message");
  const complain = text => (say(text, "failed"), (field.ariaInvalid = true));
  channel.onopen = () => call.enable($("#send"));
  field.form.onsubmit = event => {
    event.preventDefault();
    const text = field.value, { length } = [...text];
    if (!text.trim()) return;
    if (length > MAX_LENGTH) return complain(`This message has ${length} characters, and the limit is ${MAX_LENGTH}. Shorten it, and send it again.`);
    if (channel.readyState != "open") return complain("The message was not sent, because the chat has closed.");
    channel.send(text);
    if (field.ariaInvalid) say("");
    [field.value, field.ariaInvalid] = ["", null];
    $("#log").scrollTop = $("#log").scrollHeight;
    onSent?.(text);
  };
}
