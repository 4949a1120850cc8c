package store

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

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
	out.Errors, out.Metadata, out.AlertFor = slices.Clone(out.Errors), maps.Clone(out.Metadata), model.AlertFor(out.Metadata)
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
func (s Schema) Get(ctx context.Context, db DB, id int64) (*model.Info, error) {
	job, err := document[*Job](ctx, s, db,
		`select coalesce((select @._job_json(j) from @._find_jobs(array[$1::bigint]) j)::text, 'null') where @._require_utf8()`, id)
	if job == nil {
		return nil, err
	}
	return job.Info(), err
}

// fits is true of the rows of the window "earlier" that come within 32 MiB, and always of the first.
const fits = `coalesce(sum(@._job_size(j)) over earlier, 0) < 33554432`

// Ended returns those of the jobs that have finished, as many as fit one reply,
// and nil for each that does not exist.
func (s Schema) Ended(ctx context.Context, db DB, ids []int64) (map[int64]*Job, error) {
	return document[map[int64]*Job](ctx, s, db, `
		select coalesce(json_object_agg(wanted, case when (j).id is not null then @._job_json(j) end) filter (where fits), '{}')::text
		from (
			select wanted, j, `+fits+` as fits
			from unnest($1::bigint[]) wanted left join @._find_jobs($1::bigint[]) j on j.id = wanted
			where @._require_utf8() and (j.id is null or j.finished_at is not null)
			window earlier as (rows between unbounded preceding and 1 preceding)
		) j`, ids)
}

// Count counts the jobs that match.
func (s Schema) Count(ctx context.Context, db DB, f model.Filter) (int64, error) {
	var q query
	where := q.where(f)
	return value[int64](ctx, s, db, `select count(*) from @._job_info where @._require_utf8() and `+where, q.args...)
}

// List returns up to limit matching jobs with ids below before, newest first, and the next
// page's before, or 0. Unless ids is nil, it looks only among those.
func (s Schema) List(ctx context.Context, db DB, f model.Filter, ids []int64, before int64, limit int) (jobs []*model.Info, next int64, err error) {
	var q query
	n, where := q.arg(int64(limit))+"::bigint", "id < "+q.arg(before)+"::bigint and "+q.where(f)
	if ids != nil {
		where += " and id = any(" + q.arg(ids) + "::bigint[])"
	}
	page, err := document[struct {
		Jobs []Job
		Next int64
	}](ctx, s, db, `
		select json_build_object(
			'Jobs', json_agg(@._job_json(j) order by (j).id desc) filter (where fits),
			'Next', case when bool_or(not fits) then min((j).id) filter (where fits) end)::text
		from (
			select j, row_number() over earlier <= `+n+` and `+fits+` as fits
			from @._find_jobs(array(select id from @._job_info where @._require_utf8() and `+where+` order by id desc limit `+n+` + 1)) j
			window earlier as (order by id desc rows between unbounded preceding and 1 preceding)
		) j`, q.args...)
	jobs = make([]*model.Info, len(page.Jobs))
	for i := range page.Jobs {
		jobs[i] = page.Jobs[i].Info()
	}
	return jobs, page.Next, err
}
