package fims

import (
	"encoding/binary"
	"errors"
	"math/rand"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// A mock is the server's end of one connection.
type mock struct {
	*testing.T
	*link
}

var greeting = fromHex("0100abcd801a0e00")

// accept gives a function that awaits the next connection to FIMS_SOCKET.
func accept(t *testing.T) func() mock {
	path := folder(t) + "/socket"
	setenv(t, "FIMS_SOCKET", path)
	listener, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_SEQPACKET|syscall.SOCK_CLOEXEC, 0)
	must(t, err)
	t.Cleanup(func() { syscall.Close(listener) })
	must(t, syscall.Bind(listener, &syscall.SockaddrUnix{Name: path}))
	must(t, syscall.Listen(listener, 4))
	return func() mock {
		descriptor, _, err := syscall.Accept4(listener, syscall.SOCK_CLOEXEC)
		must(t, err)
		must(t, syscall.SetsockoptInt(descriptor, syscall.SOL_SOCKET, syscall.SO_SNDBUF, messageBytesMax))
		return mock{t, &link{socket: socketOf(t, descriptor), buffer: make([]byte, messageBytesMax)}}
	}
}

func (m mock) packet() []byte {
	m.Helper()
	packet, err := m.awaitPacket(wait{ctx: within(m, patience)})
	must(m, err)
	return packet
}

func (m mock) frame() (frame FimsMsgRaw) {
	m.Helper()
	must(m, m.decoder.decode(m.packet(), &frame))
	return frame
}

func (m mock) writePacket(packet []byte) {
	m.Helper()
	err := m.socket.send(packet)
	for ; err == errFull; err = m.socket.send(packet) {
		m.socket.awaitRoom(forever)
	}
	must(m, err)
}

func (m mock) write(method, uri, body string) {
	m.Helper()
	m.writePacket((&FimsMsgRaw{Method: method, Uri: uri, ProcessName: brokerName, Body: []byte(body)}).appendTo(nil))
}

func (m mock) shakeHands(answer FimsMsgRaw) {
	m.writePacket(greeting)
	equal(m, m.packet(), greeting)
	equal(m, string(m.packet()), "p")
	equal(m, m.frame().Method, "sub+")
	m.writePacket(answer.appendTo(nil))
}

// originalsAnswer is how its server refuses the request for extensions.
var originalsAnswer = FimsMsgRaw{ProcessName: brokerName, Body: []byte("Subscribe did not have data.")}

// joinMock gives a program that is subscribed to /a.
func joinMock(t *testing.T, answers ...FimsMsgRaw) (p *program, m mock) {
	next := accept(t)
	joined := inBackground(func() error {
		p = join(t, "p", "/a")
		return nil
	})
	for _, answer := range answers {
		m = next()
		m.shakeHands(answer)
	}
	equal(t, m.frame(), FimsMsgRaw{Method: "sub", ProcessName: "p", Body: fromHex("0100022f61")})
	m.write("", "", "SUCCESS")
	<-joined
	return p, m
}

func termsBody(commands, pubs uint64) string {
	body := make([]byte, 16)
	binary.LittleEndian.PutUint64(body, commands)
	binary.LittleEndian.PutUint64(body[8:], pubs)
	return string(body)
}

func TestAServerThatGrantsNothingGetsOnlyPlainFrames(t *testing.T) {
	for _, answer := range []FimsMsgRaw{originalsAnswer, {Method: "sub+"}} {
		p, m := joinMock(t, answer)
		var reply FimsMsgRaw
		asked := inBackground(func() (err error) {
			reply, err = p.Request(within(t, patience), FimsMsgRaw{Method: "get", Uri: "/b"})
			return err
		})
		equal(t, m.frame().Method, "sub")
		m.write("pub", "/a", "ahead of the answer")
		m.write("", "", "SUCCESS")
		request := m.frame()
		equal(t, request.Method, "get")
		m.write("set", request.Replyto, "reply")
		must(t, <-asked)
		equal(t, string(reply.Body), "reply")
		p.hears("ahead of the answer")

		fails(t, errorOf(p.LastValues(within(t, patience), "/a")), "not granted the last-values")
		listened := inBackground(func() error { return errorOf(p.Listen(within(t, patience), Subscription{URI: "/c", Passive: true})) })
		equal(t, m.frame().Method, "sub")
		m.write("", "", "SUCCESS")
		must(t, <-listened)
		must(t, p.Close())
		fails(t, errorOf(m.awaitPacket(forever)), ErrDisconnected)
	}
}

func TestALaneThatCannotBeMappedIsDoneWithout(t *testing.T) {
	p, m := joinMock(t, FimsMsgRaw{Method: "sub+", Uri: "lane"}, FimsMsgRaw{Method: "sub+"})
	m.write("pub", "/a", "1")
	p.hears("1")
}

func TestABadGreetingGivesAnError(t *testing.T) {
	next := accept(t)
	for packet, cause := range map[string]string{"02000000801a0e00": "layout 1", "0100": "layout 1", "-": "hung up"} {
		connected := inBackground(func() error { return errorOf(Connect("p")) })
		m := next()
		if packet != "-" {
			m.writePacket(fromHex(packet))
		}
		m.socket.close()
		fails(t, <-connected, cause)
	}
}

