package suite

import (
	"context"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

type txFunc = func(context.Context, pgx.Tx) error

// inPoolAndPull runs test for both kinds of transactional handler. Its argument work runs one
// job for each handler, in order and with one connection between them, and returns those jobs.
func inPoolAndPull(t *testing.T, test func(t *testing.T, db *pgxpool.Pool, work func(...txFunc) []*queue.Info)) {
	for _, way := range []string{"pool", "pull"} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			db := testkit.Reconfigured(t, testkit.LedgerDB(t), func(cfg *pgxpool.Config) { cfg.MaxConns = 1 })
			test(t, db, func(handlers ...txFunc) (jobs []*queue.Info) {
				ids := testkit.InsertTasks(t, db, len(handlers), queue.MaxAttempts(1))
				if way == "pool" {
					reg := queue.NewRegistry()
					queue.RegisterTx(reg, func(ctx context.Context, tx pgx.Tx, job *queue.Job[testkit.Task]) error {
						return handlers[job.Payload.N](ctx, tx)
					})
					if strings.Contains(t.Name(), "/panics/") {
						queuetest.WorkAllExpectingPanic(t, db, reg)
					} else {
						queuetest.WorkAll(t, db, reg)
					}
				} else {
					for range handlers {
						n, err := queue.TryDequeue(t.Context(), db, queue.Pull{}, func(ctx context.Context, tx pgx.Tx, jobs []*queue.Job[testkit.Task]) error {
							return handlers[jobs[0].Payload.N](ctx, tx)
						})
						require.Equal(t, 1, n, err)
					}
				}
				for _, id := range ids {
					jobs = append(jobs, testkit.Get(t, db, id))
				}
				return jobs
			})
		})
	}
}

func writeLedger(ctx context.Context, db queue.DB, n int) error {
	_, err := db.Exec(ctx, `insert into ledger values ($1)`, n)
	return err
}

func backendPID(ctx context.Context, tx pgx.Tx, pid *int) error {
	return tx.QueryRow(ctx, `select pg_backend_pid()`).Scan(pid)
}

func TestKeptTransactionIsClosedOnceItsHandlerReturns(t *testing.T) {
	t.Parallel()
	const write = `insert into ledger values (99) returning n`
	for name, end := range map[string]func() error{
		"returns nil": func() error { return nil },
		"fails":       func() error { return testkit.ErrBoom },
		"panics":      func() error { panic("kaboom") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			inPoolAndPull(t, func(t *testing.T, db *pgxpool.Pool, work func(...txFunc) []*queue.Info) {
				var kept, savepoint pgx.Tx
				var keptRows pgx.Rows
				var first, second int
				jobs := work(func(ctx context.Context, tx pgx.Tx) (err error) {
					kept = tx
					savepoint, err = tx.Begin(ctx)
					assert.NoError(t, err)
					keptRows, _ = tx.Query(ctx, `select 1`)
					assert.True(t, keptRows.Next())
					keptRows.Close()
					assert.NoError(t, backendPID(ctx, tx, &first))
					return end()
				}, func(ctx context.Context, tx pgx.Tx) error {
					closed := func(_ any, err error) { t.Helper(); assert.ErrorIs(t, err, pgx.ErrTxClosed) }
					for _, old := range []pgx.Tx{kept, savepoint} {
						batch := &pgx.Batch{}
						batch.Queue(write)
						closed(old.Exec(ctx, write))
						closed(nil, old.QueryRow(ctx, write).Scan(nil))
						rows, err := old.Query(ctx, write)
						closed(nil, err)
						closed(pgx.CollectRows(rows, pgx.RowTo[int]))
						closed(old.SendBatch(ctx, batch).Exec())
						closed(nil, old.SendBatch(ctx, batch).Close())
						closed(old.CopyFrom(ctx, pgx.Identifier{"ledger"}, []string{"n"}, pgx.CopyFromRows([][]any{{99}})))
						closed(old.Prepare(ctx, "late", write))
						closed(old.Begin(ctx))
						closed(queue.Insert(ctx, old, testkit.Chore{}))
						closed(nil, old.Rollback(ctx))
						closed(nil, old.Commit(ctx))
						assert.Panics(t, func() { old.Conn() })
						assert.Panics(t, func() { old.LargeObjects() })
					}
					closed(keptRows.Values())
					assert.NoError(t, backendPID(ctx, tx, &second))
					return writeLedger(ctx, tx, 2)
				})
				assert.Equal(t, queue.StateCompleted, jobs[1].State)
				assert.Equal(t, []int{2}, testkit.Ledger(t, db))
				assert.Equal(t, first, second, "the connection is reused")
			})
		})
	}
}

