package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/queue/queue/internal/model"
)

// chunkBytes keeps a statement well below the protocol's limit of 1 GiB.
const chunkBytes = 64 << 20

// Insert inserts one job, in one statement.
func (s Schema) Insert(ctx context.Context, db DB, job model.NewJob, origin model.Origin) (in model.Inserted, err error) {
	if job.Any() {
		inserted, err := s.InsertMany(ctx, db, []model.NewJob{job}, origin)
		return inserted[0], err
	}
	// Each parameter costs the server time, so those that a job does not use are left out.
	const (
		basic = `$1, $2, $3, $4::smallint, $5::integer, $6::jsonb`
		timed = basic + `, $7, $8, $9, $10`
		keyed = timed + `, $11, $12, $13, $14`
	)
	args := []any{
		string(job.Payload), job.Kind, job.Queue, job.Priority, job.MaxAttempts, orNull(origin.Metadata),
		orNull(job.Group), nullTime(job.RunAt), orNull(job.Delay), orNull(job.Expires),
	}
	switch {
	case job.KeyMode != "":
		args = append(args, job.Key, string(job.KeyMode), keyPeriod(job.Spec), origin.Inserters)
		row := db.QueryRow(s.mark(ctx), s.sql(`select id, duplicate from @._insert_keyed_job(`+keyed+`) where `+isUTF8), args...)
		err = s.explain(row.Scan(&in.ID, &in.Duplicate))
	case job.Group != "" || !job.RunAt.IsZero() || job.Delay != 0 || job.Expires != 0:
		in.ID, err = value[int64](ctx, s, db, `select @._insert_job(`+timed+`) where `+isUTF8, args...)
	default:
		in.ID, err = value[int64](ctx, s, db, `select @._insert_job(`+basic+`) where `+isUTF8, args[:6]...)
	}
	return in, err
}

// keyPeriod is how long a window lasts, or the MaxWait of a debounced job. A job has at most one of them.
func keyPeriod(spec *model.Spec) int64 { return spec.Period + spec.MaxWait }

// isUTF8 is _require_utf8, but spares the usual connection the call.
const isUTF8 = `pg_client_encoding() = 'UTF8' or @._require_utf8()`

// orNull makes an argument that is NULL in place of the zero value.
func orNull[T comparable](v T) any {
	var zero T
	if v == zero {
		return nil
	}
	return v
}

// pendingJob is a job of a batch, on its way to the database.
type pendingJob struct {
	model.NewJob
	id     int64           // if it was drawn beforehand
	result *model.Inserted // where to report on it
}

// InsertMany inserts all of the jobs or none, with ids that ascend in their order.
func (s Schema) InsertMany(ctx context.Context, db DB, jobs []model.NewJob, origin model.Origin) ([]model.Inserted, error) {
	results := make([]model.Inserted, len(jobs))
	pending, repeats := mergeRepeatedKeys(jobs, results)
	var err error
	if chunkLength(pending) == len(pending) {
		err = s.insertChunk(ctx, db, pending, origin)
	} else {
		err = atomically(ctx, db, func(tx DB) error { return s.insertInChunks(ctx, tx, pending, origin) })
	}
	for i, first := range repeats {
		results[i] = model.Inserted{ID: first.ID, Duplicate: true}
	}
	return results, err
}

// mergeRepeatedKeys leaves one job for each key, as inserting them one by one would: the
// first or, for Debounce, the first with the payload and the times of the last. repeats
// maps the index of each job that it left out to the result of the one that it kept.
func mergeRepeatedKeys(jobs []model.NewJob, results []model.Inserted) (pending []pendingJob, repeats map[int]*model.Inserted) {
	pending, repeats = make([]pendingJob, 0, len(jobs)), map[int]*model.Inserted{}
	var byKey map[string]*pendingJob
	for i, job := range jobs {
		first := byKey[job.Key]
		if first == nil {
			pending = append(pending, pendingJob{NewJob: job, result: &results[i]})
			if job.Key != "" {
				if byKey == nil {
					byKey = make(map[string]*pendingJob, len(jobs)-i)
				}
				byKey[job.Key] = &pending[len(pending)-1]
			}
			continue
		}
		repeats[i] = first.result
		if job.KeyMode == model.KeyDebounce {
			spec := *first.Spec
			spec.Delay, spec.Expires, spec.MaxWait = job.Delay, job.Expires, job.MaxWait
			first.NewJob = model.NewJob{Spec: &spec, Payload: job.Payload}
		}
	}
	return pending, repeats
}

// chunkLength is how many of the jobs, from the first, fit one statement.
func chunkLength(jobs []pendingJob) int {
	size := 0
	for i, job := range jobs {
		if job.OnFailure != nil && (i == 0 || job.Spec != jobs[i-1].Spec) {
			size += len(job.OnFailure.Payload)
		}
		if size += len(job.Payload) + len(job.Kind) + len(job.Queue) + len(job.Group) + len(job.Key) + 64; size >= chunkBytes {
			return i + 1
		}
	}
	return len(jobs)
}

// insertInChunks sends the jobs in the order of their keys, as each statement takes its
// own, so that no two batches deadlock. It draws their ids first to keep the caller's order.
func (s Schema) insertInChunks(ctx context.Context, tx DB, jobs []pendingJob, origin model.Origin) error {
	ids, err := document[[]int64](ctx, s, tx, `select json_agg(@._next_job_id())::text from generate_series(1, $1::bigint)`, int64(len(jobs)))
	for i, id := range ids {
		jobs[i].id = id
	}
	slices.SortStableFunc(jobs, func(a, b pendingJob) int { return model.CompareKeys(a.Key, b.Key) })
	for len(jobs) > 0 && err == nil {
		n := chunkLength(jobs)
		err, jobs = s.insertChunk(ctx, tx, jobs[:n], origin), jobs[n:]
	}
	return err
}

