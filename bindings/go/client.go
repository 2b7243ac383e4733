package fims

import (
	"container/list"
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// A client outlives its links, each of which is one connection to a broker.
type client struct {
	*settings
	frameBytesMax int
	replyPrefix   string
	closed        chan struct{}
	// The *outlet of the last link that was online. Senders need nothing else.
	outlet        atomic.Value
	hasSendFailed int32

	mu   sync.Mutex
	link *link
	// The link has been given the subscriptions.
	isOnline bool
	isClosed bool
	// Why there will be no further link.
	end error

	hasLeader bool
	followers list.List

	// The queue of Subscribe and Receive, which is the first of the queues.
	main   *queue
	queues []*queue
	// Until then every message is for the main queue, and need not be matched.
	hasListened bool
	// Messages that are being offered to a channel.
	borrowed     int
	targets      []*queue
	question     *question
	requests     map[string]*request
	hearsReplies bool
	// It counts requests, questions and queues, and so gives each a name.
	calls uint64

	opener   *opener
	notices  []Notice
	onNotice func(Notice)
}

const flushTimeout = 2 * time.Second

func connect(s *settings) (*client, error) {
	var identity [16]byte
	if _, err := rand.Read(identity[:]); err != nil {
		return nil, fmt.Errorf("fims: there are no random bytes: %w", err)
	}
	c := &client{
		settings:    s,
		replyPrefix: fmt.Sprintf("/_reply/%x", identity),
		closed:      make(chan struct{}),
		requests:    map[string]*request{},
	}
	if s.keys != nil {
		c.opener = newOpener(s.keys)
	}
	l, err := c.dial()
	if err != nil {
		return nil, err
	}
	c.link, c.isOnline, c.frameBytesMax, c.main = l, true, l.outlet.frameBytesMax, c.addQueue()
	c.outlet.Store(l.outlet)
	go c.supervise(l)
	return c, nil
}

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
	if l := c.link; l != nil {
		if c.isOnline && l.granted["flush"] && l.outlet.hasSent() {
			err = c.flush(flushTimeout)
		}
		l.areReceiptsDue = true
		l.sendReceipts()
	}
	for wake := make(chan struct{}, 1); c.hasLeader; {
		c.wakeAll()
		c.follow(forever, wake)
	}
	if c.link != nil {
		if unread := c.retire(); err != nil {
			c.notice(NoticeLost, unread, "", "the closing flush failed, with %d messages known to be unread: %s",
				unread, reason(err))
		}
	}
	c.end = ErrClosed
	for _, q := range c.queues {
		q.held, q.pubs = nil, nil
	}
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

func (c *client) flush(timeout time.Duration) error {
	return c.briefly(timeout, func(w wait) error {
		w.closed = nil
		return c.ask(w, &question{encode: func(*link) (FimsMsgRaw, error) {
			return FimsMsgRaw{Method: "sub+flush"}, nil
		}})
	})
}

// retire closes the link, on which nobody may be leading, and fails the calls that depend on it.
// It returns how many messages the broker has left unread in the lane.
func (c *client) retire() uint64 {
	unread, cause := c.link.close(), ErrDisconnected
	if c.isClosed {
		cause = ErrClosed
	}
	c.link, c.isOnline = nil, false
	if c.question != nil {
		c.answer(ErrDisconnected)
	}
	for replyto := range c.requests {
		c.finishRequest(replyto, nil, cause)
	}
	for _, q := range c.queues {
		if q.reads != nil && q.end == nil {
			q.end = cause
		}
	}
	c.wakeAll()
	return unread
}

// disconnect follows the last read of a link. The cause is ErrDisconnected, or wraps it.
func (c *client) disconnect(cause error) {
	l, wasOnline := c.link, c.isOnline
	if lost := c.retire(); lost > 0 {
		c.notice(NoticeLost, lost, "", "%d messages that were sent are lost, as the broker had not read them", lost)
	} else if l.lane == nil && l.socket.wasReset() && l.outlet.hasSent() {
		c.notice(NoticeLost, 0, "", "the last messages that were sent may be lost, as the broker had not read all")
	}
	if wasOnline {
		c.noticeOfError(NoticeDisconnected, cause)
	}
	if !c.reconnects || c.isClosed {
		c.end = cause
	}
}
