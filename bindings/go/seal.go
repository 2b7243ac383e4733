package fims

import (
	"bytes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"time"
)

// The parts of the preamble, which stands in the clear ahead of the ciphertext.
const (
	sealMagic   = "\xf5FIM"
	sealVersion = 1
	keyIDAt     = 5
	saltAt      = 9
	markAt      = saltAt + 8
	timeMark    = "\xf5T1"
	timeAt      = markAt + len(timeMark)
	countAt     = 25

	preambleBytes     = 29
	sealOverheadBytes = preambleBytes + 16
)

const (
	// A sender draws a new name after this many AES blocks. Each message takes one, so its count fits.
	blocksPerName = 1 << 32
	ciphersMax    = 1024
	tick          = 100 * time.Millisecond
)

func ticksNow() int64 {
	return time.Now().UnixNano() / int64(tick)
}

// A binding has the nonce and the associated data of one message.
type binding struct {
	nonce [12]byte
	data  []byte
}

func (b *binding) set(preamble []byte, m *FimsMsgRaw) {
	copy(b.nonce[:], preamble[countAt:preambleBytes])
	b.data = m.appendText(m.appendLengths(append(b.data[:0], preamble[:preambleBytes]...)))
}

type sealer struct {
	key        *siteKey
	preamble   [preambleBytes]byte
	cipher     cipher.AEAD
	ticks      int64
	count      uint32
	blocksLeft int64
	binding    binding
}

// seal appends the sealed body.
func (s *sealer) seal(to []byte, m *FimsMsgRaw) (_ []byte, err error) {
	blocks := int64(len(m.Body)+15)/16 + 1
	if s.blocksLeft < blocks {
		if _, err := rand.Read(s.preamble[saltAt:markAt]); err != nil {
			return to, fmt.Errorf("fims: no fresh salt could be drawn: %w", err)
		}
		s.cipher, s.count, s.blocksLeft = nil, 0, blocksPerName
	}
	// Only a command's age matters, so a pub is spared the clock.
	if s.cipher == nil || !m.isPub() && s.ticks != ticksNow() {
		s.ticks = ticksNow()
		copy(s.preamble[:], sealMagic)
		s.preamble[len(sealMagic)] = sealVersion
		copy(s.preamble[keyIDAt:], s.key.id[:])
		copy(s.preamble[markAt:], timeMark)
		// The count then takes the place of the time's upper bytes.
		binary.LittleEndian.PutUint64(s.preamble[timeAt:], uint64(s.ticks))
		if s.cipher, err = s.key.bodyCipher(s.preamble[saltAt:countAt]); err != nil {
			return to, err
		}
	}
	binary.LittleEndian.PutUint32(s.preamble[countAt:], s.count)
	s.count, s.blocksLeft = s.count+1, s.blocksLeft-blocks
	s.binding.set(s.preamble[:], m)
	return s.cipher.Seal(append(to, s.preamble[:]...), s.binding.nonce[:], m.Body, s.binding.data), nil
}

var errAltered = errors.New("it has been altered")

// A reply goes to a URI that was drawn after the start, so it cannot be older than that.
type ageRule bool

const (
	ageChecked ageRule = true
	ageIgnored ageRule = false
)

type opener struct {
	keys []*siteKey
	// By key id and salt. Only one that has opened a body is kept, so forgeries push none out.
	ciphers map[string]cipher.AEAD
	guard   *replayGuard
	binding binding
}

func newOpener(keys []*siteKey) *opener {
	return &opener{keys: keys, ciphers: map[string]cipher.AEAD{}, guard: newReplayGuard()}
}

// open decrypts the body in place, and refuses a command that may be a repeat.
func (o *opener) open(m *FimsMsgRaw, rule ageRule) error {
	preamble := m.Body
	if err := o.decrypt(m); err != nil || m.isPub() {
		return err
	}
	sealedAt := int64(untimed)
	if rule == ageChecked && string(preamble[markAt:timeAt]) == timeMark {
		sealedAt = int64(binary.LittleEndian.Uint64(preamble[timeAt:]) & (1<<40 - 1))
	}
	sender, count := binary.LittleEndian.Uint64(preamble[saltAt:]), binary.LittleEndian.Uint32(preamble[countAt:])
	return o.guard.admit(sender, count, sealedAt)
}

func (o *opener) decrypt(m *FimsMsgRaw) (err error) {
	body := m.Body
	switch {
	case !bytes.HasPrefix(body, []byte(sealMagic)):
		return errors.New("it is not sealed")
	case len(body) > len(sealMagic) && body[len(sealMagic)] != sealVersion:
		return fmt.Errorf("it is sealed in version %d of the format, which this program does not know",
			body[len(sealMagic)])
	case len(body) < sealOverheadBytes:
		return errAltered
	}
	aead, isKnown := o.ciphers[string(body[keyIDAt:countAt])]
	if !isKnown {
		key := findKey(o.keys, body[keyIDAt:saltAt])
		if key == nil {
			return fmt.Errorf("it is sealed with the key %x, which is not loaded", body[keyIDAt:saltAt])
		} else if aead, err = key.bodyCipher(body[saltAt:countAt]); err != nil {
			return err
		}
	}
	o.binding.set(body, m)
	sealed := body[preambleBytes:]
	if m.Body, err = aead.Open(sealed[:0], o.binding.nonce[:], sealed, o.binding.data); err != nil {
		return errAltered
	} else if len(m.Body) == 0 {
		m.Body = nil
	}
	if !isKnown {
		if len(o.ciphers) == ciphersMax {
			o.ciphers = map[string]cipher.AEAD{}
		}
		o.ciphers[string(body[keyIDAt:countAt])] = aead
	}
	return nil
}
