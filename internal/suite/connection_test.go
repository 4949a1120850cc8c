package suite

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

// awaitListener returns once a session of db's database listens, and gives its application_name.
func awaitListener(t *testing.T, db queue.DB) (name string) {
	t.Helper()
	testkit.Eventually(t, "a session listens", func() bool {
		return db.QueryRow(t.Context(), `
			select application_name from pg_stat_activity
			where datname = current_database() and state = 'idle' and query ~ '^(listen|show transaction_read_only)'`).Scan(&name) == nil
	})
	return name
}

func TestListenerConnectsAsThePoolDoesButForItsURL(t *testing.T) {
	t.Parallel()
	direct := queuetest.NewDB(t)
	server := direct.Config().ConnConfig
	var sawAddress, ranAfterConnect atomic.Bool
	db := testkit.Reconfigured(t, direct, func(cfg *pgxpool.Config) {
		cfg.ConnConfig.Password = ""
		cfg.BeforeConnect = func(_ context.Context, conn *pgx.ConnConfig) error {
			sawAddress.CompareAndSwap(false, conn.Host == "direct.invalid")
			conn.Password, conn.RuntimeParams["application_name"] = server.Password, "pool"
			return nil
		}
		cfg.AfterConnect = func(_ context.Context, conn *pgx.Conn) error {
			ranAfterConnect.CompareAndSwap(false, conn.Config().Host == "direct.invalid")
			return nil
		}
		// Only the application's resolver knows the listener's host.
		cfg.ConnConfig.LookupFunc = func(ctx context.Context, _ string) ([]string, error) {
			return net.DefaultResolver.LookupHost(ctx, server.Host)
		}
	})
	testkit.StartPool(t, db, testkit.Tasks(testkit.Succeed), queue.Config{
		ListenURL: fmt.Sprintf("postgres://direct.invalid:%d?application_name=listener&pool_max_conns=2", server.Port),
	})
	assert.Equal(t, "listener", awaitListener(t, direct))
	assert.True(t, sawAddress.Load())
	assert.True(t, ranAfterConnect.Load())
}

// encodedDB returns a database that is not migrated, with the server's default client_encoding.
func encodedDB(t *testing.T, encoding string) *pgxpool.Pool {
	t.Helper()
	admin := testkit.EmptyDB(t)
	name := admin.Config().ConnConfig.Database + "_encoded"
	testkit.Exec(t, admin, fmt.Sprintf(`create database %s template template0 encoding '%s' locale 'C'`, name, encoding))
	t.Cleanup(func() {
		_, err := admin.Exec(context.Background(), `drop database `+name+` with (force)`)
		assert.NoError(t, err)
	})
	return testkit.Reconfigured(t, admin, func(cfg *pgxpool.Config) { cfg.ConnConfig.Database = name })
}

func withUTF8(cfg *pgxpool.Config) { cfg.ConnConfig.RuntimeParams["client_encoding"] = "UTF8" }

func TestEncodingThatWouldGarbleTextIsRefused(t *testing.T) {
	t.Parallel()
	const advice = "add client_encoding=UTF8"
	db := encodedDB(t, "LATIN1")
	assert.ErrorContains(t, queue.Migrate(t.Context(), db), advice)
	utf8 := testkit.Reconfigured(t, db, withUTF8)
	require.NoError(t, queue.Migrate(t.Context(), utf8))

	id := testkit.Insert(t, utf8, testkit.Chore{Name: "café"})
	errorOf := func(_ any, err error) error { return err }
	for call, err := range map[string]error{
		"Insert":     errorOf(queue.Insert(t.Context(), db, testkit.Chore{Name: "café"})),
		"Get":        errorOf(queue.Get(t.Context(), db, id)),
		"GetIDs":     errorOf(queue.GetIDs(t.Context(), db, []int64{id})),
		"List":       errorOf(queue.List(t.Context(), db, queue.Filter{}, queue.Page{})),
		"Count":      errorOf(queue.Count(t.Context(), db, queue.Filter{})),
		"CancelMany": errorOf(queue.CancelMany(t.Context(), db, queue.Filter{Kinds: []string{"chore"}})),
		"Wait":       errorOf(queue.NewWaiter(db).Wait(t.Context(), 404)),
		"Stats":      errorOf(queue.Stats(t.Context(), db)),
		"Pools":      errorOf(queue.Pools(t.Context(), db)),
		"Throughput": errorOf(queue.Throughput(t.Context(), db, time.Hour, time.Minute)),
		"Failures":   errorOf(queue.Failures(t.Context(), db)),
		"Diagnose":   errorOf(queue.Diagnose(t.Context(), db)),
	} {
		assert.ErrorContains(t, err, advice, call)
	}
	assert.Equal(t, []int{1, 1}, []int{testkit.Count(t, utf8), testkit.Count(t, utf8, queue.StateReady)}, "nothing was changed")

	ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
	defer cancel()
	pool, err := queue.NewPool(db, testkit.Tasks(testkit.Succeed), queue.Config{})
	require.NoError(t, err)
	assert.ErrorContains(t, pool.Run(ctx), advice)
	_, err = queue.Dequeue(ctx, db, queue.Pull{}, func(context.Context, pgx.Tx, []*queue.Job[testkit.Task]) error { return nil })
	assert.ErrorContains(t, err, advice)
}

