package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/queue/queue"
)

func TestPauseAndResume(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	c.insert("a")
	assert.Equal(t, result{exitOK, "Paused queue \"default\".\n", ""}, c.run("queues", "pause", "default"))
	assert.True(t, decoded[[]queue.QueueStats](c, "stats")[0].Paused)
	assert.Equal(t, settings{Name: "default"}, decoded[settings](c, "queues", "resume", "default"))
	assert.False(t, decoded[[]queue.QueueStats](c, "stats")[0].Paused)
	assert.Contains(t, c.run("queues", "pause", "defualt").stderr, "check its spelling") //nolint:misspell // on purpose
}
