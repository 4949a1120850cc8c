package suite

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
)

func TestBuffersPerDebouncedInsertDoNotGrowUnderAnOldSnapshot(t *testing.T) {
	t.Parallel()
	testkit.Slow(t)
	for name, arguments := range map[string]string{
		"a twin that is put off":  `debounce => '1 hour'`,
		"a twin that is due":      `debounce => '0'`,
		"a twin at its MaxWait":   `debounce => '1 hour', max_wait => '1 hour'`,
		"a twin that has a group": `debounce => '1 hour', group_name => 'g'`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newBufferMeter(t)
			inserts := func(m *bufferMeter, n int) {
				m.run(`select count(queue.insert('task', json_build_object('N', n), unique_key => 'k', `+arguments+`))
					from generate_series(1, $1) n`, n)
			}
			m.perJob(10, inserts)
			small, large := m.perJob(100, inserts), m.perJob(1000, inserts)
			t.Logf("buffers an insert: %.1f among 100, %.1f among 1000", small, large)
			assert.Less(t, large, 1.5*small, "an index may grow from one level to two, but nothing may read all that came before")
			assert.Equal(t, 1, testkit.Count(t, m.db, queue.StateReady, queue.StateScheduled))
		})
	}
}
