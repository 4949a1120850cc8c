package queue_test

import (
	"context"
	"database/sql"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/lib/pq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/pgserver"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

func TestJobExistsExactlyWhenItsTransactionCommits(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	rolledBack, committed := testkit.Begin(t, db), testkit.Begin(t, db)
	testkit.Insert(t, rolledBack, testkit.Task{N: 1})
	testkit.Insert(t, committed, testkit.Task{N: 2})
	assert.Zero(t, testkit.Count(t, db))
	require.NoError(t, rolledBack.Rollback(t.Context()))
	require.NoError(t, committed.Commit(t.Context()))
	assert.Equal(t, 1, testkit.Count(t, db))
	queuetest.RequireInserted(t, db, testkit.Task{N: 2})
}

func TestDatabaseSQL(t *testing.T) {
	t.Parallel()
	for _, driver := range []string{"pgx", "pq"} {
		t.Run(driver, func(t *testing.T) {
			t.Parallel()
			db := testkit.EmptyDB(t)
			cfg := db.Config().ConnConfig
			std := stdlib.OpenDB(*cfg)
			if driver == "pq" {
				connector, err := pq.NewConnector(cfg.ConnString())
				require.NoError(t, err)
				require.NoError(t, std.Close())
				std = sql.OpenDB(connector)
			}
			defer std.Close()
			require.NoError(t, queue.Migrate(t.Context(), queue.SQL(std)))

			tx, err := std.BeginTx(t.Context(), nil)
			require.NoError(t, err)
			in := queue.SQL(tx)
			at := time.Date(time.Now().Year()+10, 1, 2, 3, 4, 5, 6000, time.UTC)
			id := testkit.Insert(t, in, testkit.Chore{Name: `"\{,} NULL`}, queue.RunAt(at))
			testkit.Insert(t, in, testkit.Task{}, queue.Unique("a"))
			batch, err := queue.InsertMany(t.Context(), in, []queue.Payload{
				testkit.Chore{Name: `"\{,}`}, queue.With(testkit.Task{N: 1}, queue.RunAt(at), queue.Group("NULL")), queue.With(testkit.Task{}, queue.Unique("a")),
			})
			require.NoError(t, err)
			assert.True(t, batch[2].Duplicate)
			assert.Zero(t, testkit.Count(t, db))
			require.NoError(t, tx.Commit())

			in = queue.SQL(std)
			assert.Equal(t, at, testkit.Get(t, in, id).RunAt)
			assert.Equal(t, "NULL", testkit.Get(t, in, batch[1].ID).Group)
			queuetest.RequireInserted(t, in, testkit.Chore{Name: `"\{,}`})
			require.NoError(t, queue.Cancel(t.Context(), in, id))
			n, err := queue.RetryMany(t.Context(), in, queue.Filter{States: []queue.State{queue.StateCancelled}, CreatedBefore: at})
			require.NoError(t, err)
			assert.EqualValues(t, 1, n)
			n, err = queue.CancelIDs(t.Context(), in, []int64{id})
			require.NoError(t, err)
			assert.EqualValues(t, 1, n)
			require.NoError(t, queue.Pause(t.Context(), in, "q"))
			require.NoError(t, queue.SetLimits(t.Context(), in, "q", queue.Limits{Ordered: true}))
			require.NoError(t, queue.SetAlert(t.Context(), in, testkit.Chore{}))
			require.NoError(t, queue.SetSchedule(t.Context(), in, queue.Schedule{Name: "s", Cron: "@daily", Payload: testkit.Task{}}))
			require.NoError(t, queue.DeleteSchedule(t.Context(), in, "s"))
		})
	}
}

type report struct{ Urgent bool }

func (report) Kind() string { return "report" }

// On a pointer receiver, although reports are inserted by value.
func (r *report) Options() []queue.InsertOption {
	opts := []queue.InsertOption{queue.OnQueue("reports"), queue.MaxAttempts(3), queue.Delay(time.Hour), queue.Expires(2 * time.Hour)}
	if r.Urgent {
		opts = append(opts, queue.Priority(4))
	}
	return opts
}

func TestOptionsOverrideTheTypesDefaults(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)

	job := testkit.Get(t, db, testkit.Insert(t, db, testkit.Task{}))
	assert.Equal(t, queue.Info{
		ID: job.ID, Kind: "task", Queue: "default", State: queue.StateReady, MaxAttempts: 25, RawPayload: []byte(`{"N":0}`),
		CreatedAt: job.CreatedAt, RunAt: job.CreatedAt, UpdatedAt: job.CreatedAt,
	}, *job)

	single := testkit.Insert(t, db, report{Urgent: true})
	batch, err := queue.InsertMany(t.Context(), db, []queue.Payload{
		&report{Urgent: true}, queue.With(report{}, queue.MaxAttempts(9), queue.RunAt(time.Time{})), testkit.Task{},
	}, queue.MaxAttempts(3), queue.Group("g"))
	require.NoError(t, err)
	for _, id := range []int64{single, batch[0].ID} {
		job = testkit.Get(t, db, id)
		assert.Equal(t, []any{"reports", 3, 4, queue.StateScheduled}, []any{job.Queue, job.MaxAttempts, job.Priority, job.State})
		assert.Equal(t, time.Hour, job.RunAt.Sub(job.CreatedAt))
		assert.Equal(t, 2*time.Hour, job.ExpiresAt.Sub(job.CreatedAt))
	}
	job = testkit.Get(t, db, batch[1].ID)
	assert.Equal(t, []any{"reports", 9, 0, queue.StateReady, "g"}, []any{job.Queue, job.MaxAttempts, job.Priority, job.State, job.Group})
	job = testkit.Get(t, db, batch[2].ID)
	assert.Equal(t, []any{"task", "default", time.Time{}}, []any{job.Kind, job.Queue, job.ExpiresAt})
}

