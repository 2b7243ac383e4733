package fims

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"
)

func TestRequestsGetTheirOwnRepliesPastOtherMessages(t *testing.T) {
	onBoth(t, func(t *testing.T) {
		startBroker(t)
		p, server := join(t, "p", "/news"), join(t, "server", "/echo")
		go server.echo()
		var calls []<-chan error
		for n := 0; n < 50; n++ {
			body := strconv.Itoa(n)
			server.say("pub", "/news", body)
			calls = append(calls, inBackground(func() error {
				for round := 0; round < 20; round++ {
					reply, err := p.Request(within(t, patience), FimsMsgRaw{Method: "get", Uri: "/echo", Body: []byte(body)})
					if err != nil || string(reply.Body) != body {
						return fmt.Errorf("%q for %s: %v", reply.Body, body, err)
					}
				}
				return nil
			}))
		}
		for n, call := range calls {
			must(t, <-call)
			p.hears(strconv.Itoa(n))
		}
	})
}

func TestARequestEndsWithItsContextAndItsLateReplyIsNotReceived(t *testing.T) {
	onBoth(t, func(t *testing.T) {
		startBroker(t)
		p, server := join(t, "p", "/news"), join(t, "server", "/slow")
		server.listen(Subscription{URI: "/watched", Passive: true})
		fails(t, errorOf(p.Request(within(t, patience), FimsMsgRaw{Method: "get", Uri: "/watched"})), ErrNoResponders)
		ctx, cancel := context.WithCancel(context.Background())
		asked := inBackground(func() error { return errorOf(p.Request(ctx, FimsMsgRaw{Method: "get", Uri: "/slow"})) })
		request, err := server.ReceiveRaw()
		must(t, err)
		cancel()
		fails(t, <-asked, context.Canceled)
		server.say("set", request.Replyto, "late")
		server.say("pub", "/news", "news")
		p.hears("news")
	})
}

func TestTheLargestRequestFitsBesideItsDeadline(t *testing.T) {
	onBoth(t, func(t *testing.T) {
		startBroker(t)
		p := join(t, "p")
		go join(t, "s", "/a").echo()
		// The replyto ends in one digit.
		body := make([]byte, int(p.GetMaxDatalen())-len("123456789012get/ap/1"+p.client.replyPrefix)-2)
		reply, err := p.Request(within(t, patience), FimsMsgRaw{Method: "get", Uri: "/a", Body: body})
		must(t, err)
		equal(t, len(reply.Body), len(body))
	})
}

func TestLastValuesComeWithTheirAgesAndOnlyToWhoAsked(t *testing.T) {
	onBoth(t, func(t *testing.T) {
		setenv(t, "FIMS_KEY_FILE", privateFile(t, testKey))
		startBroker(t, "--retain", "/kept")
		sender := join(t, "sender")
		for n := 0; n < 3000; n++ {
			sender.say("pub", fmt.Sprintf("/kept/%04d/soc", n), strconv.Itoa(n))
		}
		sender.flush()
		p := join(t, "p", "/kept")
		values, err := p.LastValues(within(t, patience), "/kept/*/soc")
		must(t, err)
		equal(t, len(values), 3000)
		for n, value := range values {
			equal(t, []interface{}{string(value.Body), value.IsLastValue}, []interface{}{strconv.Itoa(n), true})
		}
		values, err = p.LastValues(within(t, patience), "/none")
		equal(t, len(values) == 0 && err == nil, true)
		fails(t, errorOf(p.LastValues(within(t, patience), "/a*")), "whole segment")

		time.Sleep(20 * time.Millisecond)
		listener := p.listen(Subscription{URI: "/kept/0007", LastValues: true})
		sender.say("pub", "/kept/0007/soc", "live")
		equal(t, next(t, listener).Age >= 19*time.Millisecond, true)
		live := next(t, listener)
		equal(t, []interface{}{live.IsLastValue, live.Nfrags}, []interface{}{false, 3})
		// Each has a body of its own.
		live.Body[0] = 'L'
		p.hears("live")

		// The broker cannot seal its presence.
		up := next(t, p.listen(Subscription{URI: "/_bus/clients/sender", LastValues: true}))
		equal(t, strings.Contains(string(up.Body), `"up"`), true)
		must(t, p.Subscribe("/_bus/clients/sender"))
		must(t, sender.Close())
		down, err := p.Receive()
		must(t, err)
		equal(t, down.Body.(map[string]interface{})["state"], "down")
	})
}

func TestAJobIsDoneOnceBesideWiderSubscriptions(t *testing.T) {
	onBoth(t, func(t *testing.T) {
		const jobs = 200
		startBroker(t)
		sender, members := join(t, "sender"), []*program{join(t, "a", "/"), join(t, "b", "/")}
		var workers []*Listener
		for _, p := range append(members, members[0]) {
			workers = append(workers, p.listen(Subscription{URI: "/jobs", Group: "workers"}))
		}
		var bodies []string
		for n := 0; n < jobs; n++ {
			bodies = append(bodies, strconv.Itoa(n))
			sender.say("set", "/jobs", bodies[n])
		}
		members[0].hears(bodies...)
		members[1].hears(bodies...)
		done := map[string]int{}
		for _, worker := range workers {
			for len(worker.queue.held) > 0 {
				done[string(next(t, worker).Body)]++
			}
		}
		for _, body := range bodies {
			equal(t, done[body], 1)
		}
	})
}

func TestClosingAListenerEndsItsWaits(t *testing.T) {
	onBoth(t, func(t *testing.T) {
		startBroker(t)
		p := join(t, "p")
		listener := p.listen(Subscription{URI: "/a"})
		wait := func() error { return errorOf(listener.Next(context.Background())) }
		first, second := inBackground(wait), inBackground(wait)
		eventually(t, "both wait", p.isWaiting(2))
		must(t, listener.Close())
		for _, err := range []error{<-first, <-second, listener.Close()} {
			fails(t, err, ErrClosed)
		}
		fails(t, errorOf(p.Listen(within(t, patience), Subscription{URI: "/a", Group: "a b"})), "Invalid group")
		fails(t, errorOf(join(t, "other").Request(within(t, patience), FimsMsgRaw{Method: "get", Uri: "/a"})), ErrNoResponders)
	})
}
