package queue_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

type nameless struct{}

func (nameless) Kind() string { return "" }

func TestEveryConfigurationErrorComesInOneMessage(t *testing.T) {
	t.Parallel()
	reg := testkit.Tasks(testkit.Succeed)
	queue.Register(reg, testkit.Succeed)
	queue.Register(reg, testkit.Ignore[testkit.Chore], queue.Aliases("report"), queue.Timeout(0))
	queue.Register[report](reg, nil)
	queue.Register(reg, testkit.Ignore[nameless])
	queue.Register(reg, testkit.Ignore[secretive])
	queue.Register(reg, testkit.Ignore[queue.Payload])
	_, err := queue.NewPool(nil, reg, queue.Config{
		Queues: map[string]int{"mail": 0}, Schema: "\x00", Lease: time.Millisecond, Poll: -1, Retention: -time.Hour,
		ListenURL: "postgres://u:hunter2@host:port", Middleware: []queue.Middleware{nil},
		Schedules: []queue.Schedule{
			{Name: "never", Cron: "0 0 30 2 *", Payload: testkit.Task{}},
			{Name: "twice", Cron: "@daily"}, {Name: "twice", Cron: "@daily", Payload: testkit.Task{}, Location: time.Local},
		},
	})
	for _, want := range []string{
		`"task" is registered twice`, `"report" is registered twice`, "Timeout must", "function is nil", "kind is empty",
		"hidden", "interface", "database is nil", `Queues["mail"]`, "schema name", "Lease must", "Poll must", "Retention must",
		"ListenURL", "Middleware", `schedule "never"`, `"twice" is declared twice`, "payload is nil", `Location "Local"`,
	} {
		require.ErrorContains(t, err, want)
	}
	assert.NotContains(t, err.Error(), "hunter2")
}

func TestHandlerOfTheWrongTypeDoesNotCompile(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "main.go")
	require.NoError(t, os.WriteFile(file, []byte(`package main
import ("context"; "github.com/queue/queue")
type A struct{}
type B struct{}
func (A) Kind() string { return "a" }
func (B) Kind() string { return "b" }
func main() { queue.Register[A](nil, func(context.Context, *queue.Job[B]) error { return nil }) }`), 0o600))
	out, err := exec.CommandContext(t.Context(), "go", "build", "-o", os.DevNull, file).CombinedOutput()
	require.Error(t, err)
	assert.Contains(t, string(out), "cannot use")
}

func TestAliasesWorkARenamedKind(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	testkit.Insert(t, db, queue.Raw("old_task", []byte(`{"N":7}`)))
	var got testkit.Task
	queuetest.WorkAll(t, db, testkit.Tasks(func(_ context.Context, job *queue.Job[testkit.Task]) error {
		got = job.Payload
		return nil
	}, queue.Aliases("old_task")))
	assert.Equal(t, testkit.Task{N: 7}, got)
}

func TestUnworkedDefaultQueueIsSaidAtStartup(t *testing.T) {
	t.Parallel()
	var log testkit.LogBook
	reg := testkit.Tasks(testkit.Succeed)
	queue.Register(reg, testkit.Ignore[report])
	_, err := queue.NewPool(testkit.EmptyDB(t), reg, queue.Config{Logger: log.Logger()})
	require.NoError(t, err)
	assert.Contains(t, log.String(), "kind=report queue=reports")
	assert.NotContains(t, log.String(), "kind=task")
}
