package store

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/queue/queue/internal/lossless"
	"github.com/queue/queue/internal/model"
)

// Job is a job as the routine _job_json spells it. The user's JSON travels as strings, so
// that nothing in it can spoil the reply around it.
type Job struct {
	info
	Payload  *string `json:"payload"`
	Progress *string `json:"progress"`
	Result   *string `json:"result"`
}

type info = model.Info

// Info returns a copy of the job that the caller may change.
func (j *Job) Info() *model.Info {
	out := j.info
	out.Errors, out.Tags, out.Metadata = slices.Clone(out.Errors), slices.Clone(out.Tags), maps.Clone(out.Metadata)
	model.ReadMetadata(&out)
	out.RawPayload, out.Progress, out.Result = rawJSON(j.Payload), rawJSON(j.Progress), rawJSON(j.Result)
	return &out
}

// rawJSON returns stored JSON as it is, unless it nests too deep for encoding/json. An insert
// of schema version 1 could store that, and one such job would make a whole listing impossible
// to encode. So it is given as a string that holds the JSON.
func rawJSON(text *string) json.RawMessage {
	if text == nil {
		return nil
	}
	if raw := json.RawMessage(*text); !lossless.NestsDeeper(raw, lossless.MaxDepth) {
		return raw
	}
	return json.RawMessage(toJSON(*text))
}

// Get returns a job, or nil if there is none.
func (s Schema) Get(ctx context.Context, db DB, id int64) (*Job, error) {
	return document[*Job](ctx, s, db,
		`select coalesce((select @._job_json(j) from @._find_jobs(array[$1::bigint]) j)::text, 'null') where @._require_utf8()`, id)
}

// Ended returns those of the jobs that have finished, as many as fit one reply,
// and nil for each that does not exist.
func (s Schema) Ended(ctx context.Context, db DB, ids []int64) (map[int64]*Job, error) {
	return document[map[int64]*Job](ctx, s, db, `select @._ended_jobs($1::bigint[])::text where @._require_utf8()`, ids)
}

// Count counts the jobs that match.
func (s Schema) Count(ctx context.Context, db DB, f model.Filter) (int64, error) {
	return value[int64](ctx, s, db, `select @._count_matches($1::text::jsonb) where @._require_utf8()`, filterJSON(f))
}

// JobPage is the reply of the routine _job_page. The next page's jobs are those with ids below Next, unless that is 0.
type JobPage struct {
	Jobs    []*Job    `json:"jobs"`
	Next    int64     `json:"next"`
	Reached time.Time `json:"reached"` // when the job Next was inserted
}

// List returns up to limit matching jobs with ids below before, newest first. A page also
// ends once it holds 32 MiB or has searched its share of jobs.
func (s Schema) List(ctx context.Context, db DB, f model.Filter, before int64, limit int) (JobPage, error) {
	return document[JobPage](ctx, s, db, `select @._list_jobs($1::text::jsonb, $2, $3)::text where @._require_utf8()`, filterJSON(f), before, limit)
}

// GetIDs returns as many of the jobs as fit one reply, newest first.
func (s Schema) GetIDs(ctx context.Context, db DB, ids []int64) (JobPage, error) {
	return document[JobPage](ctx, s, db, `select @._job_page($1::bigint[], $2, null)::text where @._require_utf8()`, ids, len(ids))
}

// Step is a step as the routine _list_steps spells it.
type Step struct {
	Name       string         `json:"name"`
	StartedAt  time.Time      `json:"started_at"`
	FinishedAt time.Time      `json:"finished_at"`
	Value      *string        `json:"value"`
	Awaits     model.WaitKind `json:"awaits"`
	Signal     string         `json:"signal"`
	Deadline   time.Time      `json:"deadline"`
}

// Result returns what the step's function returned or its signal carried. The value of any
// other wait is only the library's record of how it ended; see the routine _outcome_of_wait.
func (s Step) Result() json.RawMessage {
	switch {
	case s.Awaits == "":
		return rawJSON(s.Value)
	case s.Awaits == model.WaitSignal && s.Value != nil:
		var outcome struct {
			Value *string `json:"value"`
		}
		if json.Unmarshal([]byte(*s.Value), &outcome) == nil {
			return rawJSON(outcome.Value)
		}
	}
	return nil
}

// ListSteps returns a job's steps in the order in which they began, or nil if there is no such job.
func (s Schema) ListSteps(ctx context.Context, db DB, id int64) ([]Step, error) {
	return document[[]Step](ctx, s, db, `select coalesce(@._list_steps($1)::text, 'null') where @._require_utf8()`, id)
}