func TestTermsHoldOnTheBrokersClockAndSpareTheLatestPub(t *testing.T) {
	// The broker's clock is a day ahead.
	present := uint64(now()) + uint64(24*time.Hour/time.Microsecond)
	p, m := joinMock(t, FimsMsgRaw{Method: "sub+", Uri: "expiry,receipts", Replyto: strconv.FormatUint(present, 10)})
	past, future := present-uint64(patience/time.Microsecond), present+uint64(time.Hour/time.Microsecond)
	m.write("sub+terms", "", termsBody(past, past))
	m.write("set", "/a", "stale")
	m.write("pub", "/a/meter", "superseded")
	m.write("pub", "/a/alarm", "latest")
	m.write("sub+terms", "", termsBody(future, 1<<64-1))
	m.write("pub", "/a/meter", "old, with no limit")
	m.write("pub", "/a/meter", "new")
	m.write("set", "/a", "fresh")
	p.hears("latest", "old, with no limit", "new")
	equal(t, p.count(NoticeExpired), 2)

	asked := inBackground(func() error { return errorOf(p.Request(within(t, time.Hour), FimsMsgRaw{Method: "get", Uri: "/b"})) })
	for m.frame().Method != "sub" {
	}
	m.write("", "", "SUCCESS")
	packet := m.packet()
	var deadline FimsMsgRaw
	must(t, m.decoder.decode(packet[:frameBytes(packet)], &deadline))
	off := time.Duration(binary.LittleEndian.Uint64(deadline.Body)-future) * time.Microsecond
	equal(t, deadline.Method == "sub+deadline" && off > -patience && off < patience, true)

	must(t, p.Close())
	fails(t, <-asked, ErrClosed)
	equal(t, m.frame().Body, (&link{receipts: [4]uint64{3, 2, 1, 0}}).receiptsBody())
}

func TestCountedNoticesAreAddedUp(t *testing.T) {
	p, m := joinMock(t, FimsMsgRaw{Method: "sub+", Uri: features})
	for _, method := range []string{"sub+gap", "sub+denied", "sub+no-responders"} {
		m.write(method, "", "40")
		m.write(method, "", "2")
	}
	m.write("pub", "/a", "1")
	p.hears("1")
	equal(t, []int{p.count(NoticeGap), p.count(NoticeDenied), p.count(NoticeNoResponders)}, []int{42, 42, 42})
}

func TestWhatIsReadPastIsBounded(t *testing.T) {
	p, m := joinMock(t, originalsAnswer)
	subscribed, body := inBackground(func() error { return p.Subscribe("/a") }), string(make([]byte, 400000))
	m.frame()
	for n := 0; n < 170; n++ {
		m.write("pub", "/a", body)
	}
	m.write("", "", "SUCCESS")
	if err := <-subscribed; err != errNoAnswer {
		must(t, err)
	}
	fails(t, errorOf(p.LastValues(within(t, patience), "/a")), "not granted")
	equal(t, []int{len(p.client.main.held), p.count(NoticeGap)}, []int{167, 3})
}

func TestBrokenPacketsGiveErrorsAndNoPanic(t *testing.T) {
	for _, variable := range []string{"FIMS_LANE", "FIMS_KEY_FILE"} {
		setenv(t, variable, privateFile(t, testKey))
		p, m := joinMock(t, FimsMsgRaw{Method: "sub+", Uri: features})
		malformed := 0
		ended := inBackground(func() error {
			for {
				if _, err := p.Receive(); errors.Is(err, ErrDisconnected) || err == ErrClosed {
					return err
				} else if err == errMalformed {
					malformed++
				}
			}
		})
		random, sealer := rand.New(rand.NewSource(3)), sealer{key: testKeys(t)[0]}
		methods := strings.Split(",pub,set,sub+,sub+terms,sub+ages,sub+gap,sub+denied,sub+revoked,sub+flush", ",")
		for n := 0; n < 5000; n++ {
			frame := FimsMsgRaw{Method: methods[random.Intn(len(methods))], Uri: "/a"[:random.Intn(3)]}
			sealed, err := sealer.seal(nil, &frame)
			must(t, err)
			frame.Body = [][]byte{[]byte("1,2,3"), []byte(termsBody(1, 1) + "\x01g"), sealed}[random.Intn(3)]
			frame.Body = frame.Body[:len(frame.Body)-random.Intn(2)*random.Intn(len(frame.Body))]
			packet := frame.appendTo(nil)
			packet[random.Intn(len(packet))] ^= byte(random.Intn(2) << random.Intn(8))
			m.writePacket(packet[:len(packet)-random.Intn(8)/7*random.Intn(len(packet))])
		}
		m.socket.close()
		fails(t, <-ended, ErrDisconnected)
		equal(t, malformed > 100 && p.count(NoticeSkipped) > 100, true)
	}
}
