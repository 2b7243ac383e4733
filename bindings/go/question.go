package fims

// A question is a frame that the broker answers. One is open at a time, and its answer takes effect
// even if the asker has given up.
type question struct {
	encode       func(*link) (FimsMsgRaw, error)
	accepted     func()
	isForNewLink bool
	isDone       bool
	err          error
}

// ask is called with the lock held.
func (c *client) ask(w wait, q *question) error {
	wake := make(chan struct{}, 1)
	err := c.await(w, wake, nil, func() bool { return c.question == nil && (c.isOnline || q.isForNewLink) })
	if err != nil {
		return err
	} else if err := w.err(); err != nil {
		return err
	} else if c.link == nil {
		return ErrDisconnected
	}
	l := c.link
	frame, err := q.encode(l)
	if err != nil {
		return err
	}
	frame.ProcessName, c.question = c.name, q
	c.calls++

	c.unlock()
	_, err = l.outlet.send(w, outgoing{&frame, nil, never})
	c.mu.Lock()
	if err != nil && c.question == q {
		c.answer(err)
	}
	if err := c.await(w, wake, nil, func() bool { return q.isDone }); err != nil {
		return err
	}
	return q.err
}

// answer ends the open question.
func (c *client) answer(err error) {
	q := c.question
	c.question, q.isDone, q.err = nil, true, err
	if err == nil && q.accepted != nil {
		q.accepted()
	}
	c.wakeAll()
}
