package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/lossless"
	"github.com/queue/queue/internal/operator"
)

// shown is the result of show.
type shown struct {
	*queue.Info
	Waiting []queue.Finding `json:"waiting,omitempty"`
}

func (a *app) showCommand() *cobra.Command {
	var ids []int64
	return &cobra.Command{
		Use: "show ID", Short: "Show a job, its errors, and why it waits",
		Args: cobra.MatchAll(cobra.ExactArgs(1), func(_ *cobra.Command, args []string) (err error) {
			ids, err = parseIDs(args)
			return err
		}),
		RunE: a.connected(func(ctx context.Context, db database, _ []string) (err error) {
			var job shown
			if job.Info, err = queue.Get(ctx, db.DB, ids[0]); err != nil {
				return err
			}
			if job.State != queue.StateRunning && !job.State.Finished() {
				if job.Waiting, err = queue.Explain(ctx, db.DB, job.ID); err != nil {
					return err
				}
			}
			return a.print(job, job.print)
		}),
	}
}

func (job shown) print(p *page) {
	p.table(slices.DeleteFunc(job.facts(), func(row []string) bool { return row[1] == "" }))
	section := func(title string) {
		p.line("")
		p.line("%s", title)
	}
	if len(job.Waiting) > 0 {
		section("Why it waits")
		for _, f := range job.Waiting {
			p.line("  %s", f.Problem)
			p.line("    %s", f.Advice)
		}
	}
	for _, part := range []struct {
		title string
		json  json.RawMessage
	}{{"Payload", job.RawPayload}, {"Progress", job.Progress}, {"Result", job.Result}} {
		if len(part.json) > 0 {
			section(part.title)
			p.block("  ", pretty(part.json))
		}
	}
	if len(job.Metadata) > 0 {
		section("Metadata")
		for _, key := range slices.Sorted(maps.Keys(job.Metadata)) {
			p.line("  %s: %s", key, job.Metadata[key])
		}
	}
	for _, e := range job.Errors {
		section(fmt.Sprintf("Error of attempt %d, %s", e.Attempt, moment(e.At)))
		p.block("  ", e.Message)
		if e.Stack != "" {
			p.block("    ", e.Stack)
		}
	}
}

// facts are pairs of a label and a value, which is empty where it does not apply.
func (job shown) facts() [][]string {
	state := string(job.State)
	if job.CancelRequested {
		state += ", told to stop"
	}
	return [][]string{
		{"Job", nonzero(job.ID)}, {"Kind", job.Kind}, {"State", state}, {"Queue", job.Queue}, {"Group", job.Group},
		{"Priority", nonzero(int64(job.Priority))}, {"Attempts", fmt.Sprintf("%d of %d", job.Attempt, job.MaxAttempts)},
		{"Snoozes", nonzero(int64(job.Snoozes))}, {"Created", moment(job.CreatedAt)}, {"Due", moment(job.RunAt)},
		{"Started", moment(job.StartedAt)}, {"Finished", moment(job.FinishedAt)}, {"Expires", moment(job.ExpiresAt)},
		{"Schedule", job.Schedule}, {"Tick", moment(job.Tick)}, {"Alert for", nonzero(job.AlertFor)},
	}
}

func nonzero(n int64) string {
	if n == 0 {
		return ""
	}
	return strconv.FormatInt(n, 10)
}

// pretty lays out the start of a JSON value, since a payload can be 16 MiB.
func pretty(raw json.RawMessage) string {
	const most = 8 << 10
	const deepest = 100 // indenting grows with the square of the depth
	if len(raw) <= most && lossless.NestsDeeper(raw, deepest) {
		return string(raw)
	}
	var out bytes.Buffer
	if len(raw) > most || json.Indent(&out, raw, "", "  ") != nil {
		return fmt.Sprintf("%s…\n(%s bytes in all; --json prints them)", bytes.ToValidUTF8(raw[:min(len(raw), most)], nil), operator.Number(int64(len(raw))))
	}
	return out.String()
}
