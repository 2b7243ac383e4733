package fims

import "errors"

const (
	ringBytes = 2 << 20
	// A writer that waits is woken when no more than this is left.
	roomBytes  = ringBytes / 2
	roomFrames = 1024
	// An honest peer changes a flag only once or twice during an exchange.
	exchangesMax = 64
)

// The flags above a cursor. One exchange thus both moves it and learns whether to ring a bell.
const (
	tailSleeping  = 1 << 48
	tailClosed    = 1 << 49
	tailReleasing = 1 << 50
	tailReleased  = 1 << 51
	headWantsRoom = 1 << 48
)

var (
	errBrokenCursor = errors.New("a cursor in the lane is out of place")
	errBrokenFrame  = errors.New("a frame in the lane has impossible lengths")
)

// A cursor counts bytes in its low 32 bits, and frames in the next 16. Both wrap round.
type cursor uint64

func cursorIn(word uint64) cursor {
	return cursor(word & (1<<48 - 1))
}

func (c cursor) after(bytes, frames int) cursor {
	return cursor(uint32(c)+uint32(bytes)) | cursor(uint16(c>>32)+uint16(frames))<<32
}

func (c cursor) offset() int {
	return int(c % ringBytes)
}

// rewound is the start of the ring, where the writer of an empty one may go on.
func (c cursor) rewound() cursor {
	return c.after(2*ringBytes-c.offset(), 0)
}

// upTo says where the unread frames between a head and a tail begin, and how long they are.
func (c cursor) upTo(tail cursor) (start cursor, bytes int, err error) {
	if uint32(tail)-uint32(c) > ringBytes {
		c = c.rewound()
	}
	if uint32(tail)-uint32(c) > ringBytes {
		return 0, 0, errBrokenCursor
	}
	return c, int(uint32(tail) - uint32(c)), nil
}

type ring struct {
	tail, head *uint64
	data       []byte
}

// view gives bytes where they lie, or a copy if they go round the end.
func (r *ring) view(at cursor, bytes int) []byte {
	first := r.data[at.offset():]
	if bytes <= len(first) {
		return first[:bytes]
	}
	joined := make([]byte, bytes)
	copy(joined[copy(joined, first):], r.data)
	return joined
}

// frameAt gives the first of the frames that take up that many bytes from there on.
func (r *ring) frameAt(at cursor, unreadBytes int) ([]byte, error) {
	bytes := frameBytes(r.view(at, headerBytes))
	if bytes > int64(unreadBytes) || bytes > messageBytesMax {
		return nil, errBrokenFrame
	}
	return r.view(at, int(bytes)), nil
}