type anything struct{ V any }

func (anything) Kind() string { return "anything" }

type secretive struct {
	Name   string
	hidden int
}

func (secretive) Kind() string { return "secretive" }

type stamped struct {
	time.Time
	Name string
}

func (stamped) Kind() string { return "stamped" }

func TestBadInputIsRefusedBeforeAnySQL(t *testing.T) {
	t.Parallel()
	tx := testkit.Begin(t, queuetest.NewDB(t))
	for want, p := range map[string]queue.Payload{
		"NaN":                    anything{math.NaN()},
		"chan":                   anything{make(chan int)},
		"UTF-8":                  testkit.Chore{Name: "\xff"},
		"hidden":                 secretive{hidden: 1},
		"Time":                   stamped{},
		"payload is nil":         (*testkit.Task)(nil),
		"is nil":                 nil,
		"kind is empty":          queue.Raw("", []byte("{}")),
		"holds NUL":              queue.Raw("a\x00", []byte("{}")),
		"unexpected end":         queue.Raw("a", nil),
		"invalid character":      queue.Raw("a", []byte("{oops}")),
		"16 MiB":                 testkit.Chore{Name: strings.Repeat("x", 16<<20)},
		"from -4 to 4, not 5":    queue.With(testkit.Task{}, queue.Priority(5)),
		"MaxAttempts must":       queue.With(testkit.Task{}, queue.MaxAttempts(0)),
		"queue name is empty":    queue.With(testkit.Task{}, queue.OnQueue("")),
		"the limit is 255":       queue.With(testkit.Task{}, queue.Group(strings.Repeat("g", 256))),
		"1970 and 9998":          queue.With(testkit.Task{}, queue.RunAt(time.Unix(1<<40, 0))),
		"expire before it is":    queue.With(testkit.Task{}, queue.Delay(time.Hour), queue.Expires(time.Minute)),
		"unique key is empty":    queue.With(testkit.Task{}, queue.Unique("")),
		"UniqueFor must be posi": queue.With(testkit.Task{}, queue.UniqueFor("k", 0)),
		"only one of Delay":      queue.With(testkit.Task{}, queue.Debounce("k", time.Second), queue.Delay(time.Hour)),
		"RunAt and Debounce":     queue.With(testkit.Task{}, queue.RunAt(time.Now()), queue.Debounce("k", 0)),
		"needs Debounce":         queue.With(testkit.Task{}, queue.MaxWait(time.Hour)),
		"at least as long":       queue.With(testkit.Task{}, queue.Debounce("k", time.Hour), queue.MaxWait(time.Minute)),
	} {
		_, err := queue.Insert(t.Context(), tx, p)
		require.ErrorContains(t, err, want)

		_, err = queue.InsertMany(t.Context(), tx, []queue.Payload{testkit.Task{}, p})
		require.ErrorContains(t, err, want)
		var refused *queue.BatchError
		require.ErrorAs(t, err, &refused)
		assert.Equal(t, 1, refused.Index)
	}
	_, err := queue.Insert(queue.WithMetadata(t.Context(), "k", "\x00"), tx, testkit.Task{})
	require.ErrorContains(t, err, "NUL")
	_, err = queue.Insert(queue.WithMetadata(t.Context(), "k", strings.Repeat("v", 64<<10)), tx, testkit.Task{})
	require.ErrorContains(t, err, "64 KiB")
	assert.Zero(t, testkit.Count(t, tx), "the transaction is usable, and empty")
}

