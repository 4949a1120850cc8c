package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
	"github.com/riverqueue/river/rivertype"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/riverimport"
	"github.com/queue/queue/queuetest"
)

// The import is tested here because this module has the real River.

// parcel is a job of both libraries.
type parcel struct {
	N    int    `json:"n"`
	Note string `json:"note,omitempty"`
}

func (parcel) Kind() string { return "parcel" }

// switchover is a database that holds both River and the queue.
type switchover struct {
	*testing.T
	db       *pgxpool.Pool
	queuectl string
	schema   string // River's
	river    *river.Client[pgx.Tx]
}

type retryInAnHour struct{}

func (retryInAnHour) NextRetry(*rivertype.JobRow) time.Time { return time.Now().Add(time.Hour) }

func (s *switchover) setUp(work func(context.Context, *river.Job[parcel]) error) {
	s.db = queuetest.NewDB(s)
	if s.schema != "" {
		s.exec("create schema " + s.schema)
	}
	driver, logger := riverpgxv5.New(s.db), slog.New(slog.DiscardHandler)
	migrator, err := rivermigrate.New(driver, &rivermigrate.Config{Logger: logger, Schema: s.schema})
	require.NoError(s, err)
	_, err = migrator.Migrate(s.Context(), rivermigrate.DirectionUp, nil)
	require.NoError(s, err)

	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(work))
	s.river, err = river.NewClient(driver, &river.Config{
		Schema: s.schema, Logger: logger, Workers: workers, RetryPolicy: retryInAnHour{},
		Queues:        map[string]river.QueueConfig{"default": {MaxWorkers: 4}},
		FetchCooldown: river.FetchCooldownMin, FetchPollInterval: 5 * time.Millisecond,
	})
	require.NoError(s, err)
}

func (s *switchover) exec(sql string, args ...any) {
	_, err := s.db.Exec(s.Context(), sql, args...)
	require.NoError(s, err)
}

func (s *switchover) startRiver() {
	require.NoError(s, s.river.Start(context.Background()))
	s.Cleanup(func() { assert.NoError(s, s.river.StopAndCancel(context.Background())) })
}

func (s *switchover) insert(p parcel, opts river.InsertOpts) int64 {
	result, err := s.river.Insert(s.Context(), p, &opts)
	require.NoError(s, err)
	return result.Job.ID
}

func (s *switchover) awaitRiver(id int64, state rivertype.JobState) (job *rivertype.JobRow) {
	require.EventuallyWithT(s, func(t *assert.CollectT) {
		var err error
		job, err = s.river.JobGet(s.Context(), id)
		require.NoError(t, err)
		assert.Equal(t, state, job.State)
	}, time.Minute, 10*time.Millisecond)
	return job
}

func (s *switchover) run(args ...string) (string, error) {
	args = append([]string{"import", "river", "--database-url", s.db.Config().ConnString()}, args...)
	out, err := exec.CommandContext(s.Context(), s.queuectl, args...).CombinedOutput()
	return string(out), err
}

func (s *switchover) report(args ...string) (report riverimport.Report) {
	out, err := s.run(append(args, "--json")...)
	require.NoError(s, err, out)
	require.NoError(s, json.Unmarshal([]byte(out), &report))
	return report
}

func reasonFor(notes []riverimport.Note, id int64) (reasons string) {
	for _, note := range notes {
		for _, noted := range note.RiverIDs {
			if noted == id {
				reasons += note.Reason + "\n"
			}
		}
	}
	return reasons
}

func TestImportRiver(t *testing.T) {
	t.Parallel()
	queuectl := filepath.Join(t.TempDir(), "queuectl")
	out, err := exec.CommandContext(t.Context(), "go", "build", "-C", "..", "-o", queuectl, "./cmd/queuectl").CombinedOutput()
	require.NoError(t, err, string(out))

	for name, test := range map[string]func(*switchover){
		"carries what jobs have":        importCarriesWhatJobsHave,
		"says what stays in River":      importSaysWhatStays,
		"is all or nothing":             importIsAllOrNothing,
		"takes only the jobs asked for": importTakesOnlyTheJobsAskedFor,
		"races a River worker":          importRacesARiverWorker,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(&switchover{T: t, queuectl: queuectl})
		})
	}
}

