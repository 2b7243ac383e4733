package fims

import (
	"container/list"
	"strconv"
)

const (
	// Where a call has to read on behind this much, a queue's oldest messages give way.
	queueBytesMax     = 64 << 20
	heldOverheadBytes = 320
)

// A queue has the messages that were read past on the way to something else.
type queue struct {
	// It names the queue in a request for last values.
	tag string
	// The subscriptions that are in force or, for LastValues, what it reads.
	list, reads []Subscription
	held        []*heldMessage
	bytes       int
	// How many of the held messages are pubs, by URI.
	pubs map[string]int
	wake chan struct{}
	// What its receivers get in place of further messages.
	end error
}

// A heldMessage is unread until each of its queues has released it.
type heldMessage struct {
	Message
	expiresAt moment
	holders   int
	fate      fate
	link      *link
	number    uint64
	place     *list.Element
}

func (h *heldMessage) charge() int {
	return h.headBytes() + len(h.Body) + heldOverheadBytes
}

func (q *queue) hears(m *FimsMsgRaw) bool {
	for _, subscriptions := range [...][]Subscription{q.list, q.reads} {
		for i := range subscriptions {
			if subscriptions[i].matches(m) {
				return true
			}
		}
	}
	return false
}

func (q *queue) pop() *heldMessage {
	h := q.held[0]
	q.held[0], q.held, q.bytes = nil, q.held[1:], q.bytes-h.charge()
	if h.isPub() {
		if q.pubs[h.Uri]--; q.pubs[h.Uri] == 0 {
			delete(q.pubs, h.Uri)
		}
	}
	return h
}

func (c *client) addQueue() *queue {
	c.calls++
	q := &queue{tag: strconv.FormatUint(c.calls, 10), pubs: map[string]int{}, wake: make(chan struct{}, 1)}
	c.queues = append(c.queues, q)
	return q
}

func (c *client) discard(q *queue) (messages uint64) {
	for ; len(q.held) > 0; messages++ {
		c.release(q.pop(), fateDiscarded)
	}
	return messages
}

// removeQueue returns how many messages it has discarded.
func (c *client) removeQueue(q *queue) uint64 {
	for i := range c.queues {
		if c.queues[i] == q {
			c.queues = append(c.queues[:i], c.queues[i+1:]...)
			break
		}
	}
	return c.discard(q)
}

func (c *client) hasHeld() bool {
	for _, q := range c.queues {
		if len(q.held) > 0 {
			return true
		}
	}
	return false
}

// targetsOf returns the queues that a message is for. The slice lasts until the next call.
func (c *client) targetsOf(m *Message) []*queue {
	if !c.hasListened && !m.IsLastValue {
		return c.queues[:1]
	}
	c.targets = c.targets[:0]
	for _, q := range c.queues {
		switch tag := c.link.agesTag; {
		case m.IsLastValue && tag != "":
			if q.tag == tag {
				c.targets = append(c.targets, q)
			}
		case q.list == nil || !q.hears(&m.FimsMsgRaw):
		case m.IsLastValue:
			if q.list[0].LastValues {
				c.targets = append(c.targets, q)
			}
		case !c.link.terms.isForOtherMember(q.list[0].Group):
			c.targets = addMember(c.targets, q)
		}
	}
	return c.targets
}

// addMember keeps one queue for each group, and prefers an open one that holds the fewest.
func addMember(targets []*queue, q *queue) []*queue {
	for i, other := range targets {
		if group := q.list[0].Group; group != "" && group == other.list[0].Group {
			if other.end != nil || q.end == nil && len(q.held) < len(other.held) {
				targets[i] = q
			}
			return targets
		}
	}
	return append(targets, q)
}

func (c *client) hold(m *Message, expiresAt moment, targets []*queue) {
	l := c.link
	h := &heldMessage{Message: *m, expiresAt: expiresAt, holders: len(targets), link: l, number: l.received}
	l.hold(h)
	for _, q := range targets {
		q.held, q.bytes = append(q.held, h), q.bytes+h.charge()
		if h.isPub() {
			q.pubs[h.Uri]++
		}
		for q.bytes > queueBytesMax {
			c.release(q.pop(), fateDiscarded)
			c.notice(NoticeGap, 1, "", "a message was shed, as over %d MiB wait to be received", queueBytesMax>>20)
		}
		signal(q.wake)
	}
}

// release ends one queue's hold on a message.
func (c *client) release(h *heldMessage, fate fate) {
	if fate == fateExpired {
		c.noticeOfExpiry()
	}
	if fate > h.fate {
		h.fate = fate
	}
	if h.holders--; h.holders == 0 {
		h.link.release(h)
	}
}
