package fims

import (
	"container/list"
	"crypto/rand"
	"fmt"
	"sync"
	"sync/atomic"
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
