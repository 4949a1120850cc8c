package examples_test

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue/internal/testdb"
)

func TestExamplesRun(t *testing.T) {
	for name, want := range map[string][]string{
		"quickstart":   {"sent an email to ada@example.com"},
		"retries":      {`"flaky"}: completed after 3`, "panic: a bug in the handler (stack stored: true)", `"declined"}: failed after 3`},
		"unique":       {`Unique, version 2: duplicate true, job holds {"Version":1}`, `Debounce, version 2: duplicate true, job holds {"Version":2}`},
		"schedules":    {"report/acme ticked"},
		"results":      {"attempt 1 wrote page 2\nattempt 2 wrote page 3", "download /exports/1.csv"},
		"control":      {"paging media", "the job was cancelled", "retried 1", `"endless.mov"}: cancelled`, `"odd.mkv"}: completed`},
		"tenants":      {"megacorp #1\n", "corner-shop #3\n"},
		"topics":       {"order 1 went to 0 subscriptions", "order_placed/receipt on mail: completed at attempt 2", "order_placed/stock on default: completed at attempt 1"},
		"batches":      {"indexing 4 documents", "indexing 2 documents", "9 completed, 1 failed"},
		"dependencies": {"imported 4 of 5 rows, 1 failed", "published /videos/480p.mp4", "published /videos/1080p.mp4", "refunded order 7, because job"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			out, err := exec.CommandContext(t.Context(), "go", "run", "./"+name, "-database-url", testdb.New(t)).CombinedOutput()
			require.NoError(t, err, "%s", out)
			for _, line := range want {
				assert.Contains(t, string(out), line)
			}
		})
	}
}
