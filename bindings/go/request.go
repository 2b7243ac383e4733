package fims

import (
	"context"
	"strconv"
)

// A request awaits its reply.
type request struct {
	wake   chan struct{}
	isDone bool
	reply  FimsMsgRaw
	err    error
}

// Request sends the message with a replyto of its own, and returns the first reply. It is never sent
// twice. If the context has a deadline, the request expires then, wherever it waits.
func (f *Fims) Request(ctx context.Context, msg FimsMsgRaw) (FimsMsgRaw, error) {
	if f.isZero() {
		return FimsMsgRaw{}, ErrClosed
	}
	c := f.client
	w, r := c.until(ctx), &request{wake: make(chan struct{}, 1)}
	c.mu.Lock()
	defer c.unlock()
	if !c.hearsReplies {
		err := c.subscribe(w, change{addsReplies: true})
		if err != nil {
			return FimsMsgRaw{}, err
		}
	}
	// Or the request could leave on the next connection, after it has failed with this one.
	if !c.isOnline && !c.isClosed {
		return FimsMsgRaw{}, ErrDisconnected
	}
	c.calls++
	msg.Replyto = c.replyPrefix + "/" + strconv.FormatUint(c.calls, 10)
	c.requests[msg.Replyto] = r
	defer delete(c.requests, msg.Replyto)
	outlet := c.outlet.Load().(*outlet)

	c.unlock()
	_, err := c.send(w, outlet, outgoing{&msg, nil, deadlineOf(ctx)})
	c.mu.Lock()
	if err == nil {
		err = c.await(w, r.wake, nil, func() bool { return r.isDone })
	}
	if err != nil {
		return FimsMsgRaw{}, err
	}
	return r.reply, r.err
}

// finishRequest says whether a request was waiting at that replyto. It takes a reply or an error.
func (c *client) finishRequest(replyto string, reply *FimsMsgRaw, err error) bool {
	r := c.requests[replyto]
	if r == nil || r.isDone {
		return false
	}
	if r.isDone, r.err = true, err; reply != nil {
		r.reply = *reply
	}
	signal(r.wake)
	return true
}
