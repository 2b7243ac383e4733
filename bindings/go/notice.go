package fims

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"
)

// A Notice tells of something that no call returns, such as a loss.
type Notice struct {
	Kind NoticeKind
	// Count is the number of messages or events. It is 0 if that is not known.
	Count uint64
	// URI is set if the notice is about one message or subscription.
	URI string
	// Text says it all in one line that is safe to print.
	Text string
}

// NoticeKind says what a Notice is about.
type NoticeKind int

// The kinds of notice. Later versions may add some.
const (
	// NoticeGap counts messages that were shed, as this program was too far behind.
	NoticeGap NoticeKind = iota
	// NoticeExpired counts messages that had waited for too long to be handed over.
	NoticeExpired
	// NoticeSkipped counts messages that could not be opened or read.
	NoticeSkipped
	// NoticeDiscarded counts messages whose subscription had ended.
	NoticeDiscarded
	// NoticeDenied counts this program's messages that the access rules did not let through.
	NoticeDenied
	// NoticeNoResponders counts its messages with a replyto that had no responder. Only a callback gets it.
	NoticeNoResponders
	// NoticeLost counts its messages that the broker had not read when the connection ended.
	NoticeLost
	// NoticeRevoked names a subscription that new access rules let hear nothing.
	NoticeRevoked
	// NoticeDisconnected says that the connection has ended.
	NoticeDisconnected
	// NoticeReconnected says that it is back with its subscriptions.
	NoticeReconnected
	// NoticeWarning says anything else.
	NoticeWarning
)

// What each kind's count is a count of.
var counted = [...]string{
	"messages were shed", "messages have expired", "messages were skipped", "messages were discarded",
	"messages were denied", "requests had no responder", "messages were lost", "subscriptions were revoked",
	"connections have ended", "connections were restored", "warnings were given",
}

// OnNotice passes notices to the callback in place of standard error, or back there if it is nil.
// It runs on whichever goroutine has read the notice, so perhaps on several at once, and may use
// the connection.
func (f *Fims) OnNotice(callback func(Notice)) {
	if !f.isZero() {
		f.client.mu.Lock()
		defer f.client.mu.Unlock()
		f.client.onNotice = callback
	}
}

// notice keeps one until the lock is released.
func (c *client) notice(kind NoticeKind, count uint64, uri, format string, arguments ...interface{}) {
	c.notices = append(c.notices, Notice{kind, count, uri, fmt.Sprintf(format, arguments...)})
}

func (c *client) noticeOfError(kind NoticeKind, err error) {
	c.notice(kind, 1, "", "%s", reason(err))
}

func (c *client) noticeOfRefusal(m *FimsMsgRaw, err error) {
	c.notice(NoticeSkipped, 1, m.Uri, "a message for %+q from %+q was refused: %s", m.Uri, m.ProcessName, reason(err))
}

// noticeOfExpiry makes one notice of a run.
func (c *client) noticeOfExpiry() {
	count := uint64(1)
	if last := len(c.notices) - 1; last >= 0 && c.notices[last].Kind == NoticeExpired {
		count, c.notices = c.notices[last].Count+1, c.notices[:last]
	}
	c.notice(NoticeExpired, count, "", "%d messages expired before this program took them", count)
}

func reason(err error) string {
	return strings.TrimPrefix(err.Error(), "fims: ")
}

const linesPerPeriod = 5

var standardError = &noticeLog{to: os.Stderr, period: 10 * time.Second}

// A noticeLog gives each kind its own allowance of lines, so that a flood of one cannot hide another.
type noticeLog struct {
	to     io.Writer
	period time.Duration

	mu         sync.Mutex
	lines      [len(counted)]int
	unreported [len(counted)]uint64
}

func (l *noticeLog) print(notice Notice) {
	l.mu.Lock()
	defer l.mu.Unlock()
	kind := notice.Kind
	if l.lines[kind] == linesPerPeriod {
		l.unreported[kind] += notice.Count
		return
	}
	if l.lines[kind]++; l.lines[kind] == 1 {
		time.AfterFunc(l.period, func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.lines[kind] = 0
			l.printUnreported(kind)
		})
	}
	fmt.Fprintf(l.to, "fims: %s\n", notice.Text)
}

func (l *noticeLog) summarise() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for kind := range counted {
		l.printUnreported(NoticeKind(kind))
	}
}

func (l *noticeLog) printUnreported(kind NoticeKind) {
	if l.unreported[kind] > 0 {
		fmt.Fprintf(l.to, "fims: %d more %s\n", l.unreported[kind], counted[kind])
		l.unreported[kind] = 0
	}
}
