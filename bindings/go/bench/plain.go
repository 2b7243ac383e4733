package main

import (
	"encoding/binary"
	"fims"
	"os"
	"strings"
	"syscall"
)

// plain is the baseline: the least that a package can do on the socket. It makes one blocking system
// call for each message, takes no lock, and builds the same messages.
type plain struct {
	socket  int
	in, out []byte
	text    string
}

func joinPlain(subscription string) peer {
	socket, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_SEQPACKET|syscall.SOCK_CLOEXEC, 0)
	check(err)
	p := &plain{socket: socket, in: make([]byte, 924288)}
	check(syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_SNDBUF, len(p.in)))
	check(syscall.Connect(socket, &syscall.SockaddrUnix{Name: os.Getenv("FIMS_SOCKET")}))
	p.write(p.read())
	p.write([]byte("bench"))
	p.send("sub", "", "", append([]byte{1, 0, byte(len(subscription))}, subscription...))
	p.read()
	return p
}

func (p *plain) read() []byte {
	for {
		if bytes, err := syscall.Read(p.socket, p.in); err != syscall.EINTR {
			check(err)
			return p.in[:bytes]
		}
	}
}

func (p *plain) write(packet []byte) {
	for {
		if _, err := syscall.Write(p.socket, packet); err != syscall.EINTR {
			check(err)
			return
		}
	}
}

func (p *plain) send(method, uri, replyto string, body []byte) {
	out := append(p.out[:0], byte(len(method)), byte(len(uri)), byte(len(replyto)), 5, 4, 0, 0, 0, 0, 0, 0, 0)
	binary.LittleEndian.PutUint32(out[8:], uint32(len(body)))
	p.out = append(append(append(append(append(out, method...), uri...), replyto...), "benchsite"...), body...)
	p.write(p.out)
}

func (p *plain) next() (m fims.FimsMsgRaw) {
	h := p.read()
	bodyAt := len(h) - int(binary.LittleEndian.Uint32(h[8:]))
	if p.text != string(h[12:bodyAt]) {
		p.text = string(h[12:bodyAt])
	}
	text, body := p.text, h[bodyAt:]
	m.Method, text = text[:h[0]], text[h[0]:]
	m.Uri, text = text[:h[1]], text[h[1]:]
	m.Replyto, text = text[:h[2]], text[h[2]:]
	m.ProcessName, m.Username = text[:h[3]], text[h[3]:]
	copied := make([]byte, len(body))
	copy(copied, body)
	frags := strings.Split(m.Uri[1:], "/")
	m.Body, m.Frags, m.Nfrags = copied, frags, len(frags)
	return m
}
