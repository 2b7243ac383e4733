package fims

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"syscall"
)

const features = "gap,no-responders,denied,flush,last-values,presence,groups,patterns,passive," +
	"expiry,receipts,jobs,revoked"

// By the words "fims-uring Go package", `fims doctor` knows a program that is built on this one.
var errOtherLayout = errors.New("the server does not speak layout 1, as the fims-uring Go package does")

var errUnmapped = errors.New("the lane cannot be mapped")

func (c *client) dial() (l *link, err error) {
	err = c.briefly(answerTimeout, func(w wait) (err error) {
		// The broker writes to a lane that it has granted, so that connection is of no use.
		if l, err = c.openLink(w, c.wantsLane); err == errUnmapped {
			l, err = c.openLink(w, false)
		}
		return err
	})
	if errors.Is(err, ErrDisconnected) {
		err = errors.New("the broker hung up; it may be stopping, or at its connection limit")
	} else if err == errNoAnswer {
		err = errors.New("the broker sent no greeting, or no answer")
	}
	if err != nil {
		return nil, fmt.Errorf("fims: cannot connect to %s: %w", c.socketPath, err)
	}
	return l, nil
}

func (s *settings) openLink(w wait, wantsLane bool) (*link, error) {
	socket, err := dialSocket(w, s.socketPath)
	if err != nil {
		return nil, err
	}
	l := &link{settings: s, socket: socket, granted: map[string]bool{}, terms: noTerms, buffer: make([]byte, 2048)}
	frameBytesMax, err := l.greet(w)
	if err == nil {
		err = l.negotiate(w, wantsLane)
	}
	if err != nil {
		socket.close()
		return nil, err
	}
	if l.lane == nil {
		l.buffer = make([]byte, messageBytesMax+1)
	}
	l.givesReceipts, l.outlet = l.granted["receipts"], newOutlet(l, frameBytesMax)
	return l, nil
}

// greet returns the size of the largest frame.
func (l *link) greet(w wait) (int, error) {
	greeting, err := l.awaitPacket(w)
	if err != nil {
		return 0, err
	} else if len(greeting) != 8 || binary.LittleEndian.Uint16(greeting) != 1 {
		return 0, errOtherLayout
	}
	// The original advertises the same size whatever the host can carry.
	bytesMax := l.socket.packetBytesMax
	if advertised := binary.LittleEndian.Uint32(greeting[4:]); int64(advertised) < int64(bytesMax) {
		bytesMax = int(advertised)
	}
	if err := l.socket.send(greeting); err != nil {
		return 0, err
	}
	return bytesMax, l.socket.send([]byte(l.name))
}

func (l *link) negotiate(w wait, wantsLane bool) error {
	frame, asked := FimsMsgRaw{Method: "sub+", Uri: features, ProcessName: l.name}, now()
	if wantsLane {
		frame.Uri += ",lane"
	}
	if err := l.socket.send(frame.appendTo(nil)); err != nil {
		return err
	}
	var descriptors []int
	l.socket.passed = &descriptors
	defer func() {
		l.socket.passed = nil
		for _, descriptor := range descriptors {
			syscall.Close(descriptor)
		}
	}()
	// The original's server refuses with an answer that has no method.
	for isAnswer := false; !isAnswer; {
		packet, err := l.awaitPacket(w)
		if err != nil {
			return err
		}
		isAnswer = l.decoder.decode(packet, &frame) == nil && (frame.Method == "" || frame.Method == "sub+")
	}
	for _, name := range strings.Split(frame.Uri, ",") {
		l.granted[name] = frame.Method != ""
	}
	if stated, err := strconv.ParseUint(frame.Replyto, 10, 61); err == nil {
		l.clockOffset = clockOffset(moment(stated), asked, now())
	}
	var err error
	if wantsLane && l.granted["lane"] {
		if l.lane, err = openLane(descriptors); err != nil {
			return errUnmapped
		}
	}
	return nil
}

// clockOffset is 0 unless the broker is in another time namespace.
func clockOffset(stated, asked, answered moment) moment {
	const anchorErrorMax = 100
	if stated >= asked-anchorErrorMax && stated <= answered+anchorErrorMax {
		return 0
	}
	return stated - (asked+answered)/2
}

func (l *link) awaitPacket(w wait) ([]byte, error) {
	for w.err() == nil {
		if packet, err := l.socket.receive(w, l.buffer); packet != nil || err != nil {
			return packet, err
		}
	}
	return nil, w.err()
}
