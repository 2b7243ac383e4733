package fims

import "context"

// How far an old pub looks for a newer one. It is what a lane holds.
const (
	lookAheadMessages = 2048
	lookAheadBytes    = ringBytes + lookAheadMessages*heldOverheadBytes
)

// take copies the first held message that has not expired, which the caller must then release.
func (c *client) take(q *queue, m *Message) *heldMessage {
	for len(q.held) > 0 && !c.isClosed && q.end != ErrClosed {
		h := q.pop()
		if h.expiresAt.hasPassed() && (!h.isPub() || c.findNewerPub(q, h.Uri)) {
			c.release(h, fateExpired)
			continue
		}
		if *m = h.Message; h.holders > 1 {
			m.Body, m.Frags = clone(m.Body), append([]string(nil), m.Frags...)
		}
		if len(q.held) > 0 {
			signal(q.wake)
		}
		return h
	}
	return nil
}

func (c *client) findNewerPub(q *queue, uri string) bool {
	for reads := len(q.held); q.pubs[uri] == 0; reads++ {
		if c.link == nil || c.hasLeader || reads >= lookAheadMessages || q.bytes >= lookAheadBytes {
			return false
		}
		if c.link.poll(); c.read(nil) == readNothing {
			return false
		}
	}
	return true
}

// receive waits for the queue's next message.
func (c *client) receive(ctx context.Context, q *queue, m *Message) error {
	c.mu.Lock()
	h, err := c.next(ctx, &receiver{q, m}, m)
	if h != nil {
		c.release(h, fateHanded)
	}
	c.unlock()
	return err
}

// borrow is receive for a caller that calls giveBack when the message's fate is known.
func (c *client) borrow(q *queue, m *Message) (*heldMessage, error) {
	c.mu.Lock()
	defer c.unlock()
	h, err := c.next(context.Background(), &receiver{queue: q}, m)
	if h != nil {
		c.borrowed++
	}
	return h, err
}

func (c *client) giveBack(h *heldMessage, fate fate, refusal error) {
	c.mu.Lock()
	defer c.unlock()
	if refusal != nil {
		c.noticeOfRefusal(&h.FimsMsgRaw, refusal)
	}
	c.release(h, fate)
	if c.borrowed--; c.isClosed {
		c.wakeAll()
	}
}

// next returns no held message if one came straight from the link.
func (c *client) next(ctx context.Context, r *receiver, m *Message) (h *heldMessage, err error) {
	q, hasEnded := r.queue, false
	err = c.await(c.until(ctx), q.wake, r, func() bool {
		if len(q.held) > 0 {
			h = c.take(q, m)
		}
		hasEnded = h == nil && q.end != nil
		return h != nil || hasEnded
	})
	if hasEnded {
		// The queue's receivers share one channel.
		signal(q.wake)
		return nil, q.end
	}
	return h, err
}