func TestTextSurvivesInOtherEncodings(t *testing.T) {
	t.Parallel()
	for encoding, configure := range map[string]func(*pgxpool.Config){"LATIN1": withUTF8, "SQL_ASCII": func(*pgxpool.Config) {}} {
		t.Run(encoding, func(t *testing.T) {
			t.Parallel()
			db := testkit.Reconfigured(t, encodedDB(t, encoding), configure)
			require.NoError(t, queue.Migrate(t.Context(), db))
			names := make(chan string, 1)
			reg := queue.NewRegistry()
			queue.Register(reg, func(_ context.Context, job *queue.Job[testkit.Chore]) error {
				names <- job.Payload.Name
				return queue.Permanent(fmt.Errorf("no %s 😀", job.Payload.Name)) // LATIN1 has no such character
			})
			testkit.StartPool(t, db, reg, queue.Config{})
			awaitListener(t, db)

			id := testkit.Insert(t, db, testkit.Chore{Name: "café"})
			assert.Equal(t, "café", testkit.Receive(t, names))
			assert.Contains(t, testkit.AwaitState(t, db, id, queue.StateFailed).Errors[0].Message, "no caf")
			assert.Equal(t, "café", testkit.Scalar[string](t, testkit.Reconfigured(t, db, withUTF8), `select payload::json->>'Name' from queue.jobs`))

			_, err := queue.Insert(t.Context(), db, testkit.Chore{Name: "😀"})
			if encoding == "LATIN1" {
				assert.ErrorContains(t, err, "has no equivalent")
			} else {
				assert.Equal(t, "😀", testkit.Receive(t, names))
			}
		})
	}
}

func TestDateStyleChangesNoTime(t *testing.T) {
	t.Parallel()
	db := testkit.Reconfigured(t, queuetest.NewDB(t), func(cfg *pgxpool.Config) {
		cfg.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeExec
		cfg.ConnConfig.RuntimeParams["datestyle"] = "SQL, DMY"
	})
	due := time.Date(2001, 2, 3, 4, 5, 6, 0, time.UTC)
	seen := make(chan time.Time, 2)
	handle := func(ctx context.Context, tx pgx.Tx, job *queue.Job[testkit.Task]) error {
		var style string
		err := tx.QueryRow(ctx, `show datestyle`).Scan(&style)
		assert.Equal(t, "SQL, DMY", style, "a handler has the application's settings")
		seen <- job.RunAt
		return err
	}
	testkit.InsertTasks(t, db, 2, queue.RunAt(due))

	_, err := queue.TryDequeue(t.Context(), db, queue.Pull{}, func(ctx context.Context, tx pgx.Tx, jobs []*queue.Job[testkit.Task]) error {
		return handle(ctx, tx, jobs[0])
	})
	require.NoError(t, err)
	reg := queue.NewRegistry()
	queue.RegisterTx(reg, handle)
	testkit.StartPool(t, db, reg, queue.Config{})
	for range 2 {
		assert.Equal(t, due, testkit.Receive(t, seen).UTC())
	}
}
