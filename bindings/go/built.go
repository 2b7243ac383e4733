package fims

import (
	"context"
	"fmt"
)

// A builtBody is written by the program once there is a place for it.
type builtBody struct {
	room  int
	build func([]byte) []byte
	// The length that it came to.
	bytes int
}

// SendWith is like SendRaw, with a body that build appends to the empty slice that it is given. That
// slice lies in the lane if it can, which saves a copy. A body of more than room bytes is not sent.
//
// Other sends wait for build. It must not use this connection or keep the slice, and it is called a
// second time if the broker takes an idle lane's pages back just then.
func (f *Fims) SendWith(msg FimsMsgRaw, room int, build func(body []byte) []byte) (int, error) {
	if f.isZero() {
		return 0, ErrClosed
	}
	c, body := f.client, &builtBody{room: room, build: build}
	out := c.outlet.Load().(*outlet)
	if room < 0 || room > out.frameBytesMax {
		return 0, fmt.Errorf("fims: the room is %d bytes, and the limit is %d", room, out.frameBytesMax)
	}
	if msg.Body = nil; !out.canBuildInLane() {
		var err error
		if msg.Body, err = body.buildIn(nil); err != nil {
			return 0, err
		}
		body = nil
	}
	return c.send(c.until(context.Background()), out, outgoing{&msg, body, never})
}

// buildIn takes nil for any place.
func (b *builtBody) buildIn(place []byte) ([]byte, error) {
	if place == nil {
		place = make([]byte, 0, b.room)
	}
	built := b.build(place)
	if b.bytes = len(built); b.bytes > b.room {
		return nil, fmt.Errorf("fims: the body is %d bytes long, and its room is %d", b.bytes, b.room)
	}
	return built, nil
}
