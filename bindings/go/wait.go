package fims

// Nothing is read before the program asks, so that what the broker sees is the truth about the
// program. A call that awaits a message, a reply or an answer reads the connection itself, and
// puts aside what is for others. When there is nothing to read it becomes the leader, and waits on
// the connection without the lock. Calls that come meanwhile are followers. They sleep until the
// leader has read something for them, or has left.

import (
	"context"
	"errors"
	"time"
)

// The time that the broker has for an answer of its own.
const answerTimeout = 5 * time.Second

var errNoAnswer = errors.New("fims: the broker did not answer in time")

// A wait says when a call gives up.
type wait struct {
	ctx    context.Context
	closed <-chan struct{}
}

var forever = wait{ctx: context.Background()}

func (w wait) err() error {
	select {
	case <-w.closed:
		return ErrClosed
	default:
		return w.ctx.Err()
	}
}

func (c *client) until(ctx context.Context) wait {
	return wait{ctx, c.closed}
}

// briefly runs a call that has no context of the program's.
func (c *client) briefly(timeout time.Duration, call func(wait) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	if err := call(c.until(ctx)); err != context.DeadlineExceeded {
		return err
	}
	return errNoAnswer
}

// A receiver is a call that can take a message straight from the connection.
type receiver struct {
	queue *queue
	// It is nil if the message must first be held.
	message *Message
}

// await reads until isDone holds, or a message has been handed to the receiver, which may be nil.
// It is called with the lock held, and holds it again when it returns.
func (c *client) await(w wait, wake chan struct{}, r *receiver, isDone func() bool) error {
	for !isDone() {
		if err := w.err(); err != nil {
			return err
		}
		switch {
		case c.end != nil:
			return c.end
		case len(c.notices) > 0:
			c.unlock()
			c.mu.Lock()
		case c.link == nil || c.hasLeader:
			c.follow(w, wake)
		default:
			switch c.read(r) {
			case readHanded:
				return nil
			case readMalformed:
				return errMalformed
			case readNothing:
				c.lead(w)
			case readOther:
				// A flood of others' messages must not keep them from taking those.
				c.mu.Unlock()
				c.mu.Lock()
			}
		}
	}
	return nil
}

func (c *client) lead(w wait) {
	l := c.link
	l.sendReceipts()
	c.hasLeader = true
	c.mu.Unlock()
	l.wait(w)
	c.mu.Lock()
	c.hasLeader = false
}

func (c *client) follow(w wait, wake chan struct{}) {
	place := c.followers.PushBack(wake)
	c.mu.Unlock()
	select {
	case <-wake:
	case <-w.ctx.Done():
	case <-w.closed:
	}
	c.mu.Lock()
	c.followers.Remove(place)
}

// wakeAll has every waiting call look again whether it is done.
func (c *client) wakeAll() {
	for place := c.followers.Front(); place != nil; place = place.Next() {
		signal(place.Value.(chan struct{}))
	}
	if c.hasLeader {
		c.link.socket.interruptRead()
	}
}

// unlock lets a follower take the lead, and then gives the notices that have come up.
func (c *client) unlock() {
	if c.followers.Len() > 0 && !c.hasLeader && (c.link != nil || c.end != nil) {
		signal(c.followers.Front().Value.(chan struct{}))
	}
	if c.link != nil && c.link.areReceiptsDue {
		c.link.sendReceipts()
	}
	if len(c.notices) == 0 {
		c.mu.Unlock()
		return
	}
	notices, callback := c.notices, c.onNotice
	c.notices = nil
	c.mu.Unlock()
	for _, notice := range notices {
		if callback != nil {
			callback(notice)
		} else if notice.Kind != NoticeNoResponders {
			standardError.print(notice)
		}
	}
}

func signal(wake chan struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
