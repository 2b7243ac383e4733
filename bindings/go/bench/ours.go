package main

import (
	"fims"
	"os"
)

type ours struct {
	bus fims.Fims
}

func joinOurs(lane, subscription string) *ours {
	check(os.Setenv("FIMS_LANE", lane))
	bus, err := fims.Configure("bench", subscription)
	check(err)
	return &ours{bus}
}

func (o *ours) send(method, uri, replyto string, body []byte) {
	_, err := o.bus.SendRaw(fims.FimsMsgRaw{Method: method, Uri: uri, Replyto: replyto, Username: "site", Body: body})
	check(err)
}

func (o *ours) next() fims.FimsMsgRaw {
	message, err := o.bus.ReceiveRaw()
	check(err)
	return message
}

// onChannel receives as most of a site's programs do.
type onChannel struct {
	*ours
	messages chan fims.FimsMsgRaw
}

func joinChannel(subscription string) peer {
	o := onChannel{joinOurs("on", subscription), make(chan fims.FimsMsgRaw)}
	go o.bus.ReceiveChannelRaw(o.messages)
	return o
}

func (o onChannel) next() fims.FimsMsgRaw {
	return <-o.messages
}
