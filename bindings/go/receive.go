package fims

import (
	"context"
	"encoding/json"
	"fmt"
	"time"
	"unicode/utf8"
)

// Receive waits for a message, and unmarshals its body. If that is not JSON in UTF-8, it returns an
// error along with the other fields.
func (f *Fims) Receive() (FimsMsg, error) {
	return f.ReceiveBufDynamic(nil)
}

// ReceiveRaw waits for a message. Its body is the caller's to keep, and is nil if it is empty.
func (f *Fims) ReceiveRaw() (FimsMsgRaw, error) {
	return f.ReceiveRawBufDynamic(nil)
}

// ReceiveBufDynamic is Receive for callers that keep a buffer.
func (f *Fims) ReceiveBufDynamic(buffer *Receiver_Bufs_Dynamic) (FimsMsg, error) {
	raw, err := f.ReceiveRawBufDynamic(buffer)
	if err != nil {
		return raw.withoutBody(), err
	}
	return raw.unmarshal()
}

// ReceiveRawBufDynamic is ReceiveRaw for callers that keep a buffer.
func (f *Fims) ReceiveRawBufDynamic(buffer *Receiver_Bufs_Dynamic) (FimsMsgRaw, error) {
	if f.isZero() {
		return FimsMsgRaw{}, ErrClosed
	}
	var m Message
	if err := f.client.receive(context.Background(), f.client.main, &m); err != nil {
		return FimsMsgRaw{}, err
	}
	if buffer != nil {
		buffer.Meta_data = Meta_Data_Info{uint8(len(m.Method)), uint8(len(m.Uri)), uint8(len(m.Replyto)),
			uint8(len(m.ProcessName)), uint8(len(m.Username)), uint32(len(m.Body))}
	}
	VerificationRecords.verify(&m.FimsMsgRaw)
	return m.FimsMsgRaw, m.checkFrags()
}

// ReceiveChannel passes messages to the channel until the connection ends, and then sends one zero
// message. It skips a message for which Receive would give an error, with a notice.
func (f *Fims) ReceiveChannel(channel chan<- FimsMsg) {
	f.forward(func(raw *FimsMsgRaw, expired <-chan time.Time, closed <-chan struct{}) (fate, error) {
		msg, err := raw.unmarshal()
		if err != nil {
			return fateHanded, err
		}
		select {
		case channel <- msg:
			return fateHanded, nil
		case <-expired:
			return fateExpired, nil
		case <-closed:
			return fateDiscarded, nil
		}
	})
	channel <- FimsMsg{}
}

// ReceiveChannelRaw is ReceiveChannel with bodies as they are.
func (f *Fims) ReceiveChannelRaw(channel chan<- FimsMsgRaw) {
	f.forward(func(raw *FimsMsgRaw, expired <-chan time.Time, closed <-chan struct{}) (fate, error) {
		select {
		case channel <- *raw:
			return fateHanded, nil
		case <-expired:
			return fateExpired, nil
		case <-closed:
			return fateDiscarded, nil
		}
	})
	channel <- FimsMsgRaw{}
}

// forward offers each message until it is taken. So one that waits at a full channel is still
// unread, and still expires.
func (f *Fims) forward(offer func(*FimsMsgRaw, <-chan time.Time, <-chan struct{}) (fate, error)) {
	if f.isZero() {
		return
	}
	c := f.client
	var m Message
	for {
		held, err := c.borrow(c.main, &m)
		if err == errMalformed {
			c.mu.Lock()
			c.noticeOfError(NoticeSkipped, err)
			c.unlock()
			continue
		} else if err != nil {
			return
		}
		VerificationRecords.verify(&m.FimsMsgRaw)
		fate, err := fateHanded, m.checkFrags()
		if err == nil && (m.isPub() || held.expiresAt == never) {
			fate, err = offer(&m.FimsMsgRaw, nil, c.closed)
		} else if err == nil {
			timer := time.NewTimer(held.expiresAt.left())
			fate, err = offer(&m.FimsMsgRaw, timer.C, c.closed)
			timer.Stop()
		}
		c.giveBack(held, fate, err)
	}
}

func (m *FimsMsgRaw) withoutBody() FimsMsg {
	return FimsMsg{m.Method, m.Uri, m.Replyto, m.ProcessName, m.Username, nil, m.Nfrags, m.Frags}
}

func (m *FimsMsgRaw) unmarshal() (FimsMsg, error) {
	msg := m.withoutBody()
	if m.Body == nil {
		return msg, nil
	}
	// Unmarshal would put other characters in their place, and not say so.
	if !utf8.Valid(m.Body) {
		return msg, fmt.Errorf("fims: the body for %+q is not UTF-8", m.Uri)
	}
	var body interface{}
	if err := json.Unmarshal(m.Body, &body); err != nil {
		return msg, fmt.Errorf("fims: the body for %+q is not JSON: %w", m.Uri, err)
	}
	msg.Body = body
	return msg, nil
}
