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
			'start_log', 'tally', 'connection_shortage', 'done_log', 'dependency', 'dependency_count', 'schedule', 'subscription',
			'group_setting',
			'_live_lease', '_live_sql_worker', '_waiting_range')`, s.Name)
}

// Diagnosis is all that Diagnose reads from the schema.
type Diagnosis struct {
	Queues                []QueueStatus          `json:"queues"` // those that have due jobs or are paused
	BehindFailures        []Stuck                `json:"behind_failures"`
	Deadlocked            []Stuck                `json:"deadlocked"`
	Lost                  []LostJobs             `json:"lost"`
	Overdue               []OverdueSchedule      `json:"overdue"`
	UnworkedSubscriptions []UnworkedSubscription `json:"unworked_subscriptions"`
}

// QueueStatus is what stands between a queue's due jobs and a worker.
type QueueStatus struct {
	Queue        string      `json:"queue"`
	Ready        []ReadyKind `json:"ready"`
	Estimated    bool        `json:"estimated"`
	UngroupedDue bool        `json:"ungrouped_due"` // a job that has no group is ready
	Paused       bool        `json:"paused"`
	Limits       LimitStatus `json:"limits"`
	Running      int64       `json:"running"`      // a call of a batch handler counts once
	EndedLately  bool        `json:"ended_lately"` // an attempt has ended in about the last minute
	Workers      int64       `json:"workers"`
	Pools        int         `json:"pools"`
	Pulled       bool        `json:"pulled"` // now or in the last hour
	SQLWorkers   bool        `json:"sql_workers"`
	Shortages    []Shortage  `json:"shortages"`
	RateStatus
	Groups []GroupStatus `json:"groups"` // those that have due jobs, if the queue has limits
	Held   []HeldGroup   `json:"held"`
}

// ReadyKind is the ready jobs of one kind in a queue, and what could take them.
type ReadyKind struct {
	Kind    string        `json:"kind"`
	Jobs    int64         `json:"jobs"`
	Wait    time.Duration `json:"wait"`    // of the oldest
	Handled bool          `json:"handled"` // by a pool, a pull or a SQL worker
	Idle    int64         `json:"idle"`    // workers of the pools that handle it
	// These are set if it has a batch handler that lets batches fill.
	BatchSize int64         `json:"batch_size"`
	Linger    time.Duration `json:"linger"`
}

// LimitStatus is what a diagnosis needs of a queue's limits.
type LimitStatus struct {
	Concurrency int64 `json:"concurrency"`
	Rate        Rate  `json:"rate"`
	GroupRate   Rate  `json:"group_rate"`
	Ordered     bool  `json:"ordered"`
}

// Rate is a limit of Jobs starts in a span of length Per.
type Rate struct {
	Jobs int           `json:"jobs"`
	Per  time.Duration `json:"per"`
}

// RateStatus says whether a rate has been reached: at this instant, or a moment ago.
type RateStatus struct {
	RateReached       bool `json:"rate_reached"`
	RateReachedLately bool `json:"rate_reached_lately"`
}

// GroupStatus is a group's limits, and how much of them it uses.
type GroupStatus struct {
	Name        string `json:"name"`
	Running     int64  `json:"running"`
	Concurrency int64  `json:"concurrency"`
	Rate        Rate   `json:"rate"`
	RateStatus
}

// JobStatus is what stands between one job and a worker. Of its queue's status, Held is
// empty, Ready has the job's kind with no count, and Groups has the job's group.
type JobStatus struct {
	QueueStatus
	Now       time.Time  `json:"now"`
	Head      *HeldGroup `json:"head"`       // the first job of its group, if the queue is Ordered
	KeyHolder int64      `json:"key_holder"` // the job that has its key, if it is blocked for that
	// The rest are about a job that is blocked.
	Awaits        model.WaitKind `json:"awaits"`
	Signal        string         `json:"signal"`
	WakeAt        time.Time      `json:"wake_at"`
	BehindFailure *Stuck         `json:"behind_failure"` // the job itself, or one that it waits for
	Deadlocked    []Stuck        `json:"deadlocked"`
}

// Shortage is a pool that leaves jobs of some kinds waiting, for want of a connection.
type Shortage struct {
	MaxConns int      `json:"max_conns"`
	Kinds    []string `json:"kinds"`
}

// HeldGroup is a group of an Ordered queue that waits for its first job.
type HeldGroup struct {
	Name     string `json:"name"`
	Head     int64  `json:"head"`
	StoredIn string `json:"stored_in"` // that job's table: waiting, blocked, running or failed
}

// Stuck is a blocked job, and a job that it waits for in vain.
type Stuck struct {
	Job      int64  `json:"job"`
	WaitsFor int64  `json:"waits_for"`
	Queue    string `json:"queue"`
	Group    string `json:"group"`
}

// LostJobs are the running jobs of a queue whose leases have expired.
type LostJobs struct {
	Queue   string `json:"queue"`
	Jobs    int64  `json:"jobs"`
	HasPool bool   `json:"has_pool"`
}

// OverdueSchedule is a schedule whose next tick has passed.
type OverdueSchedule struct {
	Name  string        `json:"name"`
	Queue string        `json:"queue"`
	Late  time.Duration `json:"late"`
}

// UnworkedSubscription is a subscription whose jobs nothing would take.
type UnworkedSubscription struct {
	Kind  string `json:"kind"`
	Name  string `json:"name"`
	Queue string `json:"queue"`
}

// Diagnose reads what keeps jobs from running, all from one snapshot.
func (s Schema) Diagnose(ctx context.Context, db DB) (Diagnosis, error) {
	return document[Diagnosis](ctx, s, db, `select @._diagnose()::text where @._require_utf8()`)
}

// JobStatus describes what a job that is not running waits for.
func (s Schema) JobStatus(ctx context.Context, db DB, job *model.Info) (JobStatus, error) {
	return document[JobStatus](ctx, s, db,
		`select @._explain_job($1, $2, $3, $4)::text where @._require_utf8()`, job.ID, job.Queue, job.Kind, job.Group)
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
