package fims

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"time"
)

// An outlet is the sending side of a link. It has a lock of its own, which is never held in a wait.
type outlet struct {
	socket        *socket
	frameBytesMax int
	hasDeadlines  bool
	clockOffset   moment
	legacyKey     *legacyKey
	// It is closed when nothing more can be sent.
	down chan struct{}
	// Senders that find no room take turns at waiting for it.
	turn     chan struct{}
	roomBell chan struct{}

	mu     sync.Mutex
	up     *ringWriter
	sealer *sealer
	isDown bool
	// A sender waits for room, and smaller messages must not go on taking it.
	isCrowded      bool
	hasSentMessage bool
	// Messages in the ring whose send has failed, and which need no notice.
	failed     uint64
	head, body []byte
}

// An outgoing message has its body, or else one that is built in the lane.
type outgoing struct {
	*FimsMsgRaw
	built    *builtBody
	deadline moment
}

const busyWait = 50 * time.Microsecond

func newOutlet(l *link, frameBytesMax int) *outlet {
	o := &outlet{
		socket: l.socket, frameBytesMax: frameBytesMax, legacyKey: l.legacyKey,
		hasDeadlines: l.granted["expiry"], clockOffset: l.clockOffset,
		down: make(chan struct{}), turn: make(chan struct{}, 1), roomBell: make(chan struct{}, 1),
	}
	if l.keys != nil {
		o.sealer = &sealer{key: l.keys[0]}
	}
	if l.lane != nil {
		o.up = &l.lane.up
		go o.hearRoomBells(l.lane.room)
	}
	return o
}

// hearRoomBells also learns of the broker's end, which spares each send a look at the socket.
func (o *outlet) hearRoomBells(room *socket) {
	for buffer := make([]byte, 64); ; signal(o.roomBell) {
		if _, err := room.receive(forever, buffer); err != nil {
			break
		}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.setDown()
}

func (o *outlet) setDown() {
	if !o.isDown {
		o.isDown = true
		close(o.down)
	}
}

func (o *outlet) hasSent() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.hasSentMessage
}

// close returns how many of the messages whose send succeeded are still in the ring.
func (o *outlet) close() (unread uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.setDown()
	if o.up != nil {
		if inRing := o.up.unreadMessages(); inRing > o.failed {
			unread = inRing - o.failed
		}
	}
	return unread
}

// A plain body must not lie where the broker can read it, not even for a moment.
func (o *outlet) canBuildInLane() bool {
	return o.up != nil && o.sealer == nil && o.legacyKey == nil
}

// send waits for room, and returns the size of the frame.
func (o *outlet) send(w wait, m outgoing) (int, error) {
	bytes, err := o.sizeOf(m)
	if err != nil {
		return 0, err
	}
	if err = o.writeUnlessCrowded(m); err == errFull || err == errBusy {
		err = o.sendInTurn(w, m)
	}
	if err != nil {
		return 0, err
	} else if m.built != nil {
		bytes -= m.built.room - m.built.bytes
	}
	return bytes, nil
}

func (o *outlet) writeUnlessCrowded(m outgoing) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.isCrowded {
		return errFull
	}
	return o.write(m)
}

// writeInTurn also says whether to wait for room.
func (o *outlet) writeInTurn(m outgoing) (mustWait bool, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.isCrowded = false
	err = o.write(m)
	o.isCrowded = err == errFull || err == errBusy
	return err == errFull && (o.up == nil || o.up.wantRoom()), err
}

func (o *outlet) sizeOf(m outgoing) (int, error) {
	bytes := m.headBytes() + len(m.Body)
	if m.built != nil {
		bytes += m.built.room
	} else if o.sealer != nil && !m.isControl() {
		bytes += sealOverheadBytes
	} else if o.legacyKey != nil && !m.isControl() {
		bytes += legacyPadding(len(m.Body))
	}
	if bytes > o.frameBytesMax {
		return 0, fmt.Errorf("fims: the message is %d bytes long, and the limit is %d", bytes, o.frameBytesMax)
	}
	return bytes, nil
}

func (o *outlet) sendInTurn(w wait, m outgoing) error {
	select {
	case o.turn <- struct{}{}:
		defer func() { <-o.turn }()
	case <-w.ctx.Done():
		return w.err()
	case <-w.closed:
		return ErrClosed
	}
	for w.err() == nil {
		switch mustWait, err := o.writeInTurn(m); {
		case err != errFull && err != errBusy:
			return err
		case err == errBusy:
			time.Sleep(busyWait)
		case mustWait && o.up == nil:
			o.socket.awaitRoom(w)
		case mustWait:
			select {
			case <-o.roomBell:
			case <-o.down:
			case <-w.ctx.Done():
			case <-w.closed:
			}
		}
	}
	o.mu.Lock()
	o.isCrowded = false
	o.mu.Unlock()
	return w.err()
}

// write makes one try, under the lock. A command is sealed anew for each, as its seal has the time.
func (o *outlet) write(m outgoing) (err error) {
	if o.isDown {
		return ErrDisconnected
	}
	body, isMessage := m.Body, !m.isControl()
	if isMessage && o.sealer != nil {
		if o.body, err = o.sealer.seal(o.body[:0], m.FimsMsgRaw); err != nil {
			return err
		}
		body = o.body
	} else if isMessage && o.legacyKey != nil {
		o.body = o.legacyKey.encrypt(o.body[:0], body)
		body = o.body
	}
	frames := 1
	if o.head = o.head[:0]; m.deadline != never && o.hasDeadlines {
		frames, o.head = 2, deadlineFrame(m.FimsMsgRaw, m.deadline+o.clockOffset).appendTo(o.head)
	}
	frameAt := len(o.head)
	o.head = m.appendHead(o.head, len(body))

	var isBellDue bool
	switch {
	case m.built != nil:
		isBellDue, err = o.up.writeBuilt(o.head, m.built)
	case o.up != nil:
		isBellDue, err = o.up.write(o.head, body, frames)
	default:
		err = o.writeToSocket(body, frameAt)
	}
	if err = o.followWrite(isBellDue, isMessage, err); err == nil {
		o.hasSentMessage = o.hasSentMessage || isMessage
	} else if errors.Is(err, ErrDisconnected) {
		o.setDown()
	}
	return err
}

func deadlineFrame(m *FimsMsgRaw, deadline moment) *FimsMsgRaw {
	body := make([]byte, 8)
	if deadline > 0 {
		binary.LittleEndian.PutUint64(body, uint64(deadline))
	}
	return &FimsMsgRaw{Method: "sub+deadline", Uri: m.Uri, Replyto: m.Replyto, ProcessName: m.ProcessName, Body: body}
}

func (o *outlet) followWrite(isBellDue, isMessage bool, err error) error {
	if err == errBrokenCursor {
		o.socket.shutDown()
		return broken(err)
	}
	// A socket that is full has bells in it already, and a broker that closes the ring reads it first.
	if isBellDue && errors.Is(o.socket.send(bell), ErrDisconnected) && !o.up.isClosed() {
		if isMessage {
			o.failed++
		}
		return ErrDisconnected
	}
	return err
}

// writeToSocket gives a deadline a packet of its own only if it must.
func (o *outlet) writeToSocket(body []byte, frameAt int) error {
	if o.head = append(o.head, body...); len(o.head) <= o.frameBytesMax {
		return o.socket.send(o.head)
	} else if err := o.socket.send(o.head[:frameAt]); err != nil {
		return err
	}
	return o.socket.send(o.head[frameAt:])
}
