package upgrade

import (
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/conn"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

func TestProducerThatSkipsThePublicFunctionsIsStillChecked(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	producer := as(t, db, documentedRole(t, db, "producer"))
	require.NoError(t, queue.Subscribe(t.Context(), db, "task", "audit"))

	type arguments = map[string]string
	insert := func(changes arguments) string {
		args := arguments{
			"payloads": `'{1,2}'`, "kinds": `'{task}'`, "queues": `'{default}'`, "groups": `'{""}'`, "priorities": `'{0}'`,
			"max_attempts": `'{1}'`, "run_at": `'{null}'`, "delays": `'{0}'`, "lifetimes": `'{0}'`, "metadata": `null`,
			"keys": `null`, "key_modes": `null`, "key_periods": `null`, "inserters": `null`, "ids": `null`, "extras": `null`,
		}
		maps.Copy(args, changes)
		var list []string
		for name := range strings.FieldsSeq(`payloads kinds queues groups priorities max_attempts run_at delays lifetimes metadata
			keys key_modes key_periods inserters ids extras`) {
			list = append(list, args[name])
		}
		return `select queue._insert_jobs_as_owner(` + strings.Join(list, ", ") + `)`
	}
	const (
		spec = `"kind": "task", "queue": "default", "priority": 0, "max_attempts": 1`
		key  = `encode(sha256('k'), 'base64')`
	)
	extras := func(fields string) string {
		return insert(arguments{"extras": `'[{"first": 1, "last": 2, ` + fields + `}]'`})
	}
	followUp := func(fields, payload string) string {
		return `"on_failure": {"spec": {` + spec + fields + `}, "payload": "` + payload + `"}`
	}
	publish := func(fields, payload string) string {
		return `select queue._publish_as_owner('{` + spec + fields + `}', '` + payload + `', null, null)`
	}

	for statement, want := range map[string]string{
		insert(arguments{"payloads": `'{1,nonsense}'`}):                                        "type json",
		insert(arguments{"payloads": `'{1,null}'`}):                                            "must not be null",
		insert(arguments{"payloads": `'{}'`}):                                                  "each array",
		insert(arguments{"queues": `'{a,b,c}'`}):                                               "each array",
		insert(arguments{"groups": `'[0:1]={a,b}'`}):                                           "each array",
		insert(arguments{"kinds": `'{""}'`}):                                                   "kind and queue",
		insert(arguments{"groups": `array[repeat('g', 256)]`}):                                 "group",
		insert(arguments{"priorities": `'{0,5}'`}):                                             "priority",
		insert(arguments{"max_attempts": `'{0}'`}):                                             "max_attempts",
		insert(arguments{"run_at": `'{-infinity}'`}):                                           "run_at",
		insert(arguments{"delays": `'{-1}'`}):                                                  "durations",
		insert(arguments{"metadata": `array['{"a": 1}'::jsonb]`}):                              "metadata",
		insert(arguments{"ids": `'{1000000,1000001}'`}):                                        "drawn from the sequence",
		insert(arguments{"key_modes": `'{unique}'`}):                                           "together",
		insert(arguments{"key_modes": `'{other}'`, "keys": `array[` + key + `, '']`}):          "together",
		insert(arguments{"key_modes": `'{unique}'`, "keys": `array_fill(` + key + `, '{2}')`}): "distinct",
		insert(arguments{"key_modes": `'{window,""}'`, "keys": `array[` + key + `, '']`}):      "unique_for",
		insert(arguments{"extras": `'[{"first": 1, "last": 3}]'`}):                             "jobs of the batch",
		extras(`"tags": [""]`):                                                                 "each tag",
		extras(followUp(``, `nonsense`)):                                                       "type json",
		extras(followUp(`, "priority": 99999`, `1`)):                                           "priority",
		extras(followUp(`, "after": [1]`, `1`)):                                                "follow-up",
		extras(followUp(`, `+followUp(`, "tags": 7`, `1`), `1`)):                               "tags must be a list",
		publish(``, `nonsense`):                                                                "type json",
		publish(`, "priority": -5`, `1`):                                                       "priority",
		publish(`, "max_wait": -1`, `1`):                                                       "max_wait",
		`select queue._signal_as_owner('approved', 'nonsense')`:                                "type json",
		`select queue._signal_as_owner('', '1')`:                                               "name must be",
	} {
		_, err := producer.Exec(t.Context(), statement)
		assert.ErrorContains(t, err, want, statement)
		assert.Contains(t, []string{"22023", "22P02"}, conn.SQLState(err), statement)
	}
	assert.Zero(t, testkit.Count(t, db))

	testkit.Exec(t, producer, insert(arguments{"ids": `array[queue._next_job_id(), queue._next_job_id()]`}))
	testkit.Exec(t, producer, extras(followUp(`, `+followUp(`, "tags": ["t"]`, `1`), `1`)))
	testkit.Exec(t, producer, publish(``, `1`))
	assert.Equal(t, 5, testkit.Count(t, db))
}