func importCarriesWhatJobsHave(s *switchover) {
	s.setUp(func(_ context.Context, job *river.Job[parcel]) error {
		switch job.Args.Note {
		case "panic":
			panic("boom")
		case "snooze":
			return river.JobSnooze(time.Hour)
		}
		return errors.New("the courier is closed")
	})
	failed := s.insert(parcel{1, "café"}, river.InsertOpts{MaxAttempts: 7, Tags: []string{"eu-west"}, Metadata: []byte(`{"user":"ada","n":[1]}`)})
	panicked, snoozed := s.insert(parcel{2, "panic"}, river.InsertOpts{}), s.insert(parcel{3, "snooze"}, river.InsertOpts{})
	s.insert(parcel{N: 4}, river.InsertOpts{Queue: "mail", Priority: 4})
	unique := s.insert(parcel{N: 5}, river.InsertOpts{Queue: "mail", UniqueOpts: river.UniqueOpts{ByArgs: true}})
	s.startRiver()
	before := s.awaitRiver(failed, rivertype.JobStateRetryable)
	s.awaitRiver(panicked, rivertype.JobStateRetryable)
	s.awaitRiver(snoozed, rivertype.JobStateScheduled)

	dry := s.report("--dry-run")
	queuetest.RequireNoneInserted[parcel](s, s.db)
	report := s.report()
	assert.True(s, dry.DryRun)
	dry.DryRun = false
	assert.Equal(s, report, dry)
	assert.Equal(s, []riverimport.Moved{{Queue: "default", Kind: "parcel", Jobs: 3}, {Queue: "mail", Kind: "parcel", Jobs: 2}}, report.Moved)
	assert.Empty(s, report.Left)
	assert.Contains(s, reasonFor(report.NotCarried, unique), "unique key")
	assert.Contains(s, reasonFor(report.NotCarried, failed), "metadata value")
	assert.Empty(s, s.report().Moved, "a second import")
	_, err := s.river.JobRetry(s.Context(), failed)
	assert.ErrorIs(s, err, river.ErrNotFound)

	job := queuetest.RequireInserted(s, s.db, parcel{1, "café"})
	assert.Equal(s, queue.StateRetrying, job.State)
	assert.Equal(s, []int{1, 7, 0}, []int{job.Attempt, job.MaxAttempts, job.Priority})
	assert.WithinDuration(s, before.ScheduledAt, job.RunAt, 0)
	assert.WithinDuration(s, before.CreatedAt, job.CreatedAt, 0)
	assert.WithinDuration(s, *before.AttemptedAt, job.StartedAt, 0)
	assert.ElementsMatch(s, []string{"eu-west", fmt.Sprint("river:", failed)}, job.Tags)
	assert.Equal(s, map[string]string{"user": "ada", "n": "[1]"}, job.Metadata)
	require.Len(s, job.Errors, 1)
	assert.Equal(s, queue.AttemptError{Attempt: 1, At: job.Errors[0].At, Message: "the courier is closed"}, job.Errors[0])
	assert.WithinDuration(s, before.Errors[0].At, job.Errors[0].At, time.Microsecond)
	assert.Contains(s, queuetest.RequireInserted(s, s.db, parcel{2, "panic"}).Errors[0].Stack, "importCarriesWhatJobsHave")
	job = queuetest.RequireInserted(s, s.db, parcel{3, "snooze"})
	assert.Equal(s, []int{0, 1}, []int{job.Attempt, job.Snoozes})
	assert.Equal(s, -3, queuetest.RequireInserted(s, s.db, parcel{N: 4}).Priority)

	var worked []string
	reg := queue.NewRegistry()
	queue.Register(reg, func(_ context.Context, job *queue.Job[parcel]) error {
		worked = append(worked, fmt.Sprintf("%d: attempt %d, %d errors", job.Payload.N, job.Attempt, len(job.Errors)))
		return nil
	})
	queuetest.WorkAll(s, s.db, reg)
	assert.Equal(s, []string{"5: attempt 1, 0 errors", "4: attempt 1, 0 errors"}, worked, "by priority, as in River")
	queuetest.Advance(s, s.db, time.Hour)
	queuetest.WorkAll(s, s.db, reg)
	assert.ElementsMatch(s, []string{"1: attempt 2, 1 errors", "2: attempt 2, 1 errors", "3: attempt 1, 0 errors"}, worked[2:])
}

