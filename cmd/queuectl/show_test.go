package main

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testdb"
)

func TestDeeplyNestedJobBreaksNoCommand(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	c.insert("deep")
	c.insert("plain")
	id, deep := c.jobs()[0].ID, testdb.NestedJSON(10_001)
	arg := strconv.FormatInt(id, 10)
	testdb.OverwritePayload(t, c.db, id, deep)

	listing := decoded[queue.Listing](c, "jobs", "list")
	require.Len(t, listing.Jobs, 2)
	assert.JSONEq(t, `{"n":1}`, string(listing.Jobs[0].RawPayload))
	assert.Equal(t, strconv.Quote(deep), string(listing.Jobs[1].RawPayload))
	assert.Contains(t, c.ok("jobs", "list"), "deep")

	job := decoded[shown](c, "jobs", "show", arg)
	assert.Equal(t, strconv.Quote(deep), string(job.RawPayload))
	assert.NotEmpty(t, job.Waiting)
	assert.Contains(t, c.ok("jobs", "show", arg), "20,004 bytes in all")

	// Indented, these 8 kB would be 32 MB.
	testdb.OverwritePayload(t, c.db, id, testdb.NestedJSON(4000))
	assert.Less(t, len(c.ok("jobs", "show", arg)), 10_000)
}
