//go:build faults

package upgrade

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

// version1Commit is the release that has schema version 1.
const version1Commit = "fa30b5e"

// buildVersion1 builds testdata/version1 against that release, and returns the program's path.
func buildVersion1(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	run := func(in, name string, args ...string) {
		cmd := exec.CommandContext(t.Context(), name, args...)
		cmd.Dir, cmd.Env = in, append(os.Environ(), "GOWORK=off")
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s: %s", cmd, out)
	}
	if exec.CommandContext(t.Context(), "git", "cat-file", "-e", version1Commit).Run() != nil {
		t.Skipf("this copy of the source lacks commit %s; in a shallow clone, run git fetch --unshallow", version1Commit)
	}
	run("../..", "git", "archive", "-o", filepath.Join(dir, "source.tar"), version1Commit)
	run(dir, "tar", "-xf", "source.tar")
	require.NoError(t, os.CopyFS(filepath.Join(dir, "cmd", "version1"), os.DirFS("testdata/version1")))
	run(dir, "go", "build", "-buildvcs=false", "-trimpath", "-o", "version1", "./cmd/version1")
	return filepath.Join(dir, "version1")
}

func createInVersion1(t *testing.T, program, url, schema string) {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), program, url, "migrate", schema).CombinedOutput()
	require.NoError(t, err, "%s", out)
}

func TestReleasedVersion1(t *testing.T) {
	t.Parallel()
	program := buildVersion1(t)
	t.Run("schemas with awkward names", func(t *testing.T) { upgradeAwkwardNames(t, program) })
	t.Run("under load", func(t *testing.T) { upgradeUnderLoad(t, program) })
}

func upgradeAwkwardNames(t *testing.T, program string) {
	for _, byPsql := range []bool{false, true} {
		db := testkit.EmptyDB(t)
		for _, name := range awkwardNames {
			createInVersion1(t, program, db.Config().ConnString(), name)
		}
		for _, name := range awkwardNames {
			in := queue.InSchema(db, name)
			if byPsql {
				out, err := psql(t, db, upgradeSQL(t, name))
				require.NoError(t, err, out)
			} else {
				require.NoError(t, queue.Migrate(t.Context(), in), name)
			}
			testkit.RequireDuplicate(t, in, 1, testkit.Task{}, queue.Unique("key"))
			queuetest.WorkAll(t, db, testkit.Tasks(testkit.Succeed), queue.Config{Schema: name})
			assert.Equal(t, queue.StateCompleted, testkit.Get(t, in, 1).State, name)
		}
	}
}

type (
	booked struct{ N int }
	pulled struct{ N int }
)

func (booked) Kind() string { return "booked" }
func (pulled) Kind() string { return "pulled" }

func writeEffect[T queue.Payload](ctx context.Context, tx pgx.Tx, job *queue.Job[T]) error {
	_, err := tx.Exec(ctx, `insert into effect values ($1)`, job.ID)
	return err
}

// oldProcess is a running program of version 1, and what it has reported.
type oldProcess struct {
	stop func()

	mu       sync.Mutex
	inserted map[int64]int     // each job's number, by id
	last     map[string]string // each source's latest error, or ""
}

func startOldProcess(t *testing.T, program, url string) *oldProcess {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, url, "load")
	cmd.Stderr = t.Output()
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())

	p := &oldProcess{inserted: map[int64]int{}, last: map[string]string{}}
	exited := inBackground(func() error {
		for events := json.NewDecoder(stdout); ; {
			var e struct {
				Source, Error string
				ID            int64
				N             int
			}
			if events.Decode(&e) != nil {
				return cmd.Wait()
			}
			p.mu.Lock()
			if p.last[e.Source] = e.Error; e.Error == "" && e.Source != "health" {
				p.inserted[e.ID] = e.N
			}
			p.mu.Unlock()
		}
	})
	p.stop = sync.OnceFunc(func() {
		_ = stdin.Close()
		assert.NoError(t, testkit.Receive(t, exited))
	})
	t.Cleanup(p.stop)
	return p
}

// await waits until exactly these sources succeed, and all the others fail.
func (p *oldProcess) await(t *testing.T, what string, succeeds func(source string) bool) {
	t.Helper()
	testkit.Eventually(t, what, func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		for _, source := range []string{"health", "plain", "grouped", "unique", "window", "debounced", "transaction", "batch", "sql"} {
			if failure, reported := p.last[source]; !reported || (failure == "") != succeeds(source) {
				return false
			}
		}
		return true
	})
}

func upgradeUnderLoad(t *testing.T, program string) {
	db := testkit.EmptyDB(t)
	createInVersion1(t, program, db.Config().ConnString(), "queue")
	testkit.Exec(t, db, `create table effect (job_id bigint)`)
	// The old pool is running these two, on their only attempt, when the upgrade comes.
	stalled := testkit.Scalar[[]int64](t, db, `select array_agg(queue.insert(kind, '{"N": -1}', max_attempts => 1)) from unnest('{task,booked}'::text[]) kind`)
	old := startOldProcess(t, program, db.Config().ConnString())
	old.await(t, "the old process works", func(string) bool { return true })
	testkit.Eventually(t, "it has completed jobs of every kind", func() bool {
		return testkit.Scalar[bool](t, db, `select count(*) > 300 and count(distinct kind) = 3 from queue.jobs where state = 'completed'`)
	})
	require.Equal(t, 2, testkit.Scalar[int](t, db, `select count(*) from queue.jobs where id = any($1) and state = 'running'`, stalled))

	require.NoError(t, testkit.Receive(t, inBackground(func() error { return queue.Migrate(t.Context(), db) })))
	const worked = `select array[count(*) filter (where state = 'completed'), sum(attempt), (select count(*) from effect)] from queue.jobs`
	atUpgrade := testkit.Scalar[[]int64](t, db, worked)
	old.await(t, "the old pool is unhealthy, and only inserts from SQL succeed", func(source string) bool { return source == "sql" })
	testkit.Eventually(t, "the old leases have expired", func() bool {
		return testkit.Scalar[bool](t, db, `select bool_and(expires_at < now()) from queue.lease`)
	})
	assert.Equal(t, atUpgrade, testkit.Scalar[[]int64](t, db, worked), "the old process has started and completed nothing more")

	reg := testkit.Tasks(testkit.Succeed)
	queue.RegisterTx(reg, writeEffect[booked])
	queue.RegisterTx(reg, writeEffect[pulled])
	testkit.StartPool(t, db, reg, queue.Config{})
	for _, id := range stalled {
		assert.Equal(t, 2, testkit.AwaitState(t, db, id, queue.StateCompleted).Attempt)
	}
	old.stop()
	testkit.Eventually(t, "every job is completed", func() bool {
		return testkit.Scalar[bool](t, db, `select bool_and(state = 'completed') from queue.jobs`)
	})

	assert.Equal(t, old.inserted, testkit.Scalar[map[int64]int](t, db, `select json_object_agg(id, payload->'N') from queue.jobs where id > $1`, stalled[1]),
		"the jobs are exactly those whose inserts succeeded")
	assert.Equal(t, testkit.Count(t, db), testkit.Scalar[int](t, db, `select count(*) from queue.job`), "no job lacks a state")
	assert.Equal(t, testkit.Scalar[[]int64](t, db, `select array(select id from queue.jobs where kind <> 'task' order by 1)`),
		testkit.Scalar[[]int64](t, db, `select array(select job_id from effect order by 1)`), "each effect happened once")
}