func importSaysWhatStays(s *switchover) {
	s.setUp(func(ctx context.Context, job *river.Job[parcel]) error {
		switch job.Args.Note {
		case "hang":
			<-ctx.Done()
		case "steps":
			river.ResumableStep(ctx, "first", nil, func(context.Context) error { return nil })
			river.ResumableStep(ctx, "second", nil, func(context.Context) error { return errors.New("not yet") })
			return nil
		}
		return errors.New("no")
	})
	want := map[string]int64{
		"running":   s.insert(parcel{Note: "hang"}, river.InsertOpts{}),
		"discarded": s.insert(parcel{}, river.InsertOpts{MaxAttempts: 1}),
		"resumable": s.insert(parcel{Note: "steps"}, river.InsertOpts{}),
		"pending":   s.insert(parcel{}, river.InsertOpts{Pending: true}),
		"64 KiB":    s.insert(parcel{}, river.InsertOpts{Queue: "idle", Metadata: fmt.Appendf(nil, `{"log":%q}`, strings.Repeat("x", 70_000))}),
		"locked":    s.insert(parcel{}, river.InsertOpts{Queue: "idle"}),
	}
	s.startRiver()
	s.awaitRiver(want["running"], rivertype.JobStateRunning)
	s.awaitRiver(want["discarded"], rivertype.JobStateDiscarded)
	s.awaitRiver(want["resumable"], rivertype.JobStateRetryable)
	require.NoError(s, s.river.QueuePause(s.Context(), "default", nil))
	want["paused"] = s.insert(parcel{}, river.InsertOpts{ScheduledAt: time.Now().Add(time.Hour)})
	tx, err := s.db.Begin(s.Context())
	require.NoError(s, err)
	defer func() { _ = tx.Rollback(s.Context()) }()
	_, err = s.river.JobCancelTx(s.Context(), tx, want["locked"])
	require.NoError(s, err)

	report := s.report()
	assert.Empty(s, report.Moved)
	for reason, id := range want {
		assert.Contains(s, reasonFor(report.Left, id), reason)
	}

	require.NoError(s, tx.Rollback(s.Context()))
	require.NoError(s, queue.Pause(s.Context(), s.db, "default"))
	out, err := s.run()
	require.NoError(s, err, out)
	assert.Contains(s, out, "Jobs moved from River: 2\n")
	assert.Regexp(s, fmt.Sprintf(`(?m)^River is running it.* 1 +%d$`, want["running"]), out)
}

func (s *switchover) insertMany(n int) {
	params := make([]river.InsertManyParams, n)
	for i := range params {
		params[i].Args = parcel{N: i}
	}
	_, err := s.river.InsertManyFast(s.Context(), params)
	require.NoError(s, err)
}

func importIsAllOrNothing(s *switchover) {
	s.setUp(func(context.Context, *river.Job[parcel]) error { return nil })
	s.insertMany(600)
	s.exec(`create table shipment as select max(id) as job_id from river_job; alter table shipment add foreign key (job_id) references river_job`)

	out, err := s.run()
	require.Error(s, err)
	assert.Contains(s, out, "shipment")
	queuetest.RequireNoneInserted[parcel](s, s.db)
	assert.Equal(s, 600, s.report("--dry-run").Moved[0].Jobs)
}

func importTakesOnlyTheJobsAskedFor(s *switchover) {
	s.schema = "jobs"
	s.setUp(func(context.Context, *river.Job[parcel]) error { return nil })
	s.insert(parcel{N: 1}, river.InsertOpts{Queue: "mail"})
	s.insert(parcel{N: 2}, river.InsertOpts{})
	other := queue.InSchema(s.db, "Other queue")
	require.NoError(s, queue.Migrate(s.Context(), other))

	for message, args := range map[string][]string{
		"name its schema with --river-schema": nil,
		"cannot be empty":                     {"--river-schema=jobs", "--queue="},
		"run queuectl migrate":                {"--river-schema=jobs", "--schema=missing"},
	} {
		out, err := s.run(args...)
		assert.Error(s, err)
		assert.Contains(s, out, message)
	}
	assert.Empty(s, s.report("--river-schema=jobs", "--kind=letter").Moved)
	s.report("--river-schema=jobs", "--schema=Other queue", "--queue=mail", "--kind=parcel")
	assert.Len(s, queuetest.Jobs[parcel](s, other), 1)
	queuetest.RequireInserted(s, other, parcel{N: 1})
}

func importRacesARiverWorker(s *switchover) {
	const jobs = 3000
	var (
		mu      sync.Mutex
		runs    = make([]int, jobs)
		started = make(chan struct{})
		once    sync.Once
	)
	count := func(p parcel) {
		mu.Lock()
		defer mu.Unlock()
		runs[p.N]++
	}
	s.setUp(func(_ context.Context, job *river.Job[parcel]) error {
		count(job.Args)
		once.Do(func() { close(started) })
		time.Sleep(20 * time.Millisecond) // so that River is still fetching when the imports start
		return nil
	})
	s.insertMany(jobs)
	s.startRiver()
	<-started

	var imports sync.WaitGroup
	for range 2 {
		imports.Go(func() {
			out, err := s.run()
			assert.NoError(s, err, out)
		})
	}
	imports.Wait()
	require.NoError(s, s.river.Stop(s.Context()))
	require.NotEmpty(s, queuetest.Jobs[parcel](s, s.db))
	assert.Empty(s, s.report().Left)

	reg := queue.NewRegistry()
	queue.RegisterBatch(reg, func(_ context.Context, batch []*queue.Job[parcel]) error {
		for _, job := range batch {
			count(job.Payload)
		}
		return nil
	})
	queuetest.WorkAll(s, s.db, reg)
	for n, times := range runs {
		require.Equal(s, 1, times, "the runs of job %d", n)
	}
}
