//go:build nats
// +build nats

package main

import (
	"fims"
	"os"
	"time"

	"github.com/nats-io/nats.go"
)

// onNats uses nats-server. Its library gathers what is published, and reads ahead of the program.
type onNats struct {
	connection   *nats.Conn
	subscription *nats.Subscription
}

func init() {
	clients = append(clients, client{"nats.go", func(subject string) peer {
		connection, err := nats.Connect(os.Getenv("NATS_URL"))
		check(err)
		subscription, err := connection.SubscribeSync(subject)
		check(err)
		check(connection.Flush())
		return onNats{connection, subscription}
	}})
}

func (n onNats) send(_, subject, reply string, body []byte) {
	check(n.connection.PublishRequest(subject, reply, body))
}

func (n onNats) next() fims.FimsMsgRaw {
	message, err := n.subscription.NextMsg(time.Minute)
	check(err)
	return fims.FimsMsgRaw{Uri: message.Subject, Replyto: message.Reply, Body: message.Data}
}
