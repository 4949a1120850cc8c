package main

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/model"
	"github.com/queue/queue/internal/operator"
)

// shown is the result of show.
type shown struct {
	*queue.Info
	Waiting  []queue.Finding  `json:"waiting,omitempty"`
	Steps    []queue.StepInfo `json:"steps,omitempty"`
	workflow operator.Workflow
}

func (a *app) showCommand() *cobra.Command {
	var ids []int64
	return &cobra.Command{
		Use: "show ID", Short: "Show a job, its errors, its workflow, and why it waits",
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
			if job.workflow, err = operator.WorkflowOf(ctx, db.DB, job.Info); err != nil {
				return err
			}
			job.Steps = job.workflow.Steps
			return a.print(job, job.print)
		}),
	}
}

func (job shown) print(p *page) {
	p.table(slices.DeleteFunc(job.facts(), func(row []string) bool { return row[1] == "" }))
	if len(job.Waiting) > 0 {
		p.section("Why it waits")
		for _, f := range job.Waiting {
			p.line("  %s", f.Problem)
			p.line("    %s", f.Advice)
		}
	}
	job.printWorkflow(p)
	for _, part := range []struct {
		title string
		json  json.RawMessage
	}{{"Payload", job.RawPayload}, {"Progress", job.Progress}, {"Result", job.Result}} {
		if len(part.json) > 0 {
			p.section(part.title)
			p.block("  ", pretty(part.json))
		}
	}
	if len(job.Metadata) > 0 {
		p.section("Metadata")
		for _, key := range slices.Sorted(maps.Keys(job.Metadata)) {
			p.line("  %s: %s", key, job.Metadata[key])
		}
	}
	for _, e := range job.Errors {
		p.section(fmt.Sprintf("Error of attempt %d, %s", e.Attempt, moment(e.At)))
		p.block("  ", e.Message)
		if e.Stack != "" {
			p.block("    ", e.Stack)
		}
	}
}

func (job shown) printWorkflow(p *page) {
	relatives := func(title string, jobs []*queue.Info, more bool, flag string) {
		p.section(title)
		var rows [][]string
		for _, other := range jobs {
			rows = append(rows, []string{"", nonzero(other.ID), string(other.State), other.Kind})
		}
		p.table(rows)
		if more {
			p.line("  For all of them: queuectl jobs list --%s %d", flag, job.ID)
		}
	}
	w := job.workflow
	if job.Dependencies.Total > 0 {
		relatives("Depends on: "+model.DependencyProgress(job.Dependencies), w.Dependencies, job.Dependencies.Total > len(w.Dependencies), "dependencies-of")
	}
	if len(w.Dependants) > 0 {
		relatives("Followed by", w.Dependants, w.MoreDependants, "dependants-of")
	}
	if len(w.Steps) == 0 {
		return
	}
	p.section("Steps")
	var rows [][]string
	for _, step := range w.Steps {
		end := "unfinished"
		if !step.FinishedAt.IsZero() {
			end = "took " + span(step.FinishedAt.Sub(step.StartedAt))
		} else if !step.Deadline.IsZero() {
			end = "until " + moment(step.Deadline)
		}
		detail := strings.TrimSpace(operator.DescribeWait(step) + " " + shorten(string(step.Result), 80))
		rows = append(rows, []string{"", step.Name, "began " + relative(step.StartedAt), end, detail})
	}
	p.table(rows)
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
		{"Follow-up for", nonzero(job.FollowUpFor)}, {"Tags", strings.Join(job.Tags, ", ")},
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
	text, cut := operator.Indent(raw, 8<<10)
	if cut {
		text += fmt.Sprintf("\n(%s bytes in all; --json prints them)", model.Number(int64(len(raw))))
	}
	return text
}
