// Package fims stands in for the original's. It sends nothing.
package fims

import "errors"

type Fims struct{}

type FimsMsgRaw struct {
	Method, Uri string
	Body        []byte
}

func Connect(string) (Fims, error) { return Fims{}, nil }

//go:noinline
func (*Fims) SendRaw(FimsMsgRaw) (int, error) { return 0, errors.New("not connected") }
