package fims

import (
	"context"
	"io"
	"time"
)

// A Listener has the messages of one subscription, which Receive does not get for it.
type Listener struct {
	client *client
	queue  *queue
}

// Listen adds a subscription, and leaves the others as they are.
func (f *Fims) Listen(ctx context.Context, subscription Subscription) (*Listener, error) {
	if f.isZero() {
		return nil, ErrClosed
	}
	c := f.client
	c.mu.Lock()
	defer c.unlock()
	c.hasListened = true
	q := c.addQueue()
	err := c.subscribe(c.until(ctx), change{queue: q, list: []Subscription{subscription}})
	if err != nil {
		// The broker may yet accept it.
		c.endSubscription(q)
		return nil, err
	}
	return &Listener{c, q}, nil
}

// Next waits for the next message. Several goroutines may call it, and each message goes to one.
func (l *Listener) Next(ctx context.Context) (Message, error) {
	var m Message
	if err := l.client.receive(ctx, l.queue, &m); err != nil {
		return Message{}, err
	}
	return m, nil
}

// Close ends the subscription. Messages that still wait are counted, here and by the broker.
func (l *Listener) Close() error {
	c := l.client
	c.mu.Lock()
	if l.queue.end != nil || c.isClosed {
		c.unlock()
		return ErrClosed
	}
	isOnline, ended := c.isOnline, c.endSubscription(l.queue)
	c.unlock()
	if !isOnline {
		return nil
	}
	timer := time.NewTimer(answerTimeout)
	defer timer.Stop()
	select {
	case err := <-ended:
		return err
	case <-timer.C:
		return errNoAnswer
	}
}

// endSubscription keeps the queue until the broker has answered, however long that takes, so that
// all that was meant for it is counted.
func (c *client) endSubscription(q *queue) <-chan error {
	q.end = ErrClosed
	c.wakeAll()
	ended := make(chan error, 1)
	go func() {
		c.mu.Lock()
		err := c.subscribe(c.until(context.Background()), change{})
		if discarded := c.removeQueue(q); discarded > 0 {
			c.notice(NoticeDiscarded, discarded, "", "%d messages were discarded with their subscription", discarded)
		}
		c.unlock()
		ended <- err
	}()
	return ended
}

// LastValues returns the last values that the broker keeps at and below a URI or a pattern.
func (f *Fims) LastValues(ctx context.Context, uri string) ([]Message, error) {
	if f.isZero() {
		return nil, ErrClosed
	}
	c, list := f.client, []Subscription{{URI: uri, LastValues: true}}
	c.mu.Lock()
	q := c.addQueue()
	q.reads = list
	err := c.ask(c.until(ctx), &question{encode: func(l *link) (FimsMsgRaw, error) {
		return l.listFrame("sub+last", q.tag, list)
	}})
	c.unlock()
	defer func() {
		c.mu.Lock()
		c.removeQueue(q)
		c.unlock()
	}()

	var values []Message
	for err == nil {
		var value Message
		if value, err = (&Listener{c, q}).Next(ctx); err == nil {
			values = append(values, value)
		}
	}
	if err != io.EOF {
		return nil, err
	}
	return values, nil
}
