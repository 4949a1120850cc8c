package dashboard

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/operator"
	"github.com/queue/queue/queuetest"
)

func TestViewersShareReadsAndSlowReadsRestLonger(t *testing.T) {
	t.Parallel()
	for cost, want := range map[time.Duration]int64{time.Millisecond: 30, 100 * time.Millisecond: 6} {
		synctest.Test(t, func(t *testing.T) {
			var changes, count atomic.Int64
			s := share(nil, &changes, func(context.Context, queue.DB) (int64, error) {
				time.Sleep(cost)
				return count.Add(1), nil
			})
			var viewers sync.WaitGroup
			for range 20 {
				viewers.Go(func() {
					for end := time.Now().Add(time.Minute); time.Now().Before(end); time.Sleep(2 * time.Second) {
						_, _, err := s.get(t.Context())
						assert.NoError(t, err)
					}
				})
			}
			viewers.Wait()
			assert.Equal(t, want, count.Load())

			before, _, _ := s.get(t.Context())
			changes.Add(1)
			after, _, _ := s.get(t.Context())
			assert.Equal(t, before+1, after, "a change shows at once")
		})
	}
}

func TestAViewerWhoLeavesDoesNotSpoilASharedRead(t *testing.T) {
	t.Parallel()
	ctx, leave := context.WithCancel(t.Context())
	s := share(nil, new(atomic.Int64), func(ctx context.Context, _ queue.DB) (bool, error) {
		leave()
		return true, ctx.Err()
	})
	_, _, err := s.get(ctx)
	require.NoError(t, err)
}

// Each request here began so long ago that its time for searching and counting is up.
func TestLargeTablesSayWhatWasNotRead(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	_, err := queue.Insert(t.Context(), db, queue.Raw("rare", []byte("{}")))
	require.NoError(t, err)
	_, err = db.Exec(t.Context(), `
		alter table queue.waiting set (fillfactor = 10); -- which makes it too large to be read whole
		with j as (
			insert into queue.job (created_at, max_attempts, priority, queue, kind, payload)
			select now(), 25, 0, 'default', 'common', '{}' from generate_series(1, 60000) returning *)
		insert into queue.waiting (id, run_at, bytes, priority, has_key, queue, kind) select id, now(), 2, priority, false, queue, kind from j`)
	require.NoError(t, err)
	d := &dashboard{Config: Config{Logger: slog.Default()}, db: db, reads: newReads(db)}
	d.templates, err = parseTemplates(d.now)
	require.NoError(t, err)
	get := func(query string) string {
		w := httptest.NewRecorder()
		require.NoError(t, d.serve(w, httptest.NewRequest(http.MethodGet, "/"+query, nil), &request{canSteer: true}))
		return w.Body.String()
	}

	assert.Regexp(t, `(?s)An estimate, from a sample">~\d\dk<.*~ marks an estimate`, get(""))
	assert.Regexp(t, `(?s)No match so far.*Searched back to job 10002.*before=10002.*Keep searching`, get("?page=jobs&kind=rare"))
	assert.Contains(t, get("?page=jobs&kind=rare&before=10002"), "#1<")
	assert.Regexp(t, `(?s)Delete ~\d\dk jobs\?.*the number is an estimate`, get("?page=confirm&action=delete&state=ready"))
	assert.Regexp(t, `Delete up to ~\d\dk jobs\?`, get("?page=confirm&action=delete&kind=rare"))
}

func TestFormats(t *testing.T) {
	t.Parallel()
	for want, got := range map[string]string{
		"1,234,567": amount{N: 1234567}.String(),
		"~1.2M":     amount{1234567, true}.String(),
		"~1M":       amount{999_900, true}.String(),
		"~0":        amount{0, true}.String(),
		"250ms":     duration(250 * time.Millisecond),
		"1h":        duration(time.Hour + time.Second),
		"in 1m 30s": relative(90 * time.Second),
		"2d ago":    relative(-48 * time.Hour),
		"é…":        operator.Clip(3, "éé"),
		"1.5s":      duration(1599 * time.Millisecond),
	} {
		assert.Equal(t, want, got)
	}
}

func TestChartPutsEachPeriodInItsStep(t *testing.T) {
	t.Parallel()
	now := time.Date(2030, 1, 1, 12, 0, 30, 0, time.UTC)
	ago := func(minutes time.Duration) time.Time { return now.Truncate(time.Minute).Add(-minutes * time.Minute) }
	completed, _ := seriesOf([]queue.Period{
		{At: ago(60), Completed: 999}, {At: ago(59), Completed: 10}, {At: ago(0), Completed: 20}, {At: ago(0), Completed: 10},
	}, spans[0], now)
	c := completed.chart("", "", "")
	assert.Equal(t, []any{int64(40), "40", "20"}, []any{c.Total, c.Top, c.Middle})
	require.Len(t, c.Bars, 2)
	assert.Equal(t, []any{"11:01 UTC: 10", float32(25), "12:00 UTC: 30", float32(75)}, []any{c.Bars[0].Tip, c.Bars[0].Height, c.Bars[1].Tip, c.Bars[1].Height})
}
