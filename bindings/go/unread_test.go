package fims

import (
	"io/ioutil"
	"strconv"
	"syscall"
	"testing"
	"time"
)

func TestWhatWasNotHandedOverIsUnread(t *testing.T) {
	onBoth(t, func(t *testing.T) {
		b := startBroker(t)
		sender, p := join(t, "sender"), join(t, "p", "/a")
		for n := 0; n < 100; n++ {
			sender.say("set", "/a", strconv.Itoa(n))
		}
		sender.flush()
		p.hears("0", "1")
		// This reads past the rest.
		must(t, p.Subscribe("/a"))
		p.hears("2")
		// One message waits at the channel.
		channel := make(chan FimsMsgRaw)
		go p.ReceiveChannelRaw(channel)
		equal(t, string((<-channel).Body), "3")
		eventually(t, "the next is offered", func() bool {
			p.client.mu.Lock()
			defer p.client.mu.Unlock()
			return len(p.client.main.held) == 95
		})
		if b.stats("p").HasLane {
			eventually(t, "the lag shows", func() bool { return b.stats("p").LagMs > 50 })
		}
		sender.say("set", "/a", "not read past")
		sender.flush()
		must(t, p.Close())
		eventually(t, "all are counted", func() bool { return b.stats("").Outbound.Unread == 97 })
	})
}

func TestTheMessageThatEndsAProgramIsNotUnread(t *testing.T) {
	b := startBroker(t)
	sender := join(t, "sender")
	for n := 0; n < 30; n++ {
		p, channel := join(t, "p", "/a"), make(chan FimsMsg, n%2)
		go p.ReceiveChannel(channel)
		sender.say("del", "/a", "")
		<-channel
		must(t, p.Close())
		<-channel
	}
	eventually(t, "all have left", func() bool { return b.stats("p").Name == "" })
	equal(t, b.stats("").Outbound.Unread, 0)
}

func TestClosingAListenerPutsItsMessagesOnRecord(t *testing.T) {
	onBoth(t, func(t *testing.T) {
		b := startBroker(t)
		sender, p := join(t, "sender"), join(t, "p")
		listener := p.listen(Subscription{URI: "/jobs", Group: "workers"})
		for n := 0; n < 10; n++ {
			sender.say("set", "/jobs", "1")
		}
		sender.flush()
		next(t, listener)
		must(t, listener.Close())
		equal(t, p.count(NoticeDiscarded), 9)
		must(t, p.Close())
		eventually(t, "they are counted", func() bool { return b.stats("").Outbound.Unread == 9 })
	})
}

func TestARequestExpiresWhereverItWaits(t *testing.T) {
	onBoth(t, func(t *testing.T) {
		b := startBroker(t)
		p, servers := join(t, "p"), []*program{join(t, "idle", "/a"), join(t, "past", "/a"), join(t, "channel", "/a")}
		fails(t, errorOf(p.Request(within(t, patience), FimsMsgRaw{Method: "get", Uri: "/b"})), ErrNoResponders)
		channel := make(chan FimsMsgRaw)
		go servers[2].ReceiveChannelRaw(channel)
		readPast := inBackground(func() error {
			return errorOf(servers[1].listen(Subscription{URI: "/b"}).Next(within(t, time.Second)))
		})
		fails(t, errorOf(p.Request(within(t, time.Second), FimsMsgRaw{Method: "set", Uri: "/a"})), "deadline")
		fails(t, <-readPast, "deadline")
		servers[2].awaitNotice(NoticeExpired, "1 messages")
		p.say("set", "/a", "fresh")
		servers[0].hears("fresh")
		servers[1].hears("fresh")
		equal(t, string((<-channel).Body), "fresh")
		for _, server := range servers {
			equal(t, server.count(NoticeExpired), 1)
		}
		eventually(t, "the broker counts them", func() bool { return b.stats("").Outbound.Expired == 3 })
	})
}

func TestARevokedSubscriptionGivesANoticeAndSpoilsNoCall(t *testing.T) {
	file := privateFile(t, rules(`"/a", "/b"`))
	b := startBroker(t, "--access-file", file)
	p := join(t, "p", "/b")
	listener := p.listen(Subscription{URI: "/a"})
	heard := inBackground(func() error { return errorOf(listener.Next(within(t, patience))) })
	must(t, ioutil.WriteFile(file, []byte(rules(`"/a"`)), 0))
	must(t, b.process.Process.Signal(syscall.SIGHUP))
	p.awaitNotice(NoticeRevoked, `"/b"`)
	p.listen(Subscription{URI: "/a/more"})
	join(t, "sender").say("set", "/a", "1")
	must(t, <-heard)
}

func TestWhatIsShedIsCounted(t *testing.T) {
	startBroker(t, "--backlog-bytes", "1MiB")
	sender, p, body := join(t, "sender"), join(t, "p", "/a"), string(make([]byte, 10000))
	for n := 0; n < 1000; n++ {
		sender.say("pub", "/a", body)
	}
	sender.say("set", "/a", "")
	sender.flush()
	heard := 0
	for m, err := p.ReceiveRaw(); m.Method != "set"; m, err = p.ReceiveRaw() {
		must(t, err)
		heard++
	}
	equal(t, heard < 1000 && heard+p.count(NoticeGap) == 1000, true)
}
