package fims

import (
	"testing"
	"time"
)

func TestVerifiedSends(t *testing.T) {
	startBroker(t)
	p, server := join(t, "p", "/r"), join(t, "server", "/a")
	send := func(recordType, method, replyto string) error {
		return errorOf(p.SendAndVerify(recordType, FimsMsg{Method: method, Uri: "/a", Replyto: replyto}))
	}
	serverHears := func(replytos ...string) {
		t.Helper()
		for _, replyto := range replytos {
			m, err := server.Receive()
			must(t, err)
			equal(t, m.Replyto, replyto)
		}
	}
	defer func() { VerificationRecords = AtomicVerificationRecords{} }()
	fails(t, send("all", "set", "/r"), errUnconfigured)
	fails(t, p.ResendUnverifiedMessages(), errUnconfigured)
	verified := make(chan map[string]interface{})
	ConfigureVerification(1, func(record map[string]interface{}) { verified <- record })
	fails(t, send("all", "del", "/r"), "del")
	fails(t, send("all", "set", ""), "no replyto")
	fails(t, send("some", "set", "/r"), "type")

	for _, err := range []error{
		send("all", "get", "/r"), send("all", "set", "/r/all"), send("all", "post", "/r/all"),
		send("latest", "set", "/r/latest"), send("latest", "set", "/r/latest"),
	} {
		must(t, err)
	}
	serverHears("/r", "/r/all/0", "/r/all/1", "/r/latest/0", "/r/latest/1")
	server.say("pub", "/r/all/1", "")
	server.say("set", "/r/latest/0", "")
	server.say("post", "/r/all/0", "")
	p.hears("", "", "")
	record := <-verified
	equal(t, []interface{}{record["id"], record["recordType"], record["msg"].(FimsMsg).Replyto}, []interface{}{0, "all", "/r/all/0"})
	equal(t, time.Since(record["timeSent"].(time.Time)) < time.Minute, true)
	must(t, p.ResendUnverifiedMessages())
	serverHears("/r/all/1", "/r/latest/1")
	server.say("set", "/r/latest/1", "")
	p.hears("")
	equal(t, (<-verified)["id"], 1)

	equal(t, []uint{GetVerificationMessagesIssued(), GetVerificationMessagesVerified()}, []uint{4, 2})
	ResetVerificationMessageStats()
	equal(t, GetVerificationMessagesIssued()+GetVerificationMessagesVerified(), uint(0))
	unverified := func() int {
		records, err := VerificationRecords.GetUnverifiedMessages()
		must(t, err)
		return len(records)
	}
	equal(t, unverified(), 1)
	VerificationRecords.ResetRecords()
	equal(t, unverified(), 0)
	ConfigureVerification(0, nil)
	must(t, send("all", "set", "/r"))
	equal(t, unverified(), 0)
	for n := 0; n < 1002; n++ {
		equal(t, GetUniqueID("/id"), n%1000)
	}
}
