// One Pion peer connection that echoes data and media, driven by pion_peer.py.
//
// Each line of the input is a request in JSON, and gets one line of JSON in reply.
package main

import (
	"encoding/json"
	"flag"
	"log"
	"os"
	"strings"
	"sync"

	"github.com/pion/ice/v2"
	"github.com/pion/interceptor"
	"github.com/pion/rtp"
	"github.com/pion/rtp/codecs"
	"github.com/pion/webrtc/v3"
	"github.com/pion/webrtc/v3/pkg/media/samplebuilder"
)

type request struct {
	Call    string
	Type    string
	SDP     string
	Restart bool
	Label   string
	Init    webrtc.DataChannelInit
	Text    string
	Mime    string
}

type peer struct {
	pc       *webrtc.PeerConnection
	lock     sync.Mutex
	channels map[string]*webrtc.DataChannel
	tracks   map[webrtc.RTPCodecType]*webrtc.TrackLocalStaticSample
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func newPeer(dtlsServer bool, window uint) *peer {
	settings := webrtc.SettingEngine{}
	settings.SetICEMulticastDNSMode(ice.MulticastDNSModeDisabled)
	settings.SetSCTPMaxReceiveBufferSize(uint32(window))
	if dtlsServer {
		check(settings.SetAnsweringDTLSRole(webrtc.DTLSRoleServer))
	}
	engine, interceptors := &webrtc.MediaEngine{}, &interceptor.Registry{}
	check(engine.RegisterDefaultCodecs())
	check(webrtc.RegisterDefaultInterceptors(engine, interceptors))
	api := webrtc.NewAPI(
		webrtc.WithSettingEngine(settings),
		webrtc.WithMediaEngine(engine),
		webrtc.WithInterceptorRegistry(interceptors),
	)
	p := &peer{
		pc:       must(api.NewPeerConnection(webrtc.Configuration{})),
		channels: map[string]*webrtc.DataChannel{},
		tracks:   map[webrtc.RTPCodecType]*webrtc.TrackLocalStaticSample{},
	}
	p.pc.OnDataChannel(p.echoChannel)
	p.pc.OnTrack(p.echoTrack)
	return p
}

func (p *peer) echoChannel(channel *webrtc.DataChannel) {
	p.lock.Lock()
	defer p.lock.Unlock()
	p.channels[channel.Label()] = channel
	// A send fails only when the channel is closing.
	channel.OnMessage(func(message webrtc.DataChannelMessage) {
		if message.IsString {
			_ = channel.SendText(string(message.Data))
		} else {
			_ = channel.Send(message.Data)
		}
	})
}

// Pion puts each frame together and cuts it up again, so both ends' payload formats are tested.
func (p *peer) echoTrack(track *webrtc.TrackRemote, _ *webrtc.RTPReceiver) {
	p.lock.Lock()
	echo := p.tracks[track.Kind()]
	p.lock.Unlock()
	depacketizer := map[string]rtp.Depacketizer{
		"audio/opus": &codecs.OpusPacket{},
		"video/vp8":  &codecs.VP8Packet{},
		"video/h264": &codecs.H264Packet{},
	}[strings.ToLower(track.Codec().MimeType)]
	frames := samplebuilder.New(500, depacketizer, track.Codec().ClockRate)
	for {
		packet, _, err := track.ReadRTP()
		if err != nil {
			return
		}
		frames.Push(packet)
		for frame := frames.Pop(); frame != nil; frame = frames.Pop() {
			_ = echo.WriteSample(*frame)
		}
	}
}

func (p *peer) addTrack(mime string) {
	kind, _, _ := strings.Cut(mime, "/")
	codec := webrtc.RTPCodecCapability{MimeType: mime}
	track := must(webrtc.NewTrackLocalStaticSample(codec, kind, "pion"))
	sender := must(p.pc.AddTrack(track))
	p.lock.Lock()
	defer p.lock.Unlock()
	p.tracks[track.Kind()] = track
	go func() { // Pion answers NACKs only while RTCP is being read.
		for err := error(nil); err == nil; {
			_, _, err = sender.ReadRTCP()
		}
	}()
}

func (p *peer) describe(kind string, restart bool) string {
	var description webrtc.SessionDescription
	if kind == "offer" {
		description = must(p.pc.CreateOffer(&webrtc.OfferOptions{ICERestart: restart}))
	} else {
		description = must(p.pc.CreateAnswer(nil))
	}
	gathered := webrtc.GatheringCompletePromise(p.pc)
	check(p.pc.SetLocalDescription(description))
	<-gathered
	return p.pc.LocalDescription().SDP
}

func (p *peer) channel(label string) *webrtc.DataChannel {
	p.lock.Lock()
	defer p.lock.Unlock()
	return p.channels[label]
}

func (p *peer) describeChannels() map[string]any {
	p.lock.Lock()
	defer p.lock.Unlock()
	all := map[string]any{}
	for label, channel := range p.channels {
		all[label] = map[string]any{
			"state":          channel.ReadyState().String(),
			"ordered":        channel.Ordered(),
			"protocol":       channel.Protocol(),
			"maxRetransmits": channel.MaxRetransmits(),
		}
	}
	return all
}

func (p *peer) handle(r *request) any {
	switch r.Call {
	case "describe":
		return p.describe(r.Type, r.Restart)
	case "accept":
		description := webrtc.SessionDescription{Type: webrtc.NewSDPType(r.Type), SDP: r.SDP}
		check(p.pc.SetRemoteDescription(description))
	case "add_track":
		p.addTrack(r.Mime)
	case "create_channel":
		p.echoChannel(must(p.pc.CreateDataChannel(r.Label, &r.Init)))
	case "send":
		check(p.channel(r.Label).SendText(r.Text))
	case "close_channel":
		check(p.channel(r.Label).Close())
	case "channels":
		return p.describeChannels()
	case "close":
		check(p.pc.Close())
	default:
		log.Panic("no such call: ", r.Call)
	}
	return nil
}

func main() {
	dtlsServer := flag.Bool("dtls-server", false, "answer as the DTLS server")
	window := flag.Uint("window", 0, "the size of SCTP's receive buffer, if not Pion's own")
	flag.Parse()
	input, output := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	os.Stdout = os.Stderr // where Pion logs
	p := newPeer(*dtlsServer, *window)
	for {
		var r request
		if input.Decode(&r) != nil {
			return
		}
		check(output.Encode(p.handle(&r)))
	}
}