func TestBareConnectionServesNoOneElse(t *testing.T) {
	t.Parallel()
	for name, keep := range map[string]func(context.Context, pgx.Tx) (use func(context.Context) error){
		"Conn": func(_ context.Context, tx pgx.Tx) func(context.Context) error {
			conn := tx.Conn()
			return func(ctx context.Context) error { return writeLedger(ctx, conn, 99) }
		},
		"Rows.Conn": func(ctx context.Context, tx pgx.Tx) func(context.Context) error {
			rows, _ := tx.Query(ctx, `select 1`)
			rows.Close()
			conn := rows.Conn()
			return func(ctx context.Context) error { return writeLedger(ctx, conn, 99) }
		},
		"LargeObjects": func(_ context.Context, tx pgx.Tx) func(context.Context) error {
			objects := tx.LargeObjects()
			return func(ctx context.Context) error { _, err := objects.Create(ctx, 0); return err }
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			inPoolAndPull(t, func(t *testing.T, db *pgxpool.Pool, work func(...txFunc) []*queue.Info) {
				var kept []func(context.Context) error
				handler := func(n int, result error) txFunc {
					return func(ctx context.Context, tx pgx.Tx) error {
						for _, use := range kept {
							assert.Error(t, use(ctx))
						}
						kept = append(kept, keep(ctx, tx))
						assert.NoError(t, writeLedger(ctx, tx, n))
						return result
					}
				}
				work(handler(1, nil), handler(2, testkit.ErrBoom), handler(3, nil))
				require.Len(t, kept, 3)
				assert.Error(t, kept[2](t.Context()))
				assert.Equal(t, []int{1, 3}, testkit.Ledger(t, db))
				assert.Equal(t, 2, testkit.Count(t, db, queue.StateCompleted))
			})
		})
	}
}

// blockedSource is the source of a COPY that cannot end until release is closed.
func blockedSource(entered chan<- struct{}, release <-chan struct{}) pgx.CopyFromSource {
	return pgx.CopyFromSlice(1, func(int) ([]any, error) {
		close(entered)
		<-release
		return []any{99}, nil
	})
}

func TestHandlerThatLeavesItsTransactionBusyFails(t *testing.T) {
	t.Parallel()
	for name, leave := range map[string]func(context.Context, pgx.Tx) (finish func() error){
		"rows": func(ctx context.Context, tx pgx.Tx) func() error {
			rows, _ := tx.Query(ctx, `select 1`)
			return func() error { _, err := pgx.CollectRows(rows, pgx.RowTo[int]); return err }
		},
		"a row": func(ctx context.Context, tx pgx.Tx) func() error {
			row := tx.QueryRow(ctx, `select 1`)
			return func() error { return row.Scan(nil) }
		},
		"a batch": func(ctx context.Context, tx pgx.Tx) func() error {
			batch := &pgx.Batch{}
			batch.Queue(`insert into ledger values (99)`)
			return tx.SendBatch(ctx, batch).Close
		},
		"a goroutine in a call": func(ctx context.Context, tx pgx.Tx) func() error {
			entered, release, done := make(chan struct{}), make(chan struct{}), make(chan error)
			go func() {
				_, err := tx.CopyFrom(context.WithoutCancel(ctx), pgx.Identifier{"ledger"}, []string{"n"}, blockedSource(entered, release))
				done <- err
			}()
			<-entered
			return func() error { close(release); return <-done }
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			inPoolAndPull(t, func(t *testing.T, db *pgxpool.Pool, work func(...txFunc) []*queue.Info) {
				var finish func() error
				jobs := work(func(ctx context.Context, tx pgx.Tx) error {
					assert.NoError(t, writeLedger(ctx, tx, 1))
					finish = leave(ctx, tx)
					return nil
				}, func(ctx context.Context, tx pgx.Tx) error {
					assert.Error(t, finish())
					return writeLedger(ctx, tx, 2)
				})
				require.Len(t, jobs[0].Errors, 1)
				assert.Contains(t, jobs[0].Errors[0].Message, "its transaction was busy")
				assert.Equal(t, []int{2}, testkit.Ledger(t, db))
			})
		})
	}
}

