package store

import (
	"context"
	"time"

	"github.com/queue/queue/internal/model"
)

// Readable reports whether the role may read the schema's tables, if it has any.
// It raises no error when it may not, so it is safe inside a transaction.
func (s Schema) Readable(ctx context.Context, db DB) (bool, error) {
	return value[bool](ctx, s, db, `
		select coalesce(bool_and(has_schema_privilege(n.oid, 'usage') and has_table_privilege(c.oid, 'select')), true)
		from pg_class c join pg_namespace n on n.oid = c.relnamespace
		where n.nspname = $1 and c.relname in (
			'queue_migration', 'routine_revision', 'job', 'waiting', 'blocked', 'running', 'failed', 'lease', 'queue_setting',
			'start_log', 'tally', 'connection_shortage', '_live_lease', '_waiting_range')`, s.Name)
}

// QueueStatus is what stands between a queue's due jobs and a worker.
type QueueStatus struct {
	Queue       string           `json:"queue"`
	Ready       map[string]int64 `json:"ready"` // by kind
	Estimated   bool             `json:"estimated"`
	Paused      bool             `json:"paused"`
	Limits      model.Limits     `json:"limits"`
	Running     int64            `json:"running"`
	Workers     int64            `json:"workers"`
	Pools       int              `json:"pools"`
	Pulled      bool             `json:"pulled"` // now or in the last hour
	Kinds       []string         `json:"kinds"`  // that those pools and pulls handle
	Shortages   []Shortage       `json:"shortages"`
	RateReached bool             `json:"rate_reached"`
	Full        []FullGroup      `json:"full"`
	Held        []HeldGroup      `json:"held"`
}

// JobStatus is what stands between one job and a worker. Of its queue's status, Ready
// and Held are empty, and Full is about the job's group alone.
type JobStatus struct {
	QueueStatus
	Now       time.Time  `json:"now"`
	Head      *HeldGroup `json:"head"`       // the first job of its group, if the queue is Ordered
	KeyHolder int64      `json:"key_holder"` // the job that has its key, if it is blocked for that
}

// Shortage is a pool that leaves jobs of some kinds waiting, for want of a connection.
type Shortage struct {
	MaxConns int      `json:"max_conns"`
	Kinds    []string `json:"kinds"`
}

// FullGroup is a group that has reached its rate or its concurrency.
type FullGroup struct {
	Name   string `json:"name"`
	ByRate bool   `json:"by_rate"`
}

// HeldGroup is a group of an Ordered queue that waits for its first job.
type HeldGroup struct {
	Name   string `json:"name"`
	Head   int64  `json:"head"`
	Failed bool   `json:"failed"`
}

// QueueStatuses describes each queue that has due jobs or is paused.
func (s Schema) QueueStatuses(ctx context.Context, db DB) ([]QueueStatus, error) {
	return document[[]QueueStatus](ctx, s, db, `select @._diagnose_queues()::text where @._require_utf8()`)
}

// JobStatus describes what a job that has not started waits for.
func (s Schema) JobStatus(ctx context.Context, db DB, job *model.Info) (JobStatus, error) {
	return document[JobStatus](ctx, s, db, `select @._explain_job($1, $2, $3)::text where @._require_utf8()`, job.ID, job.Queue, job.Group)
}

// Holder is something that keeps vacuum from removing dead rows.
type Holder struct {
	Type   string        `json:"type"` // session, standby, slot or prepared
	Name   string        `json:"name"` // a process id, or the name of a slot or transaction
	Client string        `json:"client"`
	Behind int64         `json:"behind"` // in transactions
	Age    time.Duration `json:"age"`    // 0 where it is unknown
}

// Holders lists the five worst holders: those older than age or, where the server
// does not tell this role the age, more than behind transactions back. It uses
// nothing in the schema, and leaves out query text, which can hold secrets.
func (s Schema) Holders(ctx context.Context, db DB, age time.Duration, behind int64) ([]Holder, error) {
	return document[[]Holder](ctx, s, db, `
		select coalesce(json_agg(h), '[]')::text from (
			select type, name, client, behind, (extract(epoch from clock_timestamp() - since) * 1e9)::bigint as age
			from (
				select case when datid is null then 'standby' else 'session' end, pid::text,
				       concat_ws(', ', 'role ' || usename, 'application ' || nullif(application_name, ''), state),
				       greatest(age(backend_xmin), age(backend_xid)), case when datid is not null then xact_start end
				from pg_stat_activity
				where (datname = current_database() or pid in (select pid from pg_stat_replication) and datid is null)
				  and pid <> pg_backend_pid() and usesysid is not null and pid not in (select pid from pg_stat_progress_vacuum)
				union all
				select 'slot', slot_name::text, case when active then 'in use' else 'not in use' end, age(xmin), null
				from pg_replication_slots
				union all
				select 'prepared', gid, 'role ' || owner, age(transaction), prepared
				from pg_prepared_xacts where database = current_database()
			) h(type, name, client, behind, since)
			where behind > 0 and coalesce(since < clock_timestamp() - $1::bigint * interval '1 microsecond', behind > $2::bigint)
			order by behind desc, since limit 5) h`, age.Microseconds(), behind)
}
