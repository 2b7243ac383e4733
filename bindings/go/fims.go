// Package fims is a client of the fims message bus. It stands in for the original's package of that
// name, so a program moves to it by a rebuild. New programs can also use Request, Listen, LastValues
// and OnNotice.
//
// Connect reads FIMS_SOCKET, FIMS_LANE, FIMS_RECONNECT, FIMS_KEY_FILE and FIMS_LEGACY_KEY_FILE.
// Any number of goroutines may use one connection at once.
package fims

import (
	"errors"
	"fmt"
	"sync/atomic"
)

// Compare an error with these by errors.Is.
var (
	// ErrClosed means that the program has closed the connection or the Listener, or never connected.
	ErrClosed = errors.New("fims: closed")
	// ErrDisconnected means that there is no broker. A request may or may not have been acted on.
	ErrDisconnected = errors.New("fims: the connection to the broker has ended")
	// ErrNoResponders means that a request matched no subscription, or only passive ones.
	ErrNoResponders = errors.New("fims: nobody subscribes")
	// ErrDenied means that the access rules kept a request from being routed.
	ErrDenied = errors.New("fims: the access rules denied a message")
)

// Fims is a connection to the bus. Its copies share that connection.
type Fims struct {
	client *client
}

// Connect connects under a process name of 1 to 255 bytes.
func Connect(name string) (Fims, error) {
	if name == "" || len(name) > fieldBytesMax {
		return Fims{}, fmt.Errorf("fims: a process name has 1 to 255 bytes, not %d", len(name))
	}
	settings, err := readSettings(name)
	if err != nil {
		return Fims{}, err
	}
	client, err := connect(settings)
	return Fims{client}, err
}

// Configure connects and subscribes.
func Configure(service string, uris ...string) (Fims, error) {
	f, err := Connect(service)
	if err == nil {
		if err = f.Subscribe(uris...); err != nil {
			f.Close()
		}
	}
	return f, err
}

// Close ends the connection, and the calls that wait on it. It gives the broker two seconds to
// confirm that it has routed what was sent, and fails if it does not.
func (f *Fims) Close() error {
	if f.isZero() {
		return ErrClosed
	}
	return f.client.close()
}

// Connected is false after Close. Without FIMS_RECONNECT it is also false once the broker has gone,
// and either a send has failed or all that the broker wrote has been received.
func (f *Fims) Connected() bool {
	if f.isZero() {
		return false
	}
	c := f.client
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isClosed || c.reconnects {
		return !c.isClosed
	}
	return atomic.LoadInt32(&c.hasSendFailed) == 0 && (c.end == nil || c.hasHeld())
}

// GetMaxDatalen is the size of the largest message, with its header and strings.
func (f *Fims) GetMaxDatalen() uint32 {
	if f.isZero() {
		return 0
	}
	return uint32(f.client.frameBytesMax)
}

// Has_aes_encryption says whether bodies are sealed, or encrypted with the legacy key.
func (f *Fims) Has_aes_encryption() bool {
	return !f.isZero() && (f.client.keys != nil || f.client.legacyKey != nil)
}

func (f *Fims) isZero() bool {
	return f == nil || f.client == nil
}
