package queuetest

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/engine"
	"github.com/queue/queue/internal/model"
	"github.com/queue/queue/internal/store"
)

// Advance makes d pass for the queue: for delays, retries, snoozes, sleeps, the timeouts of
// [queue.Await], expiry, unique windows, rates and retention. It runs no job; call [WorkAll] next.
//
// Each stored schedule that ticks within d inserts a job for its latest tick, or for as many as its
// CatchUp allows. The schedules of a [queue.Config] are stored by the first WorkAll that is given it.
//
// No clock changes. The times that the queue has stored move back by d, so time.Now, a
// handler's [queue.Timeout] and the leases of pools are not affected.
func Advance(t testing.TB, db queue.DB, d time.Duration) {
	t.Helper()
	require.GreaterOrEqual(t, d, time.Duration(0), "Advance cannot turn time back")
	var name string
	if in, ok := db.(interface{ SchemaName() string }); ok {
		name = in.SchemaName()
	}
	schema, err := store.NewSchema(name)
	require.NoError(t, err)
	schedules, err := schema.AdvanceTime(t.Context(), db, d)
	require.NoError(t, err)
	for _, schedule := range schedules {
		advanceSchedule(t, db, schema, schedule, d.Truncate(time.Microsecond))
	}
}

// scheduleLeads maps a storedTick to how far its schedule has been advanced in all. Without that, a
// daily schedule would go back to the real calendar after each tick, and could tick twice in one day.
var scheduleLeads sync.Map

// storedTick is the next tick that Advance stored for a schedule. If a pool or a new
// definition replaces that tick, the schedule is on the real calendar again.
type storedTick struct {
	database, schema, schedule string
	unixMicro                  int64
}

// advanceSchedule fires the ticks that d brings, and stores how long it then is until the next.
func advanceSchedule(t testing.TB, db queue.DB, schema store.Schema, s model.Schedule, d time.Duration) {
	t.Helper()
	timing, err := engine.Timing(s)
	require.NoError(t, err, "schedule %q", s.Name)
	now, err := schema.Now(t.Context(), db)
	require.NoError(t, err)
	key := storedTick{schema: schema.Name, schedule: s.Name, unixMicro: s.NextAt.UnixMicro()}
	require.NoError(t, db.QueryRow(t.Context(), "select current_database()::text").Scan(&key.database))
	stored, _ := scheduleLeads.Load(key)
	lead, _ := stored.(time.Duration)

	ticks, next := timing.Due(s.NextAt.Add(lead), now.Add(lead+d), max(s.CatchUp, 1))
	next = next.Add(-(lead + d))
	fired, err := schema.FireSchedule(t.Context(), db, s, ticks, next)
	require.NoError(t, err, "schedule %q", s.Name)
	require.True(t, fired, "a running pool changed schedule %q during Advance", s.Name)
	key.unixMicro = next.UnixMicro()
	scheduleLeads.Store(key, lead+d)
}
