package suite

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testdb"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

func TestInsertFromSQL(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	job := testkit.Get(t, db, testkit.Scalar[int64](t, db, `select queue.insert('task', '{"N":1}')`))
	assert.Equal(t, []any{"default", 0, 25, queue.StateReady}, []any{job.Queue, job.Priority, job.MaxAttempts, job.State})

	job = testkit.Get(t, db, testkit.Scalar[int64](t, db, `select queue.insert('task', json_build_object('N', 2), queue => 'q', priority => -2,
		delay => '1 hour', max_attempts => 3, expires => '2 hours', metadata => '{"a":"b"}', group_name => 'g')`))
	assert.Equal(t, []any{"q", -2, 3, "g", map[string]string{"a": "b"}}, []any{job.Queue, job.Priority, job.MaxAttempts, job.Group, job.Metadata})
	assert.WithinDuration(t, job.CreatedAt.Add(time.Hour), job.RunAt, time.Minute)
	assert.Equal(t, 2*time.Hour, job.ExpiresAt.Sub(job.CreatedAt))

	testkit.Exec(t, db, `
		create table people ("Name" text);
		create function greet() returns trigger language plpgsql as $$ begin perform queue.insert('chore', to_jsonb(new)); return new; end $$;
		create trigger greet after insert on people for each row execute function greet();
		insert into people values ('Ada')`)
	queuetest.RequireInserted(t, db, testkit.Chore{Name: "Ada"})

	for args, want := range map[string]string{
		`'', '{}'`:                                  "kind must",
		`'k', '{oops'`:                              "json",
		`'k', null::json`:                           "payload must",
		`'k', '{}', priority => 5`:                  "priority must",
		`'k', '{}', max_attempts => 0`:              "max_attempts must",
		`'k', '{}', run_at => 'infinity'`:           "years",
		`'k', '{}', run_at => now(), delay => '1s'`: "only one",
		`'k', '{}', metadata => '{"a":1}'`:          "strings",
		`'k', '{}', metadata => '{"a":["b"]}'`:      "strings",
		`'k', '{}', metadata => '[]'`:               "strings",
		`'k', '{}', debounce => '1s'`:               "unique_key must",
		`'k', '{}', expires => '0'`:                 "expire before",
		`'k', '{}', max_wait => '1s'`:               "needs debounce",
	} {
		_, err := db.Exec(t.Context(), `select queue.insert(`+args+`)`)
		require.ErrorContains(t, err, want, args)
	}
}

func TestInsertFromSQLNestsUpTo9000Levels(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	for _, payload := range []string{
		testdb.NestedJSON(9000),
		`["\"` + strings.Repeat("[{", 10_000) + `"]`, // brackets in a string
		`[` + strings.Repeat("[],", 10_000) + `{}]`,  // many, but shallow
	} {
		id := testkit.Scalar[int64](t, db, `select queue.insert('task', $1::text)`, payload)
		assert.Equal(t, payload, string(testkit.Get(t, db, id).RawPayload))
	}
	for _, payload := range []string{
		testdb.NestedJSON(9001),
		strings.Repeat(`{"\\":`, 9001) + "1" + strings.Repeat("}", 9001),
	} {
		for _, sqlType := range []string{"text", "json", "jsonb"} {
			_, err := db.Exec(t.Context(), `select queue.insert('task', $1::text::`+sqlType+`)`, payload)
			require.ErrorContains(t, err, "at most 9000 deep")
		}
	}
}

func TestViewShowsEveryJobAndItsTimes(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	id := testkit.Insert(t, db, testkit.Task{N: 1})
	queuetest.WorkAll(t, db, testkit.Tasks(testkit.Succeed))
	testkit.Insert(t, db, testkit.Task{N: 2})

	job := testkit.Get(t, db, id)
	assert.IsIncreasing(t, []time.Time{job.CreatedAt, job.StartedAt, job.FinishedAt})
	assert.True(t, testkit.Scalar[bool](t, db, `select (created_at, started_at, finished_at, updated_at) = ($2, $3, $4, $4) from queue.jobs where id = $1`,
		id, job.CreatedAt, job.StartedAt, job.FinishedAt))
	assert.Equal(t, []string{"completed 1", "ready 2"}, testkit.Scalar[[]string](t, db, `select array(select state || ' ' || (payload->>'N') from queue.jobs order by id)`))
}
