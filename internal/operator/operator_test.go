package operator_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/operator"
)

type states = []queue.State

func TestStatesAreThoseThatWouldChange(t *testing.T) {
	t.Parallel()
	assert.Equal(t, states{"failed"}, operator.Retry.States(nil))
	assert.Equal(t, states{"scheduled"}, operator.Retry.States(states{"running", "scheduled"}))
	assert.Equal(t, states{"blocked", "scheduled", "ready", "running", "retrying", "failed"}, operator.Cancel.States(nil))
	assert.Equal(t, states{}, operator.Delete.States(states{}), "an empty list is not the default")
	assert.Equal(t, states{}, operator.Delete.States(states{"running"}), "not nil, which would match every state")
}

func TestUntilKeepsTheOtherConditions(t *testing.T) {
	t.Parallel()
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	earlier := now.Add(-time.Hour)
	assert.Equal(t, queue.Filter{CreatedBefore: earlier, UnchangedSince: now}, operator.Until(queue.Filter{CreatedBefore: earlier}, now))
}

func TestPercentHidesNoFailureAndNoSuccess(t *testing.T) {
	t.Parallel()
	for share, want := range map[float64]string{0: "0%", 0.00001: "<0.1%", 0.012: "1.2%", 0.25: "25%", 0.99999: "99.9%", 1: "100%"} {
		assert.Equal(t, want, operator.Percent(share))
	}
}

func TestCount(t *testing.T) {
	t.Parallel()
	for n, want := range map[int64]string{0: "0 jobs", 1: "1 job", 999: "999 jobs", 1000: "1,000 jobs", 1_002_030: "1,002,030 jobs"} {
		assert.Equal(t, want, operator.Count(n, "job"))
	}
}

func TestAMatchIsMarkedHoweverJSONSpellsIt(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ typed, stored string }{
		{"AT&T", `at\u0026t`}, {"AT&T", "AT&T"}, {`C:\dir`, `C:\\dir`}, {`C:\dir`, `C:\dir`},
		{`"Ada"`, `\"Ada\"`}, {"zoë", `zo\u00EB`}, {"😀", `\ud83d\ude00`}, {"a\nb", `a\nb`},
	} {
		payload := `{"note":"` + strings.Repeat("x", 500) + c.stored + `"}`
		assert.Equal(t, c.stored, operator.NewMatcher(c.typed).Excerpt(payload).Match, c.typed)
	}
}
