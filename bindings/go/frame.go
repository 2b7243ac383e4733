package fims

import (
	"encoding/binary"
	"errors"
	"fmt"
)

const (
	headerBytes     = 12
	fieldBytesMax   = 255
	messageBytesMax = 924288
	brokerName      = "fims_server"
)

var errMalformed = errors.New("fims: a packet was skipped, as its lengths do not add up")

// frameBytes is the size of the frame that begins with this header.
func frameBytes(h []byte) int64 {
	return int64(headerBytes+textBytes(h)) + int64(binary.LittleEndian.Uint32(h[8:]))
}

func textBytes(h []byte) int {
	return int(h[4]) + int(h[3]) + int(h[2]) + int(h[1]) + int(h[0])
}

// A decoder copies frames out of memory that is about to be reused.
type decoder struct {
	// The last frame's five strings, which the next often repeats.
	text string
	// Memory for the next messages' Frags. Allocation is most of a receive's cost, so a few share one.
	spareFrags []string
}

// decode reads a packet that is one frame. Another process may be changing the packet meanwhile.
func (d *decoder) decode(packet []byte, m *FimsMsgRaw) error {
	var h [headerBytes]byte
	if copy(h[:], packet) < headerBytes || frameBytes(h[:]) != int64(len(packet)) {
		return errMalformed
	}
	bodyAt := headerBytes + textBytes(h[:])
	if text := packet[headerBytes:bodyAt]; d.text != string(text) {
		d.text = string(text)
	}
	text := d.text
	m.Method, text = text[:h[0]], text[h[0]:]
	m.Uri, text = text[:h[1]], text[h[1]:]
	m.Replyto, text = text[:h[2]], text[h[2]:]
	m.ProcessName, m.Username = text[:h[3]], text[h[3]:]
	m.Body = clone(packet[bodyAt:])
	d.setFrags(m)
	return nil
}

func (d *decoder) setFrags(m *FimsMsgRaw) {
	const usualFragsMax, sharedFrags = 6, 32
	if cap(d.spareFrags) < usualFragsMax {
		d.spareFrags = make([]string, 0, sharedFrags)
	}
	frags := appendFrags(d.spareFrags, m.Uri)
	count := len(frags)
	if m.Frags, m.Nfrags, d.spareFrags = frags[:count:count], count, frags[count:]; count == 0 {
		m.Frags = nil
	}
}

// clone gives nil for no bytes.
func clone(bytes []byte) []byte {
	if len(bytes) == 0 {
		return nil
	}
	copied := make([]byte, len(bytes))
	copy(copied, bytes)
	return copied
}

// headBytes is the size of all that comes before the body.
func (m *FimsMsgRaw) headBytes() int {
	return headerBytes + len(m.Method) + len(m.Uri) + len(m.Replyto) + len(m.ProcessName) + len(m.Username)
}

// appendHead encodes the header and the strings, none of which may be over 255 bytes.
func (m *FimsMsgRaw) appendHead(to []byte, bodyBytes int) []byte {
	to = append(m.appendLengths(to), 0, 0, 0,
		byte(bodyBytes), byte(bodyBytes>>8), byte(bodyBytes>>16), byte(bodyBytes>>24))
	return m.appendText(to)
}

func (m *FimsMsgRaw) appendLengths(to []byte) []byte {
	return append(to, byte(len(m.Method)), byte(len(m.Uri)), byte(len(m.Replyto)),
		byte(len(m.ProcessName)), byte(len(m.Username)))
}

func (m *FimsMsgRaw) appendText(to []byte) []byte {
	to = append(append(append(to, m.Method...), m.Uri...), m.Replyto...)
	return append(append(to, m.ProcessName...), m.Username...)
}

func (m *FimsMsgRaw) appendTo(to []byte) []byte {
	return append(m.appendHead(to, len(m.Body)), m.Body...)
}

// check says why a broker would not route the message.
func (m *FimsMsgRaw) check() error {
	switch {
	case m.Method == "" || m.Uri == "":
		return errors.New("fims: a message needs a method and a uri")
	case m.isControl():
		return errors.New(`fims: a method that begins with "sub" is for the broker, and is never routed`)
	case len(m.Method)|len(m.Uri)|len(m.Replyto)|len(m.ProcessName)|len(m.Username) <= fieldBytesMax:
		return nil
	}
	names := [...]string{"method", "uri", "replyto", "process name", "username"}
	for i, text := range [...]string{m.Method, m.Uri, m.Replyto, m.ProcessName, m.Username} {
		if err := checkLength(names[i], text); err != nil {
			return err
		}
	}
	return nil
}

func checkLength(name, text string) error {
	if len(text) > fieldBytesMax {
		return fmt.Errorf("fims: the %s is %d bytes long, and at most 255 fit", name, len(text))
	}
	return nil
}
