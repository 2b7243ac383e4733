// The site's Go service. check.py says what each service does.
package main

import (
	"fims"
	"fmt"
	"log"
	"time"
)

func main() {
	bus, err := fims.Configure("go", "/site")
	if err != nil {
		log.Fatal(err)
	}
	messages, tick := make(chan fims.FimsMsg), time.Tick(5*time.Millisecond)
	go bus.ReceiveChannel(messages)
	if err := bus.SendSet("/forbidden", "", 0); err != nil {
		log.Fatal(err)
	}
	for number := 0; bus.Connected(); {
		select {
		case message := <-messages:
			fmt.Printf("heard %s %.0f\n", message.Uri, message.Body)
		case <-tick:
			if number++; bus.SendSet("/site/go", "", number) == nil {
				fmt.Println("sent", number)
			}
		}
	}
}
