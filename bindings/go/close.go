package fims

import (
	"context"
	"time"
)

const flushTimeout = 2 * time.Second

func (c *client) close() error {
	c.mu.Lock()
	if c.isClosed {
		c.mu.Unlock()
		return ErrClosed
	}
	c.isClosed = true
	close(c.closed)
	c.wakeAll()
	c.awaitBorrowed()

	var err error
	if l := c.link; c.isOnline && l.granted["flush"] && l.outlet.hasSent() {
		err = c.flush(flushTimeout)
	}
	for wake := make(chan struct{}, 1); c.hasLeader; {
		c.wakeAll()
		c.follow(forever, wake)
	}
	c.discardUnread()
	if c.link != nil {
		if unread := c.retire(); err != nil {
			c.notice(NoticeLost, unread, "", "the closing flush failed, with %d messages known to be unread: %s",
				unread, reason(err))
		}
	}
	c.end = ErrClosed
	c.unlock()
	standardError.summarise()
	return err
}

// awaitBorrowed lets the message be counted that a program took from its channel just before it
// closed. The time runs out only if the borrower itself is closing, from a notice.
func (c *client) awaitBorrowed() {
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	for wake := make(chan struct{}, 1); c.borrowed > 0 && ctx.Err() == nil; {
		c.follow(wait{ctx: ctx}, wake)
	}
}

// discardUnread puts on record what the program never had. Of a socket, the broker could only
// estimate that.
func (c *client) discardUnread() {
	for reads := 0; c.link != nil && c.link.lane == nil && reads < 2*lookAheadMessages; reads++ {
		if c.link.poll(); c.read(nil) == readNothing {
			break
		}
	}
	for _, q := range c.queues {
		c.discard(q)
	}
	if c.link != nil {
		c.link.areReceiptsDue = true
		c.link.sendReceipts()
	}
}

func (c *client) flush(timeout time.Duration) error {
	return c.briefly(timeout, func(w wait) error {
		w.closed = nil
		return c.ask(w, &question{encode: func(*link) (FimsMsgRaw, error) {
			return FimsMsgRaw{Method: "sub+flush"}, nil
		}})
	})
}
