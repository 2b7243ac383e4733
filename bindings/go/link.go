package fims

import (
	"container/list"
	"fmt"
	"time"
)

// A link is one connection to a broker. The client's lock guards it, apart from its outlet and
// socket. While a call leads, that call alone reads.
type link struct {
	*settings
	socket  *socket
	lane    *lane
	outlet  *outlet
	granted map[string]bool
	// The broker's clock less ours.
	clockOffset moment
	isClosed    bool

	decoder decoder
	buffer  []byte
	// What has been read into the buffer, and not been decoded.
	packet []byte
	// Why the socket gives no more.
	end  error
	spin spin

	terms terms
	// Those of the last values that are the next messages, and the tag that they were asked for under.
	ages    []time.Duration
	agesTag string

	givesReceipts  bool
	areReceiptsDue bool
	received       uint64
	receipts       [4]uint64
	held           list.List
	heldBytes      int
}

// next decodes the next frame if it is there already.
func (l *link) next(m *FimsMsgRaw) (isThere bool, err error) {
	if l.lane == nil {
		packet := l.packet
		if l.packet = nil; packet == nil {
			return false, l.end
		}
		return true, l.decoder.decode(packet, m)
	}
	down := &l.lane.down
	frame, err := down.peek()
	if frame != nil {
		if l.decoder.decode(frame, m) != nil {
			return false, broken(errBrokenFrame)
		}
		// Without receipts, the head is all that the broker sees of the program's progress.
		if down.pass(len(frame)) || !l.givesReceipts {
			var isBellDue bool
			if isBellDue, err = down.free(); isBellDue {
				// If that socket is full a bell is waiting anyway, and if it is closed nobody is.
				_ = l.lane.room.send(bell)
			}
		}
	}
	if err != nil {
		return false, broken(err)
	} else if frame == nil {
		return false, l.end
	}
	return true, nil
}

func broken(cause error) error {
	return fmt.Errorf("%w: %v", ErrDisconnected, cause)
}

// wait returns when next may have something to give. It may return early.
func (l *link) wait(w wait) {
	if l.lane == nil {
		l.packet, l.end = l.socket.receive(w, l.buffer)
		return
	}
	down := &l.lane.down
	if !l.spin.until(down.hasNews) && down.sleep() {
		_, l.end = l.socket.receive(w, l.buffer)
	}
	l.spin.end(down.hasNews())
}

// poll is wait for a caller that cannot.
func (l *link) poll() {
	if l.lane == nil && l.packet == nil && l.end == nil {
		l.packet, l.end = l.socket.receiveNow(l.buffer)
	}
}

// close returns how many messages the broker has left unread in the lane.
func (l *link) close() (unread uint64) {
	l.isClosed, l.buffer, l.packet = true, nil, nil
	l.socket.close()
	unread = l.outlet.close()
	if l.lane != nil {
		l.lane.close()
	}
	return unread
}
