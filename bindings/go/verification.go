package fims

import (
	"errors"
	"fmt"
	"sort"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const verificationIDs = 1000

var errUnconfigured = errors.New("fims: ConfigureVerification has not been called")

// AtomicVerificationRecords holds the messages of SendAndVerify that await a reply.
type AtomicVerificationRecords struct {
	isConfigured int32

	mu       sync.Mutex
	timeout  time.Duration
	callback func(map[string]interface{})
	// By the replyto, with its ID if the type is "all" and without if it is "latest".
	records          map[string]verificationRecord
	nextIDs          map[string]int
	issued, verified uint
}

type verificationRecord struct {
	id         int
	timeSent   time.Time
	msg        FimsMsg
	recordType string
}

// VerificationRecords are those of the whole program.
var VerificationRecords AtomicVerificationRecords

// ConfigureVerification turns verified sends on, with no records. The callback may be nil. It gets
// the keys id, timeSent, msg and recordType of each record that is verified, on a new goroutine.
func ConfigureVerification(timeoutMins int, callback func(map[string]interface{})) {
	v := &VerificationRecords
	v.mu.Lock()
	defer v.mu.Unlock()
	v.timeout, v.callback = time.Duration(timeoutMins)*time.Minute, callback
	v.records, v.nextIDs = map[string]verificationRecord{}, nil
	atomic.StoreInt32(&v.isConfigured, 1)
}

// SendAndVerify adds an ID to the replyto of a set or a post, and records the message until a set or
// a post is received there. The type "all" keeps each record, and "latest" only the newest for each
// replyto. A del is an error, and other methods are only sent.
func (f *Fims) SendAndVerify(recordType string, msg FimsMsg) (int, error) {
	raw, err := msg.marshal()
	if err == nil && msg.Method == "del" {
		err = errors.New("fims: a del cannot be verified")
	} else if err == nil && (msg.Method == "set" || msg.Method == "post") {
		raw.Replyto, err = VerificationRecords.add(recordType, msg)
	}
	if err != nil {
		return 0, err
	}
	return f.SendRaw(raw)
}

// ResendUnverifiedMessages sends those again that are younger than the time-out, oldest first, and
// forgets the rest. It returns the first error.
func (f *Fims) ResendUnverifiedMessages() error {
	unverified, err := VerificationRecords.GetUnverifiedMessages()
	var records []verificationRecord
	for _, record := range unverified {
		records = append(records, record)
	}
	sort.Slice(records, func(i, j int) bool { return records[i].timeSent.Before(records[j].timeSent) })
	for _, record := range records {
		if _, failure := f.Send(record.msg); err == nil {
			err = failure
		}
	}
	return err
}

// GetUnverifiedMessages returns the records that are younger than the time-out, and forgets the rest.
func (v *AtomicVerificationRecords) GetUnverifiedMessages() (map[string]verificationRecord, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.records == nil {
		return nil, errUnconfigured
	}
	young := map[string]verificationRecord{}
	for key, record := range v.records {
		if time.Since(record.timeSent) < v.timeout {
			young[key] = record
		} else {
			delete(v.records, key)
		}
	}
	return young, nil
}

// ResetRecords forgets all records.
func (v *AtomicVerificationRecords) ResetRecords() {
	v.mu.Lock()
	defer v.mu.Unlock()
	for key := range v.records {
		delete(v.records, key)
	}
}

// GetUniqueID returns the next ID for a URI. IDs run from 0 to 999, and wrap.
func GetUniqueID(uri string) int {
	v := &VerificationRecords
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.nextID(uri)
}

// GetVerificationMessagesIssued counts the messages that have been recorded.
func GetVerificationMessagesIssued() uint {
	v := &VerificationRecords
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.issued
}

// GetVerificationMessagesVerified counts those that have been verified.
func GetVerificationMessagesVerified() uint {
	v := &VerificationRecords
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.verified
}

// ResetVerificationMessageStats sets both counts to 0.
func ResetVerificationMessageStats() {
	v := &VerificationRecords
	v.mu.Lock()
	defer v.mu.Unlock()
	v.issued, v.verified = 0, 0
}

func (v *AtomicVerificationRecords) nextID(uri string) int {
	if v.nextIDs == nil {
		v.nextIDs = map[string]int{}
	}
	id := v.nextIDs[uri]
	v.nextIDs[uri] = (id + 1) % verificationIDs
	return id
}

// add returns the replyto with its ID.
func (v *AtomicVerificationRecords) add(recordType string, msg FimsMsg) (string, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	switch {
	case v.records == nil:
		return "", errUnconfigured
	case msg.Replyto == "":
		return "", errors.New("fims: a message with no replyto cannot be verified")
	case recordType != "all" && recordType != "latest":
		return "", fmt.Errorf(`fims: a record's type is "all" or "latest", not %+q`, recordType)
	}
	key, id := msg.Replyto, v.nextID(msg.Replyto)
	if msg.Replyto += "/" + strconv.Itoa(id); recordType == "all" {
		key = msg.Replyto
		if _, isTaken := v.records[key]; isTaken {
			standardError.print(Notice{NoticeWarning, 1, key,
				fmt.Sprintf("the unverified message for %+q is forgotten, as its ID has come round", key)})
		}
	}
	v.records[key] = verificationRecord{id, time.Now(), msg, recordType}
	v.issued++
	return msg.Replyto, nil
}

func (v *AtomicVerificationRecords) verify(m *FimsMsgRaw) {
	if atomic.LoadInt32(&v.isConfigured) == 0 || m.Method != "set" && m.Method != "post" {
		return
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	withoutID := strings.TrimSuffix(strings.TrimRight(m.Uri, "0123456789"), "/")
	for _, key := range [...]string{m.Uri, withoutID} {
		if record, isThere := v.records[key]; isThere && record.msg.Replyto == m.Uri {
			delete(v.records, key)
			if v.verified++; v.callback != nil {
				go v.callback(map[string]interface{}{
					"id": record.id, "timeSent": record.timeSent, "msg": record.msg, "recordType": record.recordType,
				})
			}
		}
	}
}
