package fims

import (
	"errors"
	"fmt"
	"io/ioutil"
	"os"
	"runtime"
	"runtime/pprof"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

func TestEachSendArrivesWithAllItsFields(t *testing.T) {
	onBoth(t, func(t *testing.T) {
		b := startBroker(t)
		sender, receiver := join(t, "sender"), join(t, "receiver", "/site")
		equal(t, b.stats("sender").HasLane, os.Getenv("FIMS_LANE") == "on")
		copied := sender.Fims
		bytes, err := copied.Send(FimsMsg{Method: "x", Uri: "/site/a/", ProcessName: "p", Username: "u", Body: []int{1}})
		equal(t, []interface{}{bytes, err}, []interface{}{26, nil})
		var buffer Receiver_Bufs_Dynamic
		m, err := receiver.ReceiveBufDynamic(&buffer)
		must(t, err)
		equal(t, m, FimsMsg{"x", "/site/a/", "", "p", "u", []interface{}{1.0}, 3, []string{"site", "a", ""}})
		equal(t, buffer.Meta_data, Meta_Data_Info{1, 8, 0, 1, 1, 3})

		for _, err := range []error{
			sender.SendSet("/site", "/r", "on"), sender.SendPost("/site", "/r", true), sender.SendDel("/site", "/r", 2),
			sender.SendGet("/site", "/r"), sender.SendPub("/site", nil),
		} {
			must(t, err)
		}
		sender.say("get", "/site", "")
		for _, wanted := range []string{`set /r "on"`, "post /r true", "del /r 2", "get /r null", "pub  null", "get  "} {
			raw, err := receiver.ReceiveRawBufDynamic(&buffer)
			must(t, err)
			equal(t, fmt.Sprintf("%s %s %s", raw.Method, raw.Replyto, raw.Body), wanted)
			equal(t, []interface{}{raw.ProcessName, raw.Body == nil}, []interface{}{"sender", wanted == "get  "})
		}

		must(t, receiver.SubscribetoPubs("/other"))
		sender.say("pub", "/site", "1")
		sender.say("set", "/other", "2")
		sender.say("pub", "/other", "3")
		receiver.hears("3")
	})
}

func TestABodyIsBuiltInPlaceAtEveryPlaceInTheRing(t *testing.T) {
	onBoth(t, func(t *testing.T) {
		startBroker(t)
		sender, receiver, m := join(t, "s"), join(t, "receiver", "/a"), FimsMsgRaw{Method: "set", Uri: "/a"}
		body := func(number int) string { return strings.Repeat(strconv.Itoa(number%10), number*1000) }
		fails(t, errorOf(sender.SendWith(m, 1, func(to []byte) []byte { return append(to, "12"...) })), "its room is 1")
		fails(t, errorOf(sender.SendWith(m, -1, nil)), "the limit is")
		func() {
			defer func() { equal(t, recover(), "on purpose") }()
			_, _ = sender.SendWith(m, 1, func([]byte) []byte { panic("on purpose") })
		}()
		for number := 0; number < 100; number++ {
			bytes, err := sender.SendWith(m, 100000, func(to []byte) []byte {
				if number%2 == 0 {
					return []byte(body(number))
				}
				return append(to, body(number)...)
			})
			equal(t, []interface{}{bytes, err}, []interface{}{len("123456789012set/as") + len(body(number)), nil})
		}
		for number := 0; number < 100; number++ {
			receiver.hears(body(number))
		}
	})
}

func TestBadInputGivesAnErrorAndLosesNothingElse(t *testing.T) {
	onBoth(t, func(t *testing.T) {
		startBroker(t)
		sender, receiver, long := join(t, "s"), join(t, "receiver", "/"), strings.Repeat("é", 128)
		largest := make([]byte, int(sender.GetMaxDatalen())-len("123456789012set/as"))
		for cause, m := range map[string]FimsMsgRaw{
			"method is 256":       {Method: long, Uri: "/a"},
			"uri is 256":          {Method: "set", Uri: long},
			"replyto is 256":      {Method: "set", Uri: "/a", Replyto: long},
			"process name is 256": {Method: "set", Uri: "/a", ProcessName: long},
			"username is 256":     {Method: "set", Uri: "/a", Username: long},
			"needs a method":      {Uri: "/a"},
			"and a uri":           {Method: "set"},
			"never routed":        {Method: "subscribe", Uri: "/a"},
			"the limit is":        {Method: "set", Uri: "/ab", Body: largest},
		} {
			fails(t, errorOf(sender.SendRaw(m)), cause)
		}
		fails(t, sender.SendPub("/a", func() {}), "JSON")
		fails(t, receiver.Subscribe(), "no uris")
		fails(t, receiver.Subscribe(make([]string, 256)...), "255 subscriptions")
		fails(t, receiver.Subscribe(long), "uri is 256")
		fails(t, receiver.Subscribe("/a/*"), "pattern")
		fails(t, receiver.Subscribe("/a\x1b"), `Invalid Uri: /a\x1b`)
		fails(t, errorOf(Configure("p", "a")), "Invalid Uri")
		fails(t, errorOf(Connect(long)), "255")
		fails(t, errorOf(Connect("")), "255")

		sender.say("set", "/a", string(largest))
		receiver.hears(string(largest))
		bad := [][]string{{"/a", "{", "not JSON"}, {"/a", "\"\xb0C\"", "not UTF-8"}, {"a", "1", "no slash"}}
		for _, sent := range bad {
			sender.say("set", sent[0], sent[1])
			m, err := receiver.Receive()
			fails(t, err, sent[2])
			equal(t, []interface{}{m.Method, m.Uri, m.Body}, []interface{}{"set", sent[0], nil})
		}

		channel := make(chan FimsMsg)
		go receiver.ReceiveChannel(channel)
		for _, sent := range append(bad, []string{"/a", "7"}) {
			sender.say("set", sent[0], sent[1])
		}
		equal(t, (<-channel).Body, 7.0)
		equal(t, []interface{}{receiver.count(NoticeSkipped), receiver.Connected()}, []interface{}{3, true})
		must(t, receiver.Close())
		equal(t, <-channel, FimsMsg{})
	})
}

func TestWithNoConnectionEveryCallFails(t *testing.T) {
	setenv(t, "FIMS_SOCKET", folder(t)+"/none")
	zero, err := Connect("p")
	fails(t, err, syscall.ENOENT)
	for _, f := range []*Fims{nil, &zero} {
		ctx, channel := within(t, patience), make(chan FimsMsgRaw, 1)
		for _, err := range []error{
			f.SendSet("/a", "", 1), f.Subscribe("/a"), errorOf(f.Receive()), errorOf(f.Request(ctx, FimsMsgRaw{})),
			errorOf(f.Listen(ctx, Subscription{})), errorOf(f.LastValues(ctx, "/a")), f.Close(),
		} {
			fails(t, err, ErrClosed)
		}
		f.ReceiveChannelRaw(channel)
		equal(t, []interface{}{<-channel, f.Connected(), f.GetMaxDatalen(), f.Has_aes_encryption()},
			[]interface{}{FimsMsgRaw{}, false, uint32(0), false})
	}
}

func TestManySendAndSubscribeThroughTakeoversWhileOneReceives(t *testing.T) {
	onBoth(t, func(t *testing.T) {
		const senders, each = 4, 3000
		b := startBroker(t)
		p, other := join(t, "p", "/back"), join(t, "other", "/there")
		go other.echo()
		var calls []<-chan error
		for s := 0; s < senders; s++ {
			s := s
			calls = append(calls, inBackground(func() (err error) {
				for n := 0; n < each && err == nil; n++ {
					if err = p.SendSet("/there", "/back/"+strconv.Itoa(s), n); err == nil && n%500 == 0 {
						err = p.Subscribe("/back", "/more")
					}
				}
				return err
			}))
		}
		heard := map[string]float64{}
		for n := 0; n < senders*each; n++ {
			if n%5000 == 0 {
				b.start("--takeover")
			}
			m, err := p.Receive()
			must(t, err)
			equal(t, m.Body, heard[m.Uri])
			heard[m.Uri]++
		}
		for _, call := range calls {
			must(t, <-call)
		}
	})
}

// flood sends until that fails, and returns when a send waits for room.
func (p *program) flood(messages int) <-chan error {
	done := inBackground(func() (err error) {
		for n := 0; n < messages && err == nil; n++ {
			_, err = p.SendRaw(FimsMsgRaw{Method: "set", Uri: "/a", Body: make([]byte, 100000)})
		}
		return err
	})
	outlet := p.client.outlet.Load().(*outlet)
	eventually(p.t, "a send waits", func() bool { return len(outlet.turn) == 1 })
	return done
}

func TestASendWaitsForRoom(t *testing.T) {
	onBoth(t, func(t *testing.T) {
		b := startBroker(t)
		sender, receiver := join(t, "sender"), join(t, "receiver", "/a")
		b.stop()
		done := sender.flood(50)
		must(t, b.process.Process.Signal(syscall.SIGCONT))
		must(t, <-done)
		for n := 0; n < 50; n++ {
			receiver.hears(string(make([]byte, 100000)))
		}
	})
}

func TestWaitsHoldNoThreadAndCloseEndsThemAll(t *testing.T) {
	onBoth(t, func(t *testing.T) {
		descriptors := func() int {
			entries, _ := ioutil.ReadDir("/proc/self/fd")
			return len(entries)
		}
		b := startBroker(t)
		threads, goroutines, open := pprof.Lookup("threadcreate").Count(), runtime.NumGoroutine(), descriptors()
		var programs []*program
		var calls []<-chan error
		for n := 0; n < 40; n++ {
			p := join(t, "p", "/a")
			listener := p.listen(Subscription{URI: "/b"})
			programs, calls = append(programs, p), append(calls,
				inBackground(func() error { return errorOf(p.Receive()) }),
				inBackground(func() error { return errorOf(listener.Next(within(t, patience))) }))
			eventually(t, "both wait", p.isWaiting(2))
		}
		if more := pprof.Lookup("threadcreate").Count() - threads; more >= 20 {
			t.Fatal(more, "more threads")
		}
		b.stop()
		calls = append(calls, programs[0].flood(1000))
		fails(t, programs[0].Close(), errNoAnswer)
		programs[0].awaitNotice(NoticeLost, "closing flush failed")
		for _, p := range programs[1:] {
			must(t, p.Close())
			equal(t, p.Connected(), false)
		}
		for _, call := range calls {
			fails(t, <-call, ErrClosed)
		}
		eventually(t, "nothing is left", func() bool { return runtime.NumGoroutine() <= goroutines && descriptors() <= open })
	})
}

func TestOnlyWhatAMessageNeedsIsAllocated(t *testing.T) {
	startBroker(t)
	sender, receiver := join(t, "sender", "/none"), join(t, "receiver", "/a")
	m := FimsMsgRaw{Method: "pub", Uri: "/a/b", Body: make([]byte, 128)}
	var failure error
	equal(t, testing.AllocsPerRun(999, func() { _, failure = sender.SendRaw(m) }), 0.0)
	must(t, failure)
	sender.flush()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	// The body. The Frags add a fraction.
	equal(t, testing.AllocsPerRun(999, func() { _, failure = receiver.ReceiveRaw() }), 1.0)
	runtime.ReadMemStats(&after)
	must(t, failure)
	equal(t, (after.TotalAlloc-before.TotalAlloc)/1000 < 200, true)
}

func TestFragsAreEachMessagesOwn(t *testing.T) {
	var d decoder
	var all []FimsMsgRaw
	uris := strings.Fields("/ /a /a//b/ a/b a " + strings.Repeat("/x", 100))
	for n := 0; n < 60; n++ {
		m := FimsMsgRaw{Uri: uris[(n+n/7)%len(uris)]}
		must(t, d.decode(m.appendTo(nil), &m))
		all = append(all, m)
	}
	for _, m := range all {
		_ = append(m.Frags, "more")
		frags, err := GetFrags(m.Uri)
		equal(t, []interface{}{m.Frags, m.Nfrags}, []interface{}{frags, len(frags)})
		if equal(t, err == nil, m.Uri != "a"); err == nil {
			equal(t, frags, strings.Split(strings.TrimPrefix(m.Uri, "/"), "/"))
		}
	}
}

func TestAHandlerFuncServes(t *testing.T) {
	var handler Handler = HandlerFunc(func(m *FimsMsg) error { return errors.New(m.Uri) })
	fails(t, handler.ServeFIMS(&FimsMsg{Uri: "/served"}), "/served")
}
