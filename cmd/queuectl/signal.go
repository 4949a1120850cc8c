package main

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/spf13/cobra"

	"github.com/queue/queue/internal/lossless"
	"github.com/queue/queue/internal/model"
	"github.com/queue/queue/internal/store"
)

// signalled is the result of signal.
type signalled struct {
	Name string `json:"name"`
	Sent bool   `json:"sent"`
}

func (a *app) signalCommand() *cobra.Command {
	return &cobra.Command{
		Use: "signal NAME [JSON]", Short: "Send a signal to the jobs that await it", Args: cobra.RangeArgs(1, 2),
		Long: `Send a signal to the jobs that await it, now or within 30 days.

The value is any JSON, and null if it is left out. The first signal of a name
wins: sending another in those 30 days succeeds, and changes nothing.`,
		Example: `  queuectl signal payment:ch_1 '{"Paid":true}'`,
		RunE:    a.connected(a.signal),
	}
}

// signal does not call queue.Signal, which does not say whether the signal was the first.
func (a *app) signal(ctx context.Context, db database, args []string) error {
	name, text := args[0], "null"
	if len(args) == 2 {
		text = args[1]
	}
	if !json.Valid([]byte(text)) {
		return fail(exitUsage, `the value is not JSON; a string needs its quotes, as in '"approved"'`)
	}
	value, badValue := lossless.Marshal(json.RawMessage(text))
	schema, badSchema := store.NewSchema(a.schema)
	if err := errors.Join(model.CheckName("signal", name, 255), badValue, badSchema); err != nil {
		return exitError{exitUsage, err}
	}
	sent, err := schema.Signal(ctx, db.pool, name, string(value))
	if err != nil {
		return err
	}
	return a.print(signalled{name, sent}, func(p *page) {
		if sent {
			p.line("Sent signal %q.", name)
		} else {
			p.line("Signal %q had already been sent, and keeps its first value.", name)
		}
	})
}
