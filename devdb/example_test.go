package devdb_test

import (
	"context"
	"fmt"
	"log"

	"github.com/jackc/pgx/v5"

	"github.com/queue/queue/devdb"
)

func ExampleStart() {
	ctx := context.Background()
	server, err := devdb.Start(ctx, devdb.Set("timezone", "UTC"))
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()

	conn, err := pgx.Connect(ctx, server.URL())
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close(ctx)

	var zone string
	if err := conn.QueryRow(ctx, "SHOW timezone").Scan(&zone); err != nil {
		log.Fatal(err)
	}
	fmt.Println(zone) // UTC
}
