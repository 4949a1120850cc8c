package dashboard

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/operator"
)

const (
	shownBytes = 64 << 10 // of one JSON value
	shownSteps = 100
)

type jobData struct {
	*queue.Info
	Reasons      []queue.Finding
	Actions      []action
	Workflow     operator.Workflow
	EarlierSteps int // than those shown
	Documents    []document
	Failures     []queue.AttemptError // newest first
}

// document is one of a job's JSON values.
type document struct {
	Name      string
	Text      string // laid out for reading
	Truncated bool   // whether Text leaves something out
	raw       json.RawMessage
}

func documentsOf(job *queue.Info) (all []document) {
	for _, doc := range []document{{Name: "payload", raw: job.RawPayload}, {Name: "progress", raw: job.Progress}, {Name: "result", raw: job.Result}} {
		if len(doc.raw) > 0 {
			doc.Text, doc.Truncated = operator.Indent(doc.raw, shownBytes)
			all = append(all, doc)
		}
	}
	return all
}

func (d *dashboard) getJob(ctx context.Context, req request) (*queue.Info, error) {
	id, err := parseID(req.query.Get("id"))
	if err != nil {
		return nil, err
	}
	return queue.Get(ctx, d.db, id)
}

func (d *dashboard) job(ctx context.Context, req request) (view, error) {
	job, err := d.getJob(ctx, req)
	if err != nil {
		return view{}, err
	}
	data := jobData{Info: job, Actions: actionsFor(job.State), Documents: documentsOf(job), Failures: slices.Clone(job.Errors)}
	slices.Reverse(data.Failures)
	if !job.State.Finished() && job.State != queue.StateRunning {
		if data.Reasons, err = queue.Explain(ctx, d.db, job.ID); err != nil && !errors.Is(err, queue.ErrNotFound) {
			return view{}, err
		}
	}
	if slices.ContainsFunc(data.Reasons, func(f queue.Finding) bool { return f.Code == "expired" }) {
		data.Actions = actions // a retry lifts the expiry
	}
	if data.Workflow, err = operator.WorkflowOf(ctx, d.db, job); err != nil {
		return view{}, err
	}
	data.EarlierSteps = max(len(data.Workflow.Steps)-shownSteps, 0)
	// Each refresh reads it all again, so the page of a large job or workflow is refreshed less often.
	// So is that of a job that has ended, which changes only if someone retries or deletes it.
	refresh := min(max(20*time.Since(req.began), live), mostRest)
	if job.State.Finished() {
		refresh = min(3*refresh, mostRest)
	}
	return view{Heading: fmt.Sprint("Job ", job.ID), Section: "jobs", Refresh: refresh, Data: data}, nil
}

func (d *dashboard) download(ctx context.Context, w http.ResponseWriter, req request) error {
	job, err := d.getJob(ctx, req)
	if err != nil {
		return err
	}
	for _, doc := range documentsOf(job) {
		if doc.Name == req.query.Get("download") {
			w.Header().Set("Content-Type", "application/json")
			w.Header().Set("Content-Disposition", fmt.Sprintf(`attachment; filename="job-%d-%s.json"`, job.ID, doc.Name))
			_, _ = w.Write(doc.raw) // the viewer has left
			return nil
		}
	}
	return refusal{http.StatusNotFound, "The job has no such value."}
}
