package fims

import (
	"encoding/binary"
	"sync/atomic"
)

// A fate is what became of a message. Of those that its queues give it, the highest counts.
type fate int

const (
	fateDiscarded fate = iota
	fateExpired
	fateHanded
)

// The receipts' words, in the protocol's order.
const (
	wordHanded = iota
	wordExpired
	wordDiscarded
	wordOldestHeld
)

func (l *link) settle(fate fate) {
	word := int(fateHanded - fate)
	l.setReceipt(word, l.receipts[word]+1)
	if word != wordHanded {
		l.areReceiptsDue = true
	}
}

func (l *link) hold(h *heldMessage) {
	h.place = l.held.PushBack(h)
	l.changeHeld(h.headBytes() + len(h.Body))
}

func (l *link) release(h *heldMessage) {
	l.held.Remove(h.place)
	l.settle(h.fate)
	l.changeHeld(-h.headBytes() - len(h.Body))
}

func (l *link) changeHeld(bytes int) {
	l.heldBytes += bytes
	oldest := uint64(0)
	if first := l.held.Front(); first != nil {
		oldest = first.Value.(*heldMessage).number
	}
	if oldest != l.receipts[wordOldestHeld] {
		l.setReceipt(wordOldestHeld, oldest)
	}
	if l.lane != nil && !l.isClosed && !l.givesReceipts {
		atomic.StoreUint64(l.lane.word(inHandAt), uint64(l.heldBytes))
	}
}

func (l *link) setReceipt(word int, value uint64) {
	l.receipts[word] = value
	if l.lane != nil && !l.isClosed && l.givesReceipts {
		atomic.StoreUint64(l.lane.word(receiptsAt+8*word), value)
	}
}

// sendReceipts does what is due on a socket. If that is full, they stay due.
func (l *link) sendReceipts() {
	if l.lane != nil || !l.givesReceipts {
		l.areReceiptsDue = false
	}
	if !l.areReceiptsDue {
		return
	}
	frame := FimsMsgRaw{Method: "sub+receipts", ProcessName: l.name, Body: l.receiptsBody()}
	err := l.socket.send(frame.appendTo(nil))
	l.areReceiptsDue = err == errFull || err == errBusy
}

func (l *link) receiptsBody() []byte {
	body := make([]byte, 8*len(l.receipts))
	for i, word := range l.receipts {
		binary.LittleEndian.PutUint64(body[8*i:], word)
	}
	return body
}
