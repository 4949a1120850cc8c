package queue_test

import (
	"fmt"
	"log"

	"github.com/queue/queue"
)

func ExampleCancelMany() {
	n, err := queue.CancelMany(ctx, db, queue.Filter{Tag: "user:7", Kinds: []string{"follow_up"}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("cancelled", n)
}
