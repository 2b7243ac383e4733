package fims

import (
	"fmt"
	"time"
)

// FimsMsg is a message whose body travels as JSON.
type FimsMsg struct {
	Method      string
	Uri         string
	Replyto     string
	ProcessName string
	Username    string
	Body        interface{}
	Nfrags      int
	Frags       []string
}

// FimsMsgRaw is a message whose body travels as it is.
type FimsMsgRaw struct {
	Method      string
	Uri         string
	Replyto     string
	ProcessName string
	Username    string
	Body        []byte
	Nfrags      int
	Frags       []string
}

// Message is what a Listener and LastValues give.
type Message struct {
	FimsMsgRaw
	// IsLastValue says that the broker had kept it. It was then Age old.
	IsLastValue bool
	Age         time.Duration
}

// Meta_Data_Info has the lengths of a message's parts.
type Meta_Data_Info struct {
	Method_len       uint8
	Uri_len          uint8
	Replyto_len      uint8
	Process_name_len uint8
	Username_len     uint8
	Data_len         uint32
}

// Receiver_Bufs_Dynamic is the buffer that the original's callers reuse. A receive fills Meta_data,
// and has no need of Data_buf.
type Receiver_Bufs_Dynamic struct {
	Meta_data Meta_Data_Info
	Data_buf  []byte
}

// Handler serves messages.
type Handler interface {
	ServeFIMS(*FimsMsg) error
}

// HandlerFunc makes a Handler of a function.
type HandlerFunc func(*FimsMsg) error

// ServeFIMS calls the function.
func (serve HandlerFunc) ServeFIMS(msg *FimsMsg) error {
	return serve(msg)
}

// GetFrags splits a URI at its slashes, and leaves out the empty first part.
func GetFrags(uri string) ([]string, error) {
	m := FimsMsgRaw{Uri: uri, Frags: appendFrags(nil, uri)}
	return m.Frags, m.checkFrags()
}

// appendFrags appends nothing for a URI with no slash.
func appendFrags(frags []string, uri string) []string {
	start := 0
	for i := 0; i < len(uri); i++ {
		if uri[i] == '/' {
			if i > 0 {
				frags = append(frags, uri[start:i])
			}
			start = i + 1
		}
	}
	if start == 0 {
		return frags
	}
	return append(frags, uri[start:])
}

func (m *FimsMsgRaw) checkFrags() error {
	if len(m.Frags) == 0 {
		return fmt.Errorf("fims: the uri %+q has no slash", m.Uri)
	}
	return nil
}

func (m *FimsMsgRaw) isPub() bool {
	return len(m.Method) >= 3 && m.Method[:3] == "pub"
}

// isControl says whether the frame is to or from the broker itself, and so is no message.
func (m *FimsMsgRaw) isControl() bool {
	return m.Method == "" || len(m.Method) >= 3 && m.Method[:3] == "sub"
}
