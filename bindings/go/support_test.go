package fims

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/ioutil"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

const (
	patience = 30 * time.Second
	testKey  = "e0e1e2e3e4e5e6e7e8e9eaebecedeeeff0f1f2f3f4f5f6f7f8f9fafbfcfdfeff"
)

func must(t testing.TB, err error) {
	if t.Helper(); err != nil {
		t.Fatal(err)
	}
}

func equal(t testing.TB, got, wanted interface{}) {
	if t.Helper(); !reflect.DeepEqual(got, wanted) {
		t.Fatalf("got %.400s, not %.400s", fmt.Sprintf("%#v", got), fmt.Sprintf("%#v", wanted))
	}
}

// fails expects an error that wraps the cause, or has it in its text.
func fails(t testing.TB, err error, cause interface{}) {
	t.Helper()
	if wrapped, isError := cause.(error); err == nil || isError && !errors.Is(err, wrapped) ||
		!strings.Contains(err.Error(), fmt.Sprint(cause)) {
		t.Fatalf("got the error %v, not %v", err, cause)
	}
}

func errorOf(_ interface{}, err error) error {
	return err
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for began := time.Now(); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Since(began) > patience {
			t.Fatal("it never held that", what)
		}
	}
}

func within(t testing.TB, timeout time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	t.Cleanup(cancel)
	return ctx
}

// inBackground gives the call's error when it has returned.
func inBackground(call func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	return done
}

func setenv(t testing.TB, name, value string) {
	old := os.Getenv(name)
	must(t, os.Setenv(name, value))
	t.Cleanup(func() { os.Setenv(name, old) })
}

// folder is short enough for a socket's path, which t.TempDir is not.
func folder(t testing.TB) string {
	path, err := ioutil.TempDir("", "fims")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(path) })
	return path
}

func privateFile(t testing.TB, contents string) string {
	path := folder(t) + "/file"
	must(t, ioutil.WriteFile(path, []byte(contents), 0o600))
	return path
}

func testKeys(t testing.TB) []*siteKey {
	keys, err := parseKeys([]byte(testKey))
	must(t, err)
	return keys
}

func socketOf(t testing.TB, descriptor int) *socket {
	defer syscall.Close(descriptor)
	s, err := newSocket(descriptor)
	must(t, err)
	t.Cleanup(s.close)
	return s
}

func TestMain(m *testing.M) {
	// This host's own bus and keys are none of the tests' business.
	for _, name := range []string{"FIMS_KEY_FILE", "FIMS_LEGACY_KEY_FILE", "FIMS_LANE", "FIMS_RECONNECT"} {
		os.Setenv(name, "")
	}
	os.Setenv("FIMS_SOCKET", "/dev/null/none")
	os.Exit(m.Run())
}

// onBoth runs a test with lanes and without.
func onBoth(t *testing.T, test func(*testing.T)) {
	for _, lane := range []string{"on", "off"} {
		t.Run("lane "+lane, func(t *testing.T) {
			setenv(t, "FIMS_LANE", lane)
			test(t)
		})
	}
}

// A broker is a process on a socket of its own, which FIMS_SOCKET names.
type broker struct {
	*testing.T
	flags   []string
	process *exec.Cmd
	log     string
}

func built(program string) string {
	if folder := os.Getenv("BUILT"); folder != "" {
		return filepath.Join(folder, program)
	}
	return "../../target/debug/" + program
}

func startBroker(t *testing.T, flags ...string) *broker {
	setenv(t, "FIMS_SOCKET", folder(t)+"/socket")
	b := &broker{T: t, flags: append(flags, "--workers", "1")}
	b.start()
	return b
}

func (b *broker) start(flags ...string) {
	log, err := os.Create(privateFile(b, ""))
	must(b, err)
	defer log.Close()
	process := exec.Command(built("fims_server"), append(flags, b.flags...)...)
	process.Stderr = log
	must(b, process.Start())
	b.Cleanup(func() {
		_ = process.Process.Kill()
		_ = process.Wait()
	})
	b.process, b.log = process, log.Name()
	b.logs("listening on")
}

