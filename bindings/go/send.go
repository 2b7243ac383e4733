package fims

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
)

// Send sends the body as json.Marshal writes it. Otherwise it is like SendRaw.
func (f *Fims) Send(msg FimsMsg) (int, error) {
	raw, err := msg.marshal()
	if err != nil {
		return 0, err
	}
	return f.SendRaw(raw)
}

// SendRaw sends a message, and returns its size on the bus. It waits while there is no room.
// An empty ProcessName stands for the connection's.
func (f *Fims) SendRaw(msg FimsMsgRaw) (int, error) {
	if f.isZero() {
		return 0, ErrClosed
	}
	c := f.client
	return c.send(c.until(context.Background()), c.outlet.Load().(*outlet), outgoing{&msg, nil, never})
}

// SendSet sends a set.
func (f *Fims) SendSet(uri, replyTo string, body interface{}) error {
	return f.sendAs("set", uri, replyTo, body)
}

// SendPost sends a post.
func (f *Fims) SendPost(uri, replyTo string, body interface{}) error {
	return f.sendAs("post", uri, replyTo, body)
}

// SendDel sends a del.
func (f *Fims) SendDel(uri, replyTo string, body interface{}) error {
	return f.sendAs("del", uri, replyTo, body)
}

// SendGet sends a get.
func (f *Fims) SendGet(uri, replyTo string) error {
	return f.sendAs("get", uri, replyTo, nil)
}

// SendPub sends a pub.
func (f *Fims) SendPub(uri string, body interface{}) error {
	return f.sendAs("pub", uri, "", body)
}

func (f *Fims) sendAs(method, uri, replyTo string, body interface{}) error {
	_, err := f.Send(FimsMsg{Method: method, Uri: uri, Replyto: replyTo, Body: body})
	return err
}

func (m *FimsMsg) marshal() (FimsMsgRaw, error) {
	body, err := json.Marshal(m.Body)
	if err != nil {
		return FimsMsgRaw{}, fmt.Errorf("fims: the body cannot be written as JSON: %w", err)
	}
	return FimsMsgRaw{m.Method, m.Uri, m.Replyto, m.ProcessName, m.Username, body, 0, nil}, nil
}

func (c *client) send(w wait, out *outlet, m outgoing) (int, error) {
	if m.ProcessName == "" {
		m.ProcessName = c.name
	}
	if err := m.check(); err != nil {
		return 0, err
	}
	if err := w.err(); err != nil {
		return 0, err
	}
	bytes, err := out.send(w, m)
	if err != nil && errors.Is(err, ErrDisconnected) {
		atomic.StoreInt32(&c.hasSendFailed, 1)
	}
	return bytes, err
}
