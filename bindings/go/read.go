package fims

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
)

type readResult int

const (
	readNothing readResult = iota
	// The receiver has its message.
	readHanded
	// The receiver has met a packet that is no frame.
	readMalformed
	readOther
)

// read takes one frame from the link, without waiting, and gives it to whom it concerns.
func (c *client) read(r *receiver) readResult {
	if r != nil && r.message != nil {
		return c.readInto(r.message, r)
	}
	return c.readInto(new(Message), r)
}

func (c *client) readInto(m *Message, r *receiver) readResult {
	l := c.link
	switch isThere, err := l.next(&m.FimsMsgRaw); {
	case err == nil && !isThere:
		return readNothing
	case err == nil && m.isControl():
		c.readControl(&m.FimsMsgRaw)
	case err == nil:
		return c.readMessage(m, r)
	case err != errMalformed:
		c.disconnect(err)
	case r != nil:
		return readMalformed
	default:
		c.noticeOfError(NoticeSkipped, err)
	}
	return readOther
}

func (c *client) readMessage(m *Message, r *receiver) readResult {
	l := c.link
	l.received++
	expiresAt := l.terms.expiryOf(&m.FimsMsgRaw)
	if m.IsLastValue, m.Age = len(l.ages) > 0, 0; m.IsLastValue {
		m.Age, l.ages, expiresAt = l.ages[0], l.ages[1:], never
	} else if c.hearsReplies && strings.HasPrefix(m.Uri, c.replyPrefix) {
		c.readReply(&m.FimsMsgRaw, expiresAt)
		return readOther
	}
	targets := c.targetsOf(m)
	if len(targets) == 0 {
		l.settle(fateDiscarded)
		if !m.IsLastValue {
			c.notice(NoticeDiscarded, 1, m.Uri, "a message for %+q came outside its subscription", m.Uri)
		}
		return readOther
	}
	if err := c.open(&m.FimsMsgRaw, targets); err != nil {
		l.settle(fateHanded)
		c.noticeOfRefusal(&m.FimsMsgRaw, err)
		return readOther
	}
	if r != nil && r.message != nil && len(targets) == 1 && targets[0] == r.queue && !expiresAt.hasPassed() {
		l.settle(fateHanded)
		return readHanded
	}
	c.hold(m, expiresAt, targets)
	return readOther
}

func (c *client) readReply(m *FimsMsgRaw, expiresAt moment) {
	if expiresAt.hasPassed() && !m.isPub() {
		c.link.settle(fateExpired)
		c.noticeOfExpiry()
		return
	}
	c.link.settle(fateHanded)
	if c.requests[m.Uri] == nil {
		return
	}
	if err := c.open(m, nil); err != nil {
		c.noticeOfRefusal(m, err)
		return
	}
	c.finishRequest(m.Uri, m, nil)
}

// open decrypts a body in place. A reply has no targets.
func (c *client) open(m *FimsMsgRaw, targets []*queue) (err error) {
	switch {
	case c.legacyKey != nil:
		m.Body, err = c.legacyKey.decrypt(m.Body)
	case c.opener == nil:
	case targets == nil:
		err = c.opener.open(m, ageIgnored)
	// The broker has no key. It lets no client send there, so what it was asked for is believed.
	case m.isPresence() && c.link.granted["presence"] && targets[0].hears(m):
	default:
		err = c.opener.open(m, ageChecked)
	}
	return err
}

var errBadControl = errors.New("fims: the broker sent an answer or a notice that cannot be read")

func (c *client) readControl(m *FimsMsgRaw) {
	l, isSound := c.link, true
	switch m.Method {
	case "", "sub+flush":
		if isSound = c.question != nil; isSound && m.Method == "" {
			c.answer(verdict(c.legacyKey, m.Body))
		} else if isSound {
			c.answer(nil)
		}
	case "sub+terms":
		isSound = l.terms.parse(m.Body, l.clockOffset)
	case "sub+ages":
		isSound = c.readAges(m)
	case "sub+gap":
		isSound = c.readCount(NoticeGap, m, "a gap: %d messages were shed here, as this program is behind")
	case "sub+revoked":
		c.notice(NoticeRevoked, 1, m.Uri, "the access rules have revoked the subscription to %+q", m.Uri)
	case "sub+denied":
		if m.Uri == "" {
			isSound = c.readCount(NoticeDenied, m, "the access rules denied %d more messages")
		} else if err := fmt.Errorf("%w to %+q", ErrDenied, m.Uri); !c.finishRequest(m.Replyto, nil, err) {
			c.notice(NoticeDenied, 1, m.Uri, "%s", reason(err))
		}
	case "sub+no-responders":
		if m.Uri == "" {
			isSound = c.readCount(NoticeNoResponders, m, "%d more requests had no responder")
		} else if err := fmt.Errorf("%w to %+q", ErrNoResponders, m.Uri); !c.finishRequest(m.Replyto, nil, err) {
			c.notice(NoticeNoResponders, 1, m.Uri, "%s", reason(err))
		}
	default:
		isSound = false
	}
	if !isSound {
		c.noticeOfError(NoticeSkipped, errBadControl)
	}
}

func (c *client) readCount(kind NoticeKind, m *FimsMsgRaw, format string) bool {
	count, err := strconv.ParseUint(string(m.Body), 10, 64)
	if err == nil {
		c.notice(kind, count, "", format, count)
	}
	return err == nil
}

// readAges learns that the next messages are last values, or that all of those have come.
func (c *client) readAges(m *FimsMsgRaw) bool {
	l := c.link
	l.ages, l.agesTag = nil, m.Uri
	for _, digits := range strings.FieldsFunc(string(m.Body), func(r rune) bool { return r == ',' }) {
		milliseconds, err := strconv.ParseUint(digits, 10, 43)
		if err != nil {
			return false
		}
		l.ages = append(l.ages, time.Duration(milliseconds)*time.Millisecond)
	}
	for _, q := range c.queues {
		if l.ages == nil && q.reads != nil && q.tag == m.Uri {
			q.end = io.EOF
			signal(q.wake)
		}
	}
	return true
}