func TestInsertManyOfAnySize(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	ids := testkit.InsertTasks(t, db, 70_000)
	assert.IsIncreasing(t, ids)
	assert.Equal(t, 70_000, testkit.Scalar[int](t, db, `
		select count(*) from unnest($1::bigint[]) with ordinality i(id, n) join queue.jobs using (id)
		where (payload->>'N')::int = n - 1`, ids))

	testkit.Exec(t, db, `alter sequence queue.job_id increment 3`) // as if other inserts drew ids meanwhile
	for n, id := range testkit.InsertTasks(t, db, 3) {
		assert.JSONEq(t, fmt.Sprintf(`{"N":%d}`, n), string(testkit.Get(t, db, id).RawPayload))
	}

	pretty, err := queue.InsertMany(t.Context(), db, []queue.Payload{queue.Raw("a", []byte("{\n\"a\": \"\\n\"\r\n}\n")), queue.Raw("b", []byte("2"))})
	require.NoError(t, err)
	assert.JSONEq(t, `{"a": "\n"}`, string(testkit.Get(t, db, pretty[0].ID).RawPayload))
	assert.Equal(t, "b", testkit.Get(t, db, pretty[1].ID).Kind)

	none, err := queue.InsertMany(t.Context(), db, []testkit.Task{})
	require.NoError(t, err)
	assert.Empty(t, none)
}

func TestInsertManyOverSeveralStatementsIsAllOrNothing(t *testing.T) {
	t.Parallel()
	testkit.Slow(t)
	db := queuetest.NewDB(t)
	big := queue.Raw("big", fmt.Appendf(nil, `"%s"`, strings.Repeat("x", 14<<20)))
	batch := []queue.Payload{big, big, big, big, big, testkit.Chore{}}

	testkit.Exec(t, db, `alter table queue.job add constraint no_chores check (kind <> 'chore')`)
	_, err := queue.InsertMany(t.Context(), db, batch)
	require.ErrorContains(t, err, "no_chores")
	assert.Zero(t, testkit.Count(t, db))

	testkit.Exec(t, db, `alter table queue.job drop constraint no_chores`)
	inserted, err := queue.InsertMany(t.Context(), db, batch)
	require.NoError(t, err)
	assert.Equal(t, "chore", testkit.Get(t, db, inserted[5].ID).Kind)

	listing, err := queue.List(t.Context(), db, queue.Filter{}, queue.Page{})
	require.NoError(t, err)
	assert.Len(t, listing.Jobs, 4, "a page is bounded in bytes")
	assert.NotZero(t, listing.Next)
}

func TestMetadataReachesTheHandlerAndItsJobs(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	ctx := queue.WithMetadataHook(t.Context(), func(_ context.Context, m map[string]string) { m["trace"] = "t1" })
	_, err := queue.Insert(queue.WithMetadata(ctx, "tenant", "acme"), db, testkit.Task{})
	require.NoError(t, err)

	want := map[string]string{"tenant": "acme", "trace": "t1"}
	queuetest.WorkAll(t, db, testkit.Tasks(func(ctx context.Context, job *queue.Job[testkit.Task]) error {
		assert.Equal(t, want, queue.Metadata(ctx))
		assert.Equal(t, want, job.Metadata)
		_, err := queue.InsertMany(ctx, db, []testkit.Chore{{}})
		return err
	}))
	assert.Equal(t, want, queuetest.RequireInserted(t, db, testkit.Chore{}).Metadata)
}

func TestTransactionThatDoesNotNotifyCanBePrepared(t *testing.T) {
	t.Parallel()
	pgserver.SkipUnlessInstalled(t)
	server, err := pgserver.Start(t.Context(), map[string]string{"max_prepared_transactions": "1", "fsync": "off"})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, server.Close()) })
	db, err := pgxpool.New(t.Context(), server.URL())
	require.NoError(t, err)
	t.Cleanup(db.Close)
	require.NoError(t, queue.Migrate(t.Context(), db))
	testkit.StartPool(t, db, testkit.Tasks(testkit.Succeed), queue.Config{})

	conn, err := db.Acquire(t.Context())
	require.NoError(t, err)
	defer conn.Release()
	testkit.Exec(t, conn, `begin; set local queue.notify = off; select queue.insert('task', '{}')`)
	testkit.InsertTasks(t, conn, 2)
	id := testkit.Insert(t, conn, testkit.Task{}, queue.Debounce("k", time.Hour))
	require.NoError(t, queue.Retry(t.Context(), conn, id))
	require.NoError(t, queue.Resume(t.Context(), conn, "default"))
	require.NoError(t, queue.SetLimits(t.Context(), conn, "default", queue.Limits{}))
	testkit.Exec(t, conn, `prepare transaction 'order'`)
	assert.Zero(t, testkit.Count(t, db))
	testkit.Exec(t, db, `commit prepared 'order'`)
	testkit.AwaitCount(t, db, queue.StateCompleted, 4)

	testkit.Exec(t, conn, `begin`)
	testkit.Insert(t, conn, testkit.Task{}, queue.OnQueue("other"))
	_, err = conn.Exec(t.Context(), `prepare transaction 'notifies'`)
	require.ErrorContains(t, err, "0A000", "the setting ended with its transaction")
}
