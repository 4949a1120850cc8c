//go:build unix

package docker

import (
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWatchdogStopsTheServerWhenItsInputEnds(t *testing.T) {
	t.Parallel()
	server := exec.CommandContext(t.Context(), "sh", "-c", `trap 'exit 7' QUIT; echo ready; while :; do sleep 1; done`)
	output, err := server.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, server.Start())
	_, err = output.Read(make([]byte, 8))
	require.NoError(t, err)

	watchdog := exec.CommandContext(t.Context(), "sh", "-c", watchdogScript, "watchdog", strconv.Itoa(server.Process.Pid))
	input, err := watchdog.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, watchdog.Start())
	require.NoError(t, input.Close())

	assert.EqualError(t, server.Wait(), "exit status 7")
	assert.NoError(t, watchdog.Wait())
}

// Users get testcontainers only by importing this package. Our own tests must import it wherever
// they need a database, or they would fail on a machine that has only Docker.
func TestWhoDependsOnTestcontainers(t *testing.T) {
	t.Parallel()
	const module = "github.com/queue/queue"
	list := exec.CommandContext(t.Context(), "go", "list", "-test", "-f", `{{if not .ForTest}}{{.ImportPath}} {{join .Deps " "}}{{end}}`, "./...")
	list.Dir = "../.."
	out, err := list.Output()
	require.NoError(t, err)
	require.Contains(t, string(out), module+"/queuetest.test ")

	for line := range strings.Lines(string(out)) {
		name, rest, _ := strings.Cut(line, " ")
		deps := strings.Fields(rest)
		linked := slices.Contains(deps, "github.com/testcontainers/testcontainers-go")
		switch {
		case strings.HasSuffix(name, ".test"):
			assert.Equal(t, slices.Contains(deps, module+"/internal/testdb"), linked,
				"%s must import queuetest/docker if, and only if, it uses a test database", name)
		case name != module+"/queuetest/docker" && name != module+"/internal/testkit":
			assert.False(t, linked, "%s depends on testcontainers", name)
		}
	}
}
