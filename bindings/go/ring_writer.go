package fims

import (
	"encoding/binary"
	"sync/atomic"
	"syscall"
)

const (
	// How often the writer looks whether a reader that never sleeps has emptied the ring.
	lookIntervalBytes = 32 << 10
	// Pages that this many rewinds have not needed are given back, in whole pages of any size.
	rewindsPerPeriod = 512
	pageBytesMax     = 64 << 10

	nowhere = ^cursor(0)
)

type ringWriter struct {
	ring
	at cursor
	// At most this much is unread, since the reader only ever moves on.
	unreadBytes    int
	bytesSinceLook int

	bytesSinceRewind int64
	rewinds          int
	// How far the writer has gone in this period, and in any since pages were last given back.
	reachedBytes, residentBytes int
}

func newRingWriter(r ring) ringWriter {
	return ringWriter{ring: r, at: cursorIn(atomic.LoadUint64(r.tail)), unreadBytes: ringBytes}
}

// write copies in two pieces, which together are that many whole frames. The reader gets all of
// them or, after an error, none.
func (w *ringWriter) write(first, second []byte, frames int) (isBellDue bool, err error) {
	return w.writeBy(len(first)+len(second), frames, func(offset int) (int, error) {
		w.store(w.store(offset, first), second)
		return len(first) + len(second), nil
	})
}

// writeBuilt writes a frame with this head, whose body is built where it is to lie.
func (w *ringWriter) writeBuilt(head []byte, body *builtBody) (isBellDue bool, err error) {
	return w.writeBy(len(head)+body.room, 1, func(offset int) (int, error) {
		at := (offset + len(head)) % ringBytes
		var place []byte
		if at+body.room <= ringBytes {
			place = w.data[at : at : at+body.room]
		}
		built, err := body.buildIn(place)
		if len(built) > 0 && &built[0] != &w.data[at] {
			w.store(at, built)
		}
		binary.LittleEndian.PutUint32(head[headerBytes-4:], uint32(len(built)))
		w.store(offset, head)
		return len(head) + len(built), err
	})
}

// writeBy has fill write up to that many bytes, again if the broker has given the pages back under it.
func (w *ringWriter) writeBy(bytesMax, frames int, fill func(offset int) (int, error)) (bool, error) {
	filledAt, bytes := nowhere, 0
	for try := 0; try < exchangesMax; try++ {
		word, start := atomic.LoadUint64(w.tail), w.at
		switch {
		case word&^tailSleeping == uint64(start):
		case word&tailClosed != 0:
			return false, ErrDisconnected
		case word&tailReleasing != 0:
			return false, errBusy
		case word&tailReleased != 0:
			atomic.CompareAndSwapUint64(w.tail, word, word&^tailReleased)
			filledAt = nowhere
			continue
		default:
			return false, errBrokenCursor
		}
		if filledAt != nowhere {
			start = filledAt
		} else if word&tailSleeping != 0 || w.unreadBytes+bytesMax > ringBytes || w.bytesSinceLook >= lookIntervalBytes {
			if head, err := w.look(); err != nil {
				return false, err
			} else if w.unreadBytes+bytesMax > ringBytes {
				return false, errFull
			} else if head == start {
				// So a light load stays in a few pages.
				start = w.rewind()
			}
		}
		if filledAt != start {
			var err error
			if bytes, err = fill(start.offset()); err != nil {
				return false, err
			}
			filledAt = start
		}
		if next := start.after(bytes, frames); atomic.CompareAndSwapUint64(w.tail, word, uint64(next)) {
			w.at, w.unreadBytes, w.bytesSinceLook = next, w.unreadBytes+bytes, w.bytesSinceLook+bytes
			return word&tailSleeping != 0, nil
		}
	}
	return false, errBrokenCursor
}

func (w *ringWriter) store(offset int, bytes []byte) (end int) {
	if copied := copy(w.data[offset:], bytes); copied < len(bytes) {
		return copy(w.data, bytes[copied:])
	}
	return offset + len(bytes)
}

// look returns where the unread frames begin.
func (w *ringWriter) look() (cursor, error) {
	start, bytes, err := cursorIn(atomic.LoadUint64(w.head)).upTo(w.at)
	if err != nil || bytes > w.unreadBytes {
		return 0, errBrokenCursor
	}
	w.bytesSinceRewind += int64(w.bytesSinceLook)
	w.unreadBytes, w.bytesSinceLook = bytes, 0
	return start, nil
}

// rewind is for an empty ring.
func (w *ringWriter) rewind() cursor {
	for int64(w.reachedBytes) <= w.bytesSinceRewind && w.reachedBytes < ringBytes {
		w.reachedBytes += pageBytesMax
	}
	if w.bytesSinceRewind = 0; w.residentBytes < w.reachedBytes {
		w.residentBytes = w.reachedBytes
	}
	if w.rewinds++; w.rewinds == rewindsPerPeriod {
		if w.reachedBytes < w.residentBytes {
			// A failure only leaves them resident.
			_ = syscall.Madvise(w.data[w.reachedBytes:w.residentBytes], syscall.MADV_REMOVE)
		}
		w.rewinds, w.residentBytes, w.reachedBytes = 0, w.reachedBytes, 0
	}
	return w.at.rewound()
}

// wantRoom asks for the room bell, and says whether to wait for it before the next write.
func (w *ringWriter) wantRoom() bool {
	word := atomic.LoadUint64(w.head)
	if !atomic.CompareAndSwapUint64(w.head, word, word|headWantsRoom) {
		return false
	}
	_, err := w.look()
	return err == nil && w.unreadBytes > roomBytes && !w.isClosed()
}

func (w *ringWriter) isClosed() bool {
	return atomic.LoadUint64(w.tail)&tailClosed != 0
}

// unreadMessages goes through the frames, since the cursors also count those for the broker.
func (w *ringWriter) unreadMessages() (messages uint64) {
	at, err := w.look()
	var decoder decoder
	for left := w.unreadBytes; err == nil && left > 0; {
		var frame []byte
		var m FimsMsgRaw
		if frame, err = w.frameAt(at, left); decoder.decode(frame, &m) == nil && !m.isControl() {
			messages++
		}
		at, left = at.after(len(frame), 1), left-len(frame)
	}
	return messages
}
