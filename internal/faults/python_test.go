//go:build faults

package faults

import (
	"context"
	"os/exec"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
)

type greet struct{ Name string }

func (greet) Kind() string { return "greet" }

// startPython runs the example worker with Debian's Python, which has the package python3-psycopg.
func (s *scene) startPython(url, lease string) (kill func()) {
	t := s.t
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "/usr/bin/python3", "-c", "import psycopg").CombinedOutput()
	require.NoError(t, err, "install python3-psycopg: %s", out)
	cmd := exec.Command("/usr/bin/python3", "../../examples/python/worker.py", url, lease)
	cmd.Stdout, cmd.Stderr = t.Output(), t.Output()
	require.NoError(t, cmd.Start())
	kill = sync.OnceFunc(func() {
		assert.NoError(t, cmd.Process.Kill())
		assert.EqualError(t, cmd.Wait(), "signal: killed")
	})
	t.Cleanup(kill)
	return kill
}

func TestThePythonWorkerSharesAQueueWithAPoolAndSurvivesAKill(t *testing.T) {
	t.Parallel()
	const jobs = 200
	s := newScene(t)
	s.exec(`create table greeting (job_id bigint, message text)`)

	// The pool's only worker is held up, so the next jobs can only go to Python.
	release := make(chan struct{})
	reg := queue.NewRegistry()
	queue.RegisterTx(reg, func(ctx context.Context, tx pgx.Tx, job *queue.Job[greet]) error {
		select {
		case <-release:
		case <-ctx.Done():
		}
		_, err := tx.Exec(ctx, `insert into greeting values ($1, 'Hello from Go')`, job.ID)
		return err
	})
	testkit.StartPool(t, s.db, reg, queue.Config{Queues: testkit.Workers(1), Lease: patience})
	byGo := s.insert(greet{"Grace"})
	s.awaitState(byGo, queue.StateRunning)

	// Python is killed in the middle of a job's transaction, where it waits for this lock.
	lock := s.begin()
	testkit.Exec(t, lock, `lock greeting in share mode`)
	interrupted := s.insert(greet{"Ada"})
	kill := s.startPython(s.url(), "5 seconds")
	s.awaitState(interrupted, queue.StateRunning)
	testkit.AwaitLockWait(t, s.db)
	kill()
	require.NoError(t, lock.Rollback(t.Context()))

	s.startPython(s.url(), "1 minute")
	job := s.awaitState(interrupted, queue.StateCompleted)
	require.Len(t, job.Errors, 1)
	assert.Contains(t, job.Errors[0].Message, "within its lease")
	assert.Equal(t, 1, s.number(`select count(*) from greeting where message = 'Hello from Python, Ada'`))

	nameless := s.insert(queue.Raw("greet", []byte(`{}`)), queue.MaxAttempts(1))
	assert.Equal(t, "KeyError('Name')", s.awaitState(nameless, queue.StateFailed).Errors[0].Message)

	close(release)
	s.insertMany(jobs, greet{"Edsger"})
	s.awaitAllEnded()
	s.completesFirstTime(byGo)
	assert.Equal(t, jobs+2, s.number(`select count(*) from greeting`))
	assert.Equal(t, jobs+2, s.number(`select count(distinct id) from greeting join queue.jobs on id = job_id where state = 'completed'`))
}

func TestThePythonWorkerWorksThroughPgBouncer(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.startPython(s.url(s.pgbouncer()), "1 minute")
	s.insertMany(50, greet{"Ada"})
	s.awaitAllEnded()
	assert.Equal(t, 50, s.number(`select count(*) from queue.jobs where state = 'completed' and attempt = 1`))
	assert.Equal(t, 50, s.number(`select count(*) from greeting`))
}