func (s Schema) insertChunk(ctx context.Context, db DB, jobs []pendingJob, origin model.Origin) error {
	var ids []int64
	if jobs[0].id != 0 {
		ids = column(jobs, func(j *pendingJob) int64 { return j.id })
	}
	keys := strings.Join(column(jobs, func(j *pendingJob) string { return j.Key }), "\n")
	// The reply leaves out what need not be said: all but the first of consecutive ids, and duplicate_of if there are no duplicates.
	reply, err := document[insertReply](ctx, s, db, `
		select json_build_object('Problem', problem,
			'IDs', case when $15::bigint[] is null and ids[cardinality(ids)] - ids[1] = cardinality(ids) - 1 then ids[:1] else ids end,
			'DuplicateOf', case when array_remove(duplicate_of, null) <> '{}' then duplicate_of end)::text
		from @._insert_jobs(string_to_array($1::text collate "C", chr(10)), $2, $3, $4, $5, $6, $7, $8, $9, array[$10::jsonb],
			string_to_array($11::text collate "C", chr(10)), $12, $13, $14, $15, $16::jsonb)
		where `+isUTF8,
		payloadLines(jobs),
		column(jobs, func(j *pendingJob) string { return j.Kind }),
		column(jobs, func(j *pendingJob) string { return j.Queue }),
		column(jobs, func(j *pendingJob) string { return j.Group }),
		column(jobs, func(j *pendingJob) int64 { return j.Priority }),
		column(jobs, func(j *pendingJob) int64 { return j.MaxAttempts }),
		column(jobs, func(j *pendingJob) time.Time { return j.RunAt }),
		column(jobs, func(j *pendingJob) int64 { return j.Delay }),
		column(jobs, func(j *pendingJob) int64 { return j.Expires }),
		orNull(origin.Metadata), orNull(keys),
		column(jobs, func(j *pendingJob) string { return string(j.KeyMode) }),
		column(jobs, func(j *pendingJob) int64 { return keyPeriod(j.Spec) }),
		origin.Inserters, ids, orNull(extrasJSON(jobs)))
	if err := cmp.Or(err, ProblemError(reply.Problem)); err != nil {
		return err
	}
	for i := range jobs {
		*jobs[i].result = reply.inserted(i)
	}
	return nil
}

// insertReply is what _insert_jobs returns.
type insertReply struct {
	IDs         []int64 // each job's, or only the first if the others count up from it
	DuplicateOf []int64 // for each job, the one that holds its key, or 0; nil if none is a duplicate
	Problem     string
}

func (r *insertReply) inserted(i int) model.Inserted {
	if r.DuplicateOf != nil && r.DuplicateOf[i] != 0 {
		return model.Inserted{ID: r.DuplicateOf[i], Duplicate: true}
	}
	if len(r.IDs) == 1 {
		return model.Inserted{ID: r.IDs[0] + int64(i)}
	}
	return model.Inserted{ID: r.IDs[i]}
}

// JobError is a problem with one existing or missing job that a call named.
type JobError struct {
	ID int64
	error
}

func (e *JobError) Unwrap() error { return e.error }

// ProblemError turns the problem that a routine reported, if any, into an error. A problem is a word that
// says what sort it is, a colon, and a sentence. A sentence that begins with "job" and an id gives a [JobError].
func ProblemError(problem string) (err error) {
	sort, sentence, _ := strings.Cut(problem, ": ")
	switch sort {
	case "":
		return nil
	case "missing":
		err = fmt.Errorf("%w: %s", model.ErrNotFound, sentence)
	case "state":
		err = fmt.Errorf("%w: %s", model.ErrWrongState, sentence)
	default:
		return errors.New(sentence)
	}
	var id int64
	if n, _ := fmt.Sscanf(sentence, "job %d", &id); n == 1 {
		return &JobError{id, err}
	}
	return err
}

// extrasJSON lists the extras of the jobs, once for each run of jobs that share a spec. It
// returns "" if none has any.
func extrasJSON(jobs []pendingJob) string {
	type run struct {
		*model.Extras
		First int `json:"first"`
		Last  int `json:"last"`
	}
	var runs []run
	for i := range jobs {
		if extras := &jobs[i].Extras; len(runs) > 0 && runs[len(runs)-1].Extras == extras && runs[len(runs)-1].Last == i {
			runs[len(runs)-1].Last++
		} else if extras.Any() {
			runs = append(runs, run{extras, i + 1, i + 1})
		}
	}
	if runs == nil {
		return ""
	}
	return toJSON(runs)
}

// column lists one field of the jobs. A field that is the same for all, as most are, is sent once.
func column[T comparable](jobs []pendingJob, field func(*pendingJob) T) []T {
	first := field(&jobs[0])
	for i := range jobs {
		if field(&jobs[i]) == first {
			continue
		}
		values := make([]T, len(jobs))
		for i := range jobs {
			values[i] = field(&jobs[i])
		}
		return values
	}
	return []T{first}
}

// payloadLines joins the payloads, since one string costs much less to send than an array.
func payloadLines(jobs []pendingJob) string {
	size := 0
	for i := range jobs {
		size += len(jobs[i].Payload) + 1
	}
	var lines strings.Builder
	lines.Grow(size)
	for i := range jobs {
		lines.Write(jobs[i].Payload)
		lines.WriteByte('\n')
	}
	return lines.String()[:size-1]
}
