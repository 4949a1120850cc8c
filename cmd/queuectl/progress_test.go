package main

import (
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestProgressShowsOnlyForLongWorkOnATerminal(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		shown := func(watching bool, d time.Duration) string {
			var stderr strings.Builder
			a := &app{stderr: &stderr, watching: watching}
			require.ErrorIs(t, a.busy(func() string { return "Busy" }, func() error { time.Sleep(d); return io.EOF }), io.EOF)
			return stderr.String()
		}
		assert.Equal(t, "\rBusy (0s)\rBusy (0s)\rBusy (1s)\r         \r", shown(true, 1300*time.Millisecond))
		assert.Empty(t, shown(true, 100*time.Millisecond))
		assert.Empty(t, shown(false, time.Hour))
	})
}
