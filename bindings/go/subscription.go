package fims

import (
	"errors"
	"fmt"
	"strings"
)

// Subscription says what a Listener hears.
type Subscription struct {
	// URI is heard with all below it. A segment * matches any one segment.
	URI string
	// Group names a queue group, of whose members only one gets each message.
	Group string
	// PubsOnly leaves out the methods that do not begin with pub.
	PubsOnly bool
	// Passive keeps it from counting as a responder.
	Passive bool
	// LastValues puts the values that the broker keeps ahead of the live messages.
	LastValues bool
}

const presencePrefix = "/_bus"

func (s *Subscription) matches(m *FimsMsgRaw) bool {
	return (!s.PubsOnly || m.isPub()) && covers(s.URI, m.Uri) &&
		(!m.isPresence() || covers(presencePrefix, s.URI))
}

func (m *FimsMsgRaw) isPresence() bool {
	return m.ProcessName == brokerName && covers(presencePrefix, m.Uri)
}

func covers(pattern, uri string) bool {
	for {
		var wanted, segment string
		if wanted, pattern = firstSegment(pattern); wanted == "" {
			return true
		}
		if segment, uri = firstSegment(uri); segment == "" || wanted != segment && wanted != "*" {
			return false
		}
	}
}

func firstSegment(uri string) (segment, rest string) {
	for uri != "" && uri[0] == '/' {
		uri = uri[1:]
	}
	if end := strings.IndexByte(uri, '/'); end >= 0 {
		return uri[:end], uri[end:]
	}
	return uri, ""
}

// features names the extensions that the subscription uses.
func (s *Subscription) features() (names []string) {
	uses := [...]bool{s.Group != "", s.Passive, s.LastValues, strings.Contains(s.URI, "*")}
	for i, name := range [...]string{"groups", "passive", "last-values", "patterns"} {
		if uses[i] {
			names = append(names, name)
		}
	}
	return names
}

func checkList(list []Subscription) error {
	if len(list) == 0 {
		return errors.New("fims: there are no uris to subscribe to")
	} else if len(list) > 255 {
		return fmt.Errorf("fims: a connection can hold 255 subscriptions, not %d", len(list))
	}
	for _, s := range list {
		if err := checkLength("uri", s.URI); err != nil {
			return err
		} else if err := checkLength("group", s.Group); err != nil {
			return err
		}
	}
	return nil
}

func plainList(list []Subscription) []byte {
	body := []byte{byte(len(list))}
	for _, s := range list {
		body = append(body, flag(s.PubsOnly, 1), byte(len(s.URI)))
	}
	for _, s := range list {
		body = append(body, s.URI...)
	}
	return body
}

func extendedList(list []Subscription) []byte {
	body := []byte{0, byte(len(list))}
	for _, s := range list {
		flags := flag(s.PubsOnly, 1) | flag(s.Passive, 2) | flag(s.LastValues, 4) | flag(s.Group != "", 8)
		body = append(append(body, flags, byte(len(s.URI))), s.URI...)
		if s.Group != "" {
			body = append(append(body, byte(len(s.Group))), s.Group...)
		}
	}
	return body
}

func flag(isSet bool, bit byte) byte {
	if isSet {
		return bit
	}
	return 0
}
