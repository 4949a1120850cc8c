package upgrade

import (
	"flag"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
)

var sizes = flag.String("jobs", "2000", "the numbers of jobs, separated by commas, that TestUpgradeTime upgrades")

// TestUpgradeTime logs how long the upgrade from version 1 takes:
//
//	go test ./internal/upgrade -run TestUpgradeTime -v -jobs 100000,1000000
//
// Half of the jobs are waiting and half are completed. Their payloads have 110 bytes.
// Of each half, a tenth have a group, a tenth a key and a tenth an error.
func TestUpgradeTime(t *testing.T) {
	for size := range strings.SplitSeq(*sizes, ",") {
		t.Run(size, func(t *testing.T) {
			n, err := strconv.Atoi(size)
			require.NoError(t, err)
			db := version1(t)
			testkit.Exec(t, db, fmt.Sprintf(`
				create temporary view sample as
				select n, nextval('queue.job_id') as id, now() - n * interval '10 ms' as at, 'q' || n %% 3 as queue,
				       case when n / 2 %% 10 = 0 then 'g' || n %% 1000 end as grp,
				       case when n / 2 %% 10 = 1 then sha256(int8send(n)) end as key,
				       case when n / 2 %% 10 = 2 then '[{"attempt": 1, "message": "boom"}]'::jsonb end as errors,
				       format('{"Name":"%%s"}', rpad(n::text, 99, md5(n::text))) as payload
				from generate_series(1, %d) n;
				insert into queue.job (id, run_at, created_at, changed_at, max_attempts, priority, queue, kind, grp, payload, errors, unique_key)
				select id, at, at, case when errors is not null then at end, 25, 0, queue, 'chore', grp, payload, errors, key
				from sample where n %% 2 = 0;
				insert into queue.history (id, run_at, created_at, started_at, finished_at, keep_until, attempt, max_attempts, snoozes,
				                           priority, debounced, state, queue, kind, grp, payload, errors, unique_key)
				select id, at, at, at, at, at + '24 hours', 1, 25, 0, 0, false, 'completed', queue, 'chore', grp, payload, errors, key
				from sample where n %% 2 = 1;
				drop view sample`, n))
			testkit.Exec(t, db, `vacuum analyze queue.job, queue.history`)
			const digest = `select count(*) || ' ' || sum(hashtextextended(j::text, 0)) from queue.jobs j`
			before := testkit.Scalar[string](t, db, digest)

			start := time.Now()
			require.NoError(t, queue.Migrate(t.Context(), db))
			t.Logf("measured: upgrading %d jobs: %.2f s", n, time.Since(start).Seconds())
			assert.Equal(t, before, testkit.Scalar[string](t, db, digest))
		})
	}
}
