package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDurations(t *testing.T) {
	t.Parallel()
	var d duration
	for text, want := range map[string]string{"90s": "1m30s", "10m": "10m", "1h30m": "1h30m", "1.5d": "36h", "250ms": "250ms", "0": "0"} {
		require.NoError(t, d.Set(text))
		assert.Equal(t, want, d.String())
	}
	for _, text := range []string{"", "5", "d", "-1s", "-1d", "1h2d", "999999d", "1w"} {
		assert.Error(t, d.Set(text), text)
	}
}
