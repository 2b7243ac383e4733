package fims

import (
	"errors"
	"fmt"
	"strings"
)

// Subscribe replaces the subscriptions whose messages Receive gives. A refusal changes nothing.
func (f *Fims) Subscribe(uris ...string) error {
	return f.replace(uris, Subscription{})
}

// SubscribetoPubs is Subscribe for only the methods that begin with pub.
func (f *Fims) SubscribetoPubs(uris ...string) error {
	return f.replace(uris, Subscription{PubsOnly: true})
}

func (f *Fims) replace(uris []string, like Subscription) error {
	if f.isZero() {
		return ErrClosed
	}
	var list []Subscription
	for _, like.URI = range uris {
		if strings.Contains(like.URI, "*") {
			return fmt.Errorf("fims: %+q is a pattern, which only Listen takes", like.URI)
		}
		list = append(list, like)
	}
	if err := checkList(list); err != nil {
		return err
	}
	c := f.client
	c.mu.Lock()
	defer c.unlock()
	return c.briefly(answerTimeout, func(w wait) error {
		return c.subscribe(w, change{queue: c.main, list: list})
	})
}

// A change is how the connection's next list differs from the present one.
type change struct {
	// The queue, if any, whose subscriptions become the list.
	queue       *queue
	list        []Subscription
	addsReplies bool
	// It is the first list on a new connection, so every subscription gets its last values again.
	restores bool
}

// subscribe sends the whole list, as the protocol has no other way to change one.
func (c *client) subscribe(w wait, ch change) error {
	return c.ask(w, &question{
		isForNewLink: ch.restores,
		encode: func(l *link) (FimsMsgRaw, error) {
			list, tag := c.listAfter(ch), ""
			if ch.queue != nil {
				tag = ch.queue.tag
			}
			return l.listFrame("sub+list", tag, list)
		},
		accepted: func() {
			if ch.queue != nil {
				ch.queue.list = ch.list
			}
			c.hearsReplies = c.hearsReplies || ch.addsReplies
		},
	})
}

func (c *client) listAfter(ch change) []Subscription {
	list := append([]Subscription(nil), ch.list...)
	for _, q := range c.queues {
		if q != ch.queue && q.end == nil {
			for _, s := range q.list {
				s.LastValues = s.LastValues && ch.restores
				list = append(list, s)
			}
		}
	}
	// A broker refuses an empty list, and nothing is sent to the replies' URI unasked.
	if c.hearsReplies || ch.addsReplies || len(list) == 0 {
		list = append(list, Subscription{URI: c.replyPrefix})
	}
	return list
}

// listFrame makes a plain sub where that will do, since every server knows it.
func (l *link) listFrame(method, tag string, list []Subscription) (FimsMsgRaw, error) {
	if err := checkList(list); err != nil {
		return FimsMsgRaw{}, err
	}
	isPlain := true
	for i := range list {
		list[i].Passive = list[i].Passive && l.granted["passive"]
		for _, feature := range list[i].features() {
			if isPlain = false; !l.granted[feature] {
				return FimsMsgRaw{}, fmt.Errorf("fims: the broker has not granted the %s feature", feature)
			}
		}
	}
	frame := FimsMsgRaw{Method: "sub", Body: plainList(list)}
	if !isPlain {
		frame = FimsMsgRaw{Method: method, Uri: tag, Body: extendedList(list)}
	}
	if l.legacyKey != nil {
		frame.Body = l.legacyKey.encrypt(nil, frame.Body)
	}
	return frame, nil
}

// verdict reads the answer to a list.
func verdict(key *legacyKey, answer []byte) error {
	text, mismatch := string(answer), ""
	if key == nil {
		if !isAnswerText(text) || text == "Malformed subscription." {
			mismatch = "the broker seems to have one, and this program has none"
		}
	} else if plain, err := key.decrypt(answer); err == nil && isAnswerText(string(plain)) {
		text = string(plain)
	} else if isAnswerText(text) {
		mismatch = "this program has one, the broker none"
	} else {
		mismatch = "the broker has another"
	}
	if mismatch != "" {
		return errors.New("fims: the subscription was refused over the legacy key: " + mismatch)
	} else if text != "SUCCESS" {
		return fmt.Errorf("fims: the broker refused: %+.600q", text)
	}
	return nil
}

func isAnswerText(text string) bool {
	return strings.HasPrefix(text, "Invalid Uri: ") || strings.IndexFunc(text, func(r rune) bool { return r > '~' }) < 0
}
