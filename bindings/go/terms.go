package fims

import "encoding/binary"

// Terms hold for the messages that follow them.
type terms struct {
	commandsExpireAt, pubsExpireAt moment
	// The connection's groups that gave the messages to another member.
	otherMembersGroups []string
}

var noTerms = terms{commandsExpireAt: never, pubsExpireAt: never}

// parse leaves the terms as they are if the body is cut short.
func (t *terms) parse(body []byte, clockOffset moment) bool {
	if len(body) < 16 {
		return false
	}
	var groups []string
	for rest := body[16:]; len(rest) > 0; {
		end := 1 + int(rest[0])
		if end > len(rest) {
			return false
		}
		groups, rest = append(groups, string(rest[1:end])), rest[end:]
	}
	local := func(bytes []byte) moment {
		if stated := binary.LittleEndian.Uint64(bytes); stated < uint64(never) {
			return moment(stated) - clockOffset
		}
		return never
	}
	*t = terms{local(body), local(body[8:]), groups}
	return true
}

func (t *terms) expiryOf(m *FimsMsgRaw) moment {
	if m.isPub() {
		return t.pubsExpireAt
	}
	return t.commandsExpireAt
}

func (t *terms) isForOtherMember(group string) bool {
	for _, other := range t.otherMembersGroups {
		if other == group && group != "" {
			return true
		}
	}
	return false
}
