package fims

import (
	"context"
	"math/rand"
	"time"
)

const (
	lookInterval  = 250 * time.Millisecond
	retryDelayMin = 10 * time.Millisecond
	retryDelayMax = time.Second
)

// supervise is the client's own goroutine. It notices the end of a link while the program makes no
// call, and connects again.
func (c *client) supervise(l *link) {
	jitter, ceiling := rand.New(rand.NewSource(time.Now().UnixNano())), retryDelayMin
	for {
		began := time.Now()
		if c.watch(l); !c.reconnects {
			return
		}
		if time.Since(began) >= retryDelayMax {
			ceiling = retryDelayMin
		}
		for failure := ""; ; {
			// A site's programs should not all come at once.
			select {
			case <-time.After(ceiling/2 + time.Duration(jitter.Int63n(int64(ceiling/2)))):
			case <-c.closed:
				return
			}
			if ceiling *= 2; ceiling > retryDelayMax {
				ceiling = retryDelayMax
			}
			var err error
			if l, err = c.reconnect(); err == nil {
				break
			}
			c.mu.Lock()
			if err.Error() != failure && !c.isClosed {
				failure = err.Error()
				c.notice(NoticeWarning, 1, "", "not yet reconnected: %s", reason(err))
			}
			c.unlock()
		}
	}
}

// watch returns when the link has been retired, or the client closed.
func (c *client) watch(l *link) {
	w, wake := c.until(context.Background()), make(chan struct{}, 1)
	for isUp := true; isUp; {
		// A program with no subscription has no reason to receive, and must still hear of denials.
		// Its own calls are quicker if they read for themselves.
		c.mu.Lock()
		calls := c.calls
		_ = c.await(w, wake, nil, func() bool { return c.link != l || c.calls != calls || c.hasSubscriptions() })
		var look <-chan time.Time
		if l.lane == nil || !c.hasSubscriptions() {
			look = time.After(lookInterval)
		}
		c.unlock()
		select {
		case <-look:
			isUp = !l.socket.hasHungUp()
		case <-l.outlet.down:
			isUp = false
		case <-c.closed:
			return
		}
	}
	c.mu.Lock()
	defer c.unlock()
	c.readToEnd(l)
}

// readToEnd holds what the broker has written, which the program can still receive.
func (c *client) readToEnd(l *link) {
	cutOff := time.AfterFunc(answerTimeout, l.socket.shutDown)
	defer cutOff.Stop()
	_ = c.await(c.until(context.Background()), make(chan struct{}, 1), nil, func() bool { return c.link != l })
}

func (c *client) reconnect() (*link, error) {
	l, err := c.dial()
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.unlock()
	if c.isClosed {
		l.close()
		return nil, ErrClosed
	}
	c.link = l
	if c.hasSubscriptions() || c.hearsReplies {
		err = c.briefly(answerTimeout, func(w wait) error { return c.subscribe(w, change{restores: true}) })
	}
	if err == nil && c.link != l {
		err = ErrDisconnected
	}
	if err != nil {
		l.socket.shutDown()
		c.readToEnd(l)
		return nil, err
	}
	c.isOnline = true
	c.outlet.Store(l.outlet)
	c.notice(NoticeReconnected, 1, "", "the connection is back, and what was sent meanwhile was missed")
	c.wakeAll()
	return l, nil
}

func (c *client) hasSubscriptions() bool {
	for _, q := range c.queues {
		if q.list != nil && q.end == nil {
			return true
		}
	}
	return false
}
