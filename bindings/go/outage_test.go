package fims

import (
	"io/ioutil"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

func TestADeadBrokerEndsEveryCallAfterWhatItWrote(t *testing.T) {
	onBoth(t, func(t *testing.T) {
		b := startBroker(t)
		sender, receiver, waiting := join(t, "sender"), join(t, "receiver", "/a"), join(t, "waiting", "/b")
		channel := make(chan FimsMsg)
		go waiting.ReceiveChannel(channel)
		asked := inBackground(func() error {
			return errorOf(waiting.Request(within(t, patience), FimsMsgRaw{Method: "get", Uri: "/a", Body: []byte("0")}))
		})
		receiver.hears("0")
		sender.say("set", "/a", "1")
		sender.say("set", "/a", "2")
		sender.flush()
		b.stop()
		flood := sender.flood(1000)
		b.kill()

		fails(t, <-flood, ErrDisconnected)
		fails(t, <-asked, ErrDisconnected)
		equal(t, []interface{}{<-channel, waiting.Connected(), sender.Connected()}, []interface{}{FimsMsg{}, false, false})
		receiver.awaitNotice(NoticeDisconnected, "has ended")
		equal(t, receiver.Connected(), true)
		receiver.hears("1", "2")
		fails(t, errorOf(receiver.Receive()), ErrDisconnected)
		fails(t, receiver.Subscribe("/a"), ErrDisconnected)
		equal(t, receiver.Connected(), false)
		must(t, receiver.Close())
	})
}

func TestASenderLearnsWhatDiedWithTheBroker(t *testing.T) {
	onBoth(t, func(t *testing.T) {
		b := startBroker(t)
		p, sends, text := join(t, "p", "/a"), 100, "may be lost"
		if os.Getenv("FIMS_LANE") == "on" {
			// More than a cursor can count.
			sends, text = 70000, "70001 messages that were sent are lost"
		}
		fails(t, errorOf(p.Request(within(t, patience), FimsMsgRaw{Method: "get", Uri: "/b"})), ErrNoResponders)
		b.stop()
		// Its deadline is a frame, and no message.
		fails(t, errorOf(p.Request(within(t, 200*time.Millisecond), FimsMsgRaw{Method: "get", Uri: "/b"})), "deadline")
		for n := 0; n < sends; n++ {
			p.say("set", "/b", "1")
		}
		b.kill()
		p.awaitNotice(NoticeLost, text)
	})
}

func TestReconnectionRestoresEverySubscription(t *testing.T) {
	onBoth(t, func(t *testing.T) {
		setenv(t, "FIMS_RECONNECT", "On")
		b := startBroker(t, "--retain", "/kept")
		sender, p := join(t, "sender"), join(t, "p", "/a")
		kept := p.listen(Subscription{URI: "/kept", LastValues: true})
		closed := p.listen(Subscription{URI: "/closed"})
		sender.say("set", "/a", "before")
		sender.flush()
		b.kill()
		p.awaitNotice(NoticeDisconnected, "has ended")
		fails(t, p.SendPub("/a", 1), ErrDisconnected)
		must(t, closed.Close())
		equal(t, p.Connected(), true)

		b.start()
		p.awaitNotice(NoticeReconnected, "is back")
		sender.awaitNotice(NoticeReconnected, "is back")
		sender.say("set", "/a", "after")
		sender.say("pub", "/kept", "live")
		p.hears("before", "after")
		equal(t, string(next(t, kept).Body), "live")
		fails(t, errorOf(sender.Request(within(t, patience), FimsMsgRaw{Method: "get", Uri: "/closed"})), ErrNoResponders)

		// A new connection gets the last values again, and nothing else does.
		p.client.outlet.Load().(*outlet).socket.shutDown()
		m := next(t, kept)
		equal(t, []interface{}{string(m.Body), m.IsLastValue}, []interface{}{"live", true})
		sender.say("set", "/a", "again")
		p.hears("again")
	})
}

func rules(subscribe string) string {
	return "[[allow]]\neveryone = true\nsend = [\"/a\"]\nreplyto = [\"/_reply\"]\nsubscribe = [" + subscribe + "]\n"
}

func TestARefusedRestorationIsToldAndTriedAgain(t *testing.T) {
	setenv(t, "FIMS_RECONNECT", "1")
	file := privateFile(t, rules(`"/a"`))
	b := startBroker(t, "--access-file", file)
	p := join(t, "p", "/a")
	b.kill()
	must(t, ioutil.WriteFile(file, []byte(rules(`"/b"`)), 0))
	b.start()
	p.awaitNotice(NoticeWarning, "Not allowed: /a")
	must(t, ioutil.WriteFile(file, []byte(rules(`"/a"`)), 0))
	must(t, b.process.Process.Signal(syscall.SIGHUP))
	p.awaitNotice(NoticeReconnected, "is back")
	equal(t, p.count(NoticeDisconnected), 1)
}

func TestABrokenLaneEndsTheConnectionWithAnError(t *testing.T) {
	b := startBroker(t)
	reader, writer := join(t, "reader", "/a"), join(t, "writer", "/a")
	b.stop()
	atomic.AddUint64(reader.client.link.lane.down.tail, 5)
	fails(t, errorOf(reader.Receive()), "impossible lengths")
	atomic.AddUint64(writer.client.link.lane.up.tail, 5)
	fails(t, writer.SendPub("/a", 1), "out of place")
	fails(t, errorOf(writer.Receive()), ErrDisconnected)
	equal(t, reader.Connected() || writer.Connected(), false)
}

func TestAProgramThatOnlySendsHearsOfDenials(t *testing.T) {
	onBoth(t, func(t *testing.T) {
		startBroker(t, "--access-file", privateFile(t, rules(`"/a"`)))
		p := join(t, "p")
		p.say("set", "/b\n", "1")
		p.awaitNotice(NoticeDenied, `denied a message to "/b\n"`)
		fails(t, errorOf(p.Request(within(t, patience), FimsMsgRaw{Method: "get", Uri: "/b"})), ErrDenied)
		p.say("set", "/c", "1")
		p.awaitNotice(NoticeDenied, "/c")
		must(t, p.Subscribe("/a"))
		for n := 0; n < 5000; n++ {
			p.say("set", "/d", "1")
		}
		go p.echo()
		eventually(t, "each is told or counted", func() bool { return p.count(NoticeDenied) == 5002 })

		closing := join(t, "closing", "/a")
		closing.say("set", "/e", "1")
		must(t, closing.Close())
		equal(t, closing.count(NoticeDenied), 1)
	})
}

func TestEachKindOfLineIsLimitedAndTheRestIsCounted(t *testing.T) {
	var written strings.Builder
	log := &noticeLog{to: &written, period: time.Hour}
	for n := 0; n < 8; n++ {
		log.print(Notice{Kind: NoticeGap, Count: 10, Text: "gap"})
	}
	log.period = time.Millisecond
	log.print(Notice{Kind: NoticeDenied, Count: 1, Text: "denial"})
	log.summarise()
	equal(t, written.String(), strings.Repeat("fims: gap\n", 5)+"fims: denial\nfims: 30 more messages were shed\n")
	eventually(t, "the period ends", func() bool {
		log.mu.Lock()
		defer log.mu.Unlock()
		return log.lines[NoticeDenied] == 0
	})
	equal(t, len(counted), int(NoticeWarning)+1)
}