func (b *broker) logs(text string) {
	b.Helper()
	eventually(b, "the broker logs "+text, func() bool {
		log, err := ioutil.ReadFile(b.log)
		return err == nil && strings.Contains(string(log), text)
	})
}

func (b *broker) kill() {
	must(b, b.process.Process.Kill())
	_ = b.process.Wait()
}

// stop returns when the broker has stopped.
func (b *broker) stop() {
	must(b, b.process.Process.Signal(syscall.SIGSTOP))
	_, err := syscall.Wait4(b.process.Process.Pid, nil, syscall.WUNTRACED, nil)
	must(b, err)
}

func (b *broker) fims(arguments ...string) string {
	b.Helper()
	output, err := exec.CommandContext(within(b, patience), built("fims"), arguments...).Output()
	must(b, err)
	return strings.TrimSpace(string(output))
}

type counters struct {
	Name     string
	Outbound struct{ Written, Unread, Expired int }
	LagMs    int  `json:"lag_ms"`
	HasLane  bool `json:"has_lane"`
	Clients  []counters
}

// stats gives the counters of the named client, or else the totals.
func (b *broker) stats(name string) (all counters) {
	must(b, json.Unmarshal([]byte(b.fims("stats", "--json")), &all))
	for _, client := range all.Clients {
		if client.Name == name {
			return client
		}
	}
	return all
}

// A program is a connection that keeps its notices.
type program struct {
	Fims
	t       *testing.T
	mu      sync.Mutex
	notices []Notice
}

func join(t *testing.T, name string, uris ...string) *program {
	t.Helper()
	f, err := Connect(name)
	must(t, err)
	p := &program{Fims: f, t: t}
	p.OnNotice(func(notice Notice) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.notices = append(p.notices, notice)
	})
	// So that a call which never returns fails its test.
	alarm := time.AfterFunc(2*patience, func() { f.Close() })
	t.Cleanup(func() {
		alarm.Stop()
		f.Close()
	})
	if uris != nil {
		must(t, p.Subscribe(uris...))
	}
	return p
}

func (p *program) noticed(kind NoticeKind) (count int, texts string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, notice := range p.notices {
		if notice.Kind == kind {
			count, texts = count+int(notice.Count), texts+notice.Text+"\n"
		}
	}
	return count, texts
}

func (p *program) count(kind NoticeKind) int {
	count, _ := p.noticed(kind)
	return count
}

func (p *program) awaitNotice(kind NoticeKind, text string) {
	p.t.Helper()
	eventually(p.t, "a notice says "+text, func() bool {
		_, texts := p.noticed(kind)
		return strings.Contains(texts, text)
	})
}

func (p *program) say(method, uri, body string) {
	p.t.Helper()
	must(p.t, errorOf(p.SendRaw(FimsMsgRaw{Method: method, Uri: uri, Body: []byte(body)})))
}

// flush returns when the broker has routed all that was sent.
func (p *program) flush() {
	p.t.Helper()
	p.client.mu.Lock()
	defer p.client.unlock()
	must(p.t, p.client.flush(patience))
}

func (p *program) hears(bodies ...string) {
	p.t.Helper()
	for _, body := range bodies {
		m, err := p.ReceiveRaw()
		must(p.t, err)
		equal(p.t, string(m.Body), body)
	}
}

func (p *program) listen(subscription Subscription) *Listener {
	p.t.Helper()
	listener, err := p.Listen(within(p.t, patience), subscription)
	must(p.t, err)
	return listener
}

func next(t *testing.T, listener *Listener) Message {
	t.Helper()
	m, err := listener.Next(within(t, patience))
	must(t, err)
	return m
}

// echo answers each request with its own body, until the connection ends.
func (p *program) echo() {
	for {
		m, err := p.ReceiveRaw()
		if err != nil {
			return
		}
		_, _ = p.SendRaw(FimsMsgRaw{Method: "set", Uri: m.Replyto, Body: m.Body})
	}
}

// isWaiting says whether that many calls wait on the connection.
func (p *program) isWaiting(calls int) func() bool {
	return func() bool {
		p.client.mu.Lock()
		defer p.client.mu.Unlock()
		return p.client.hasLeader && p.client.followers.Len() == calls-1
	}
}
