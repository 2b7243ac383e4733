package fims

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"io/ioutil"
	"strconv"
	"strings"
	"testing"
)

// fixture gives the lines of a file that the Rust implementation runs too.
func fixture(t *testing.T, name string) (lines []string) {
	text, err := ioutil.ReadFile("../../wire/tests/fixtures/" + name)
	must(t, err)
	for _, line := range strings.Split(string(text), "\n") {
		if line != "" && line[0] != '#' {
			lines = append(lines, line)
		}
	}
	return lines
}

func fromHex(word string) []byte {
	decoded, err := hex.DecodeString(strings.Trim(word, "-"))
	if err != nil {
		panic(err)
	}
	return decoded
}

func joined(words ...string) string {
	for i := range words {
		if words[i] == "" {
			words[i] = "-"
		}
	}
	return strings.Join(words, " ")
}

func entries(words []string) (list []Subscription) {
	for _, word := range words {
		has := func(option string) bool { return strings.Contains(word, ","+option) }
		list = append(list, Subscription{
			URI: strings.Split(word, ",")[0], Group: append(strings.Split(word, "group="), "")[1],
			PubsOnly: has("pubs"), Passive: has("passive"), LastValues: has("last"),
		})
	}
	return list
}

// outcome is what a line must say after its kind and its input.
func outcome(t *testing.T, kind string, input []byte, rest []string) string {
	var m FimsMsgRaw
	switch kind {
	case "frame":
		if new(decoder).decode(input, &m) == nil {
			equal(t, m.appendTo(nil), append(append(input[:5:5], 0, 0, 0), input[8:]...))
			return joined(m.Method, m.Uri, m.Replyto, m.ProcessName, m.Username, hex.EncodeToString(m.Body))
		}
	case "list", "extended":
		encode := map[string]func([]Subscription) []byte{"list": plainList, "extended": extendedList}[kind]
		if bytes.Equal(encode(entries(rest)), input) {
			return joined(rest...)
		}
	case "terms":
		if parsed := noTerms; parsed.parse(input, 0) {
			text := fmt.Sprintln(parsed.commandsExpireAt, parsed.pubsExpireAt, joined(parsed.otherMembersGroups...))
			return strings.TrimSpace(strings.ReplaceAll(text, fmt.Sprint(never), "never"))
		}
	case "receipts":
		var l link
		for i := range l.receipts {
			l.receipts[i], _ = strconv.ParseUint(rest[i], 10, 64)
		}
		if bytes.Equal(l.receiptsBody(), input) {
			return joined(rest...)
		}
	case "legacy":
		key := newLegacyKey(input)
		if plain, err := key.decrypt(fromHex(rest[0])); err == nil {
			return joined(hex.EncodeToString(key.encrypt(nil, plain)), hex.EncodeToString(plain))
		}
		return rest[0] + " refused"
	case "keys":
		if keys, err := parseKeys(input); err == nil {
			var ids []string
			for _, key := range keys {
				ids = append(ids, hex.EncodeToString(key.id[:]))
			}
			return joined(ids...)
		}
	case "sealed":
		must(t, new(decoder).decode(input, &m))
		if newOpener(testKeys(t)).open(&m, ageChecked) == nil {
			return hex.EncodeToString(m.Body)
		}
	default:
		t.Fatal("no such kind:", kind)
	}
	return "refused"
}

func TestEveryVectorHolds(t *testing.T) {
	for _, line := range fixture(t, "vectors.txt") {
		words := strings.Split(line, " ")
		if words[0] == "matches" {
			if covers(words[1], words[2]) != (words[3] == "yes") {
				t.Error(line)
			}
		} else if got := outcome(t, words[0], fromHex(words[1]), words[2:]); got != joined(words[2:]...) {
			t.Errorf("%s\ngives %s", line, got)
		}
	}
}
