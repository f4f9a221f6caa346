// A small WHIP and WHEP client, for a call of call.js.

import { say } from "./call.js";

// Offer the call to the endpoint at `path`, and end the session there when the call ends.
export async function connect(call, path, { token } = {}) {
  if (token && /[^!-~]/.test(token)) throw new Error("A token has only ASCII letters, digits and punctuation.");
  const { pc } = call, headers = token ? { Authorization: `Bearer ${token}` } : {};
  await pc.setLocalDescription();
  if (call.ended) return;
  // The server learns our address from our checks, so the offer needn't wait for candidates.
  const url = call.notices ? `${path}?notices` : path;
  const response = await call.post(url, { "Content-Type": "application/sdp", ...headers }, pc.localDescription.sdp);
  call.atEnd(() => fetch(response.headers.get("Location"), { method: "DELETE", headers, keepalive: true }).catch(() => {}));
  await pc.setRemoteDescription({ type: "answer", sdp: await response.text() });
}

// Show what the handler says through notices.py, and pass each notice on. Call it before `connect`.
export function showNotices(call, onNotice) {
  call.notices = call.pc.createDataChannel("notices", { negotiated: true, id: 0 });
  call.notices.onmessage = ({ data }) => {
    const notice = JSON.parse(data);
    if (call.ended) return;
    onNotice?.(notice);
    notice.end ? call.end(notice.text, notice.end) : say(notice.text);
  };
}
