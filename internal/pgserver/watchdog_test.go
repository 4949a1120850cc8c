//go:build unix && faults

package pgserver

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const ownerVariable = "PGSERVER_TEST_OWNER"

// owner is a process that starts a server and never closes it.
type owner struct {
	cmd    *exec.Cmd
	stdin  io.Closer
	stdout *bufio.Scanner
	tmp    string
}

// startOwner runs the calling test again in a process group of its own, where this call plays the
// owner and does not return. The owner prints its server's URL and exits when stdin closes.
func startOwner(t *testing.T, handleInterrupt bool) *owner {
	t.Helper()
	if os.Getenv(ownerVariable) != "" {
		playOwner(t, handleInterrupt)
	}

	o := &owner{cmd: exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$"), tmp: sharedTempDir(t)}
	o.cmd.Env = append(os.Environ(), ownerVariable+"=1", "TMPDIR="+o.tmp)
	o.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	stdout, err := o.cmd.StdoutPipe()
	require.NoError(t, err)
	o.stdout = bufio.NewScanner(stdout)
	o.stdin, err = o.cmd.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, o.cmd.Start())
	t.Cleanup(func() {
		_ = o.cmd.Process.Kill()
		_ = o.cmd.Wait()
	})
	return o
}

func playOwner(t *testing.T, handleInterrupt bool) {
	interrupt := make(chan os.Signal, 1)
	if handleInterrupt {
		signal.Notify(interrupt, os.Interrupt)
	}
	s, err := Start(t.Context(), nil)
	require.NoError(t, err)
	url := s.URL()
	runtime.GC() // must not take the server with it
	fmt.Println(url)

	if handleInterrupt {
		<-interrupt
		fmt.Println("draining")
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(0)
}

func (o *owner) readLine(t *testing.T) string {
	t.Helper()
	require.True(t, o.stdout.Scan(), "the owner ended early")
	return o.stdout.Text()
}

func (o *owner) signalGroup(t *testing.T, sig syscall.Signal) {
	t.Helper()
	require.NoError(t, syscall.Kill(-o.cmd.Process.Pid, sig))
}

func waitForFile(t *testing.T, pattern string) {
	t.Helper()
	require.Eventually(t, func() bool {
		matches, _ := filepath.Glob(pattern)
		return len(matches) > 0
	}, deadline, tick/10)
}

// requireRemoved waits until tmp is empty, and checks that no process was left to work in it.
func requireRemoved(t *testing.T, tmp string) {
	t.Helper()
	require.Eventually(t, func() bool { return isEmpty(tmp) }, deadline, tick)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		links, _ := filepath.Glob("/proc/[0-9]*/cwd") // matches only on Linux
		for _, link := range links {
			cwd, _ := os.Readlink(link)
			assert.False(c, strings.HasPrefix(cwd, tmp), "%s is %s", link, cwd)
		}
	}, deadline/6, tick) // well before PostgreSQL would notice by itself that its files are gone
}

func TestServerGoesWithItsOwner(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*testing.T, *owner){
		"exit":    func(t *testing.T, o *owner) { require.NoError(t, o.stdin.Close()) },
		"SIGTERM": func(t *testing.T, o *owner) { o.signalGroup(t, syscall.SIGTERM) },
		"SIGKILL": func(t *testing.T, o *owner) { o.signalGroup(t, syscall.SIGKILL) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := startOwner(t, false)
			url := o.readLine(t)
			require.Equal(t, "1", mustQuery(t, url, "SELECT 1"))
			require.False(t, isEmpty(o.tmp))

			end(t, o)
			requireRemoved(t, o.tmp)
		})
	}
}

func TestServerOutlastsCtrlCUntilItsOwnerHasDrained(t *testing.T) {
	t.Parallel()
	o := startOwner(t, true)
	url := o.readLine(t)

	o.signalGroup(t, syscall.SIGINT)
	require.Equal(t, "draining", o.readLine(t))
	require.Equal(t, "1", mustQuery(t, url, "SELECT 1"))

	require.NoError(t, o.stdin.Close())
	requireRemoved(t, o.tmp)
}

// startPhases gives, for each phase of a start, a file that appears in the home as it begins.
var startPhases = map[string]string{"initdb": "data", "launch": "server.log"}

func TestOwnerKilledDuringStartLeavesNothing(t *testing.T) {
	t.Parallel()
	for phase, file := range startPhases {
		t.Run(phase, func(t *testing.T) {
			t.Parallel()
			o := startOwner(t, false)
			waitForFile(t, filepath.Join(o.tmp, "*", file))
			o.signalGroup(t, syscall.SIGKILL)
			requireRemoved(t, o.tmp)
		})
	}
}

func TestStartCancelledMidwayLeavesNothing(t *testing.T) {
	for phase, file := range startPhases {
		t.Run(phase, func(t *testing.T) {
			tmp := sharedTempDir(t)
			t.Setenv("TMPDIR", tmp)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			started := make(chan error, 1)
			go func() {
				s, err := Start(ctx, nil)
				if err == nil { // the start won the race
					<-ctx.Done()
					err = errors.Join(ctx.Err(), s.Close())
				}
				started <- err
			}()

			waitForFile(t, filepath.Join(tmp, "*", file))
			cancel()
			require.ErrorIs(t, <-started, context.Canceled)
			requireRemoved(t, tmp)
		})
	}
}