func TestInsertingInAHandlerCostsNoConnection(t *testing.T) {
	t.Parallel()
	inPoolAndPull(t, func(t *testing.T, db *pgxpool.Pool, work func(...txFunc) []*queue.Info) {
		var first, second int
		work(func(ctx context.Context, tx pgx.Tx) error {
			_, err := queue.Insert(ctx, tx, testkit.Chore{})
			assert.NoError(t, err)
			_, err = queue.InsertMany(ctx, tx, []queue.Payload{testkit.Chore{}, queue.With(testkit.Chore{}, queue.Unique("key"))})
			assert.NoError(t, err)
			return backendPID(ctx, tx, &first)
		}, func(ctx context.Context, tx pgx.Tx) error { return backendPID(ctx, tx, &second) })
		assert.Equal(t, 3, testkit.Scalar[int](t, db, `select count(*) from queue.jobs where kind = 'chore'`))
		assert.Equal(t, first, second)
	})
}

func TestFailedHandlerKeepsNoAdvisoryLockOrSetting(t *testing.T) {
	t.Parallel()
	inPoolAndPull(t, func(t *testing.T, _ *pgxpool.Pool, work func(...txFunc) []*queue.Info) {
		locks, workMem := -1, ""
		work(func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Exec(ctx, `set work_mem = '77MB'; select pg_advisory_lock(77)`)
			assert.NoError(t, err)
			defer tx.Exec(ctx, `select pg_advisory_unlock(77)`) //nolint:errcheck // it fails, as the transaction has
			_, err = tx.Exec(ctx, `select 1/0`)
			return err
		}, func(ctx context.Context, tx pgx.Tx) error {
			return tx.QueryRow(ctx, `
				select count(*), current_setting('work_mem') from pg_locks l join pg_database d on d.oid = l.database
				where datname = current_database() and locktype = 'advisory' and (classid, objid) = (0, 77)`).Scan(&locks, &workMem)
		})
		assert.Zero(t, locks)
		assert.NotEqual(t, "77MB", workMem)
	})
}

func TestApplicationsHookCanResetAHandlersSession(t *testing.T) {
	t.Parallel()
	db := testkit.Reconfigured(t, queuetest.NewDB(t), func(cfg *pgxpool.Config) {
		cfg.MaxConns = 1
		cfg.AfterRelease = func(conn *pgx.Conn) bool {
			_, err := conn.Exec(context.Background(), `reset all`)
			return err == nil
		}
	})
	testkit.InsertTasks(t, db, 2)
	var found []string
	reg := queue.NewRegistry()
	queue.RegisterTx(reg, func(ctx context.Context, tx pgx.Tx, _ *queue.Job[testkit.Task]) error {
		var tenant string
		err := tx.QueryRow(ctx, `select coalesce(current_setting('app.tenant', true), ''), set_config('app.tenant', 'a', false)`).Scan(&tenant, nil)
		found = append(found, tenant)
		return err
	})
	queuetest.WorkAll(t, db, reg)
	assert.Equal(t, []string{"", ""}, found)
}
