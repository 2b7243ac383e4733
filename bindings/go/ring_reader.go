package fims

import "sync/atomic"

// The head is moved at least this often.
const freeIntervalBytes = 16 << 10

type ringReader struct {
	ring
	// Where the next frame is, and where the shared head is.
	at, freed cursor
	// What is known to be unread, and what has been passed and not yet freed.
	unreadBytes, passedBytes int
}

func newRingReader(r ring) ringReader {
	head := cursorIn(atomic.LoadUint64(r.head))
	return ringReader{ring: r, at: head, freed: head}
}

// peek gives the next frame, or nil. It must be copied before it is freed.
func (r *ringReader) peek() ([]byte, error) {
	if r.unreadBytes == 0 {
		start, bytes, err := r.at.upTo(cursorIn(atomic.LoadUint64(r.tail)))
		if bytes == 0 {
			return nil, err
		}
		r.at, r.unreadBytes = start, bytes
	}
	return r.frameAt(r.at, r.unreadBytes)
}

// pass steps over that frame, and says whether it is time to call free.
func (r *ringReader) pass(bytes int) bool {
	r.at, r.unreadBytes, r.passedBytes = r.at.after(bytes, 1), r.unreadBytes-bytes, r.passedBytes+bytes
	return r.unreadBytes == 0 || r.passedBytes >= freeIntervalBytes
}

// free gives the writer the room of all that has been passed.
func (r *ringReader) free() (isBellDue bool, err error) {
	for try := 0; try < exchangesMax; try++ {
		word, next := atomic.LoadUint64(r.head), uint64(r.at)
		if word&^headWantsRoom != uint64(r.freed) {
			break
		}
		if isBellDue = false; word&headWantsRoom != 0 {
			tail := cursorIn(atomic.LoadUint64(r.tail))
			_, bytes, err := r.at.upTo(tail)
			if err != nil {
				return false, err
			}
			if isBellDue = bytes <= roomBytes && uint16(tail>>32)-uint16(r.at>>32) <= roomFrames; !isBellDue {
				next |= headWantsRoom
			}
		}
		if atomic.CompareAndSwapUint64(r.head, word, next) {
			r.freed, r.passedBytes = r.at, 0
			return isBellDue, nil
		}
	}
	return false, errBrokenCursor
}

// hasNews says whether peek would give a frame or an error.
func (r *ringReader) hasNews() bool {
	return !r.isEmpty(atomic.LoadUint64(r.tail))
}

func (r *ringReader) isEmpty(tail uint64) bool {
	_, bytes, err := r.at.upTo(cursorIn(tail))
	return bytes == 0 && err == nil
}

// sleep asks for a bell after the next write, and fails if there is something to read first.
func (r *ringReader) sleep() bool {
	word := atomic.LoadUint64(r.tail)
	return r.isEmpty(word) && atomic.CompareAndSwapUint64(r.tail, word, word|tailSleeping)
}
