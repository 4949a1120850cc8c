create sequence {{.Schema}}.job_id;
create sequence {{.Schema}}.claim_seq;

-- Jobs that may still run: waiting, running and failed. There are no CHECK
-- constraints, because PostgreSQL parses them again for every statement; the
-- two ways in, Go and insert(), validate instead.
create table {{.Schema}}.job (
    id               bigint not null default nextval({{.Literal "job_id"}}),
    run_at           timestamptz not null,
    created_at       timestamptz not null,
    started_at       timestamptz,
    changed_at       timestamptz, -- null when nothing changed since created_at or started_at
    expires_at       timestamptz,
    tick             timestamptz,
    lease_id         bigint,      -- the pool that runs it
    token            bigint,      -- the claim that owns it; null unless running
    seq              bigint,      -- that claim's place among all claims
    wake_at          timestamptz, -- set while a grouped job is parked
    attempt          integer not null default 0,
    max_attempts     integer not null,
    snoozes          integer not null default 0,
    crashes          smallint not null default 0,
    priority         smallint not null,
    cancel_requested boolean not null default false,
    debounced        boolean not null default false,
    blocks           boolean not null default false, -- jobs are parked until this one ends
    state            text collate "C" not null default 'waiting',
    queue            text collate "C" not null,
    kind             text collate "C" not null,
    grp              text collate "C",
    -- JSON kept as text: the bytes stay as given, and a claim learns their
    -- length without reading them.
    payload          text not null,
    progress         text,
    result           text,
    metadata         jsonb,
    errors           jsonb,
    schedule         text,
    unique_key       bytea,
    primary key (id) with (fillfactor = 45) -- room for the entry that a claim adds
) with (
    autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 10000,
    autovacuum_vacuum_cost_delay = 0,
    vacuum_index_cleanup = on,
    vacuum_truncate = off -- truncating takes a lock that would stall inserts
);

create index job_due on {{.Schema}}.job (queue, priority, run_at, id) where state = 'waiting' and grp is null;
create index job_running on {{.Schema}}.job (queue, seq) where state = 'running';
create index job_troubled on {{.Schema}}.job (state, id) where state = 'failed' or cancel_requested;
create index job_expiry on {{.Schema}}.job (expires_at) where expires_at is not null and state = 'waiting';
create unique index job_unique on {{.Schema}}.job (unique_key)
    where unique_key is not null and state in ('waiting', 'running');

-- Completed and cancelled jobs, apart so that they cost a claim nothing.
create table {{.Schema}}.history (
    id           bigint primary key,
    run_at       timestamptz not null,
    created_at   timestamptz not null,
    finished_at  timestamptz not null,
    keep_until   timestamptz not null,
    started_at   timestamptz,
    expires_at   timestamptz,
    tick         timestamptz,
    attempt      integer not null,
    max_attempts integer not null,
    snoozes      integer not null,
    priority     smallint not null,
    debounced    boolean not null,
    state        text collate "C" not null,
    queue        text collate "C" not null,
    kind         text collate "C" not null,
    grp          text collate "C",
    payload      text not null,
    progress     text,
    result       text,
    metadata     jsonb,
    errors       jsonb,
    schedule     text,
    unique_key   bytea
) with (autovacuum_vacuum_scale_factor = 0.05);

create index history_keep on {{.Schema}}.history (keep_until);

-- One row for each running pool or pull.
create table {{.Schema}}.lease (
    id           bigint primary key,
    epoch        integer not null default 0, -- claims from an earlier epoch are refused
    started_at   timestamptz not null,
    expires_at   timestamptz not null,
    duration     interval not null,
    suspected_at timestamptz,                -- when another pool first saw it go quiet
    revoked      boolean not null default false,
    keep         interval not null,
    pull         boolean not null,
    process      text not null,
    queues       jsonb not null,             -- name to concurrency
    kinds        text[] not null
);

-- Only queues that someone has steered have a row.
create table {{.Schema}}.queue_setting (
    name              text collate "C" primary key,
    paused            boolean not null default false,
    concurrency       integer, -- here and below, null means no limit
    group_concurrency integer,
    rate              integer,
    rate_per          interval,
    group_rate        integer,
    group_rate_per    interval,
    ordered           boolean not null default false,
    limited           boolean not null generated always as
                      (ordered or coalesce(concurrency, group_concurrency, rate, group_rate) is not null) stored,
    revision          bigint not null default 1,     -- of the limits
    stale             boolean not null default false -- jobs may be parked under earlier limits
);

-- The keys of UniqueFor, which outlive their jobs.
create table {{.Schema}}.unique_window (
    key    bytea primary key,
    job_id bigint not null,
    until  timestamptz not null
);

create index unique_window_until on {{.Schema}}.unique_window (until);

create table {{.Schema}}.schedule (
    name     text collate "C" primary key,
    cron     text not null,
    location text not null,
    catch_up integer not null,
    spec     jsonb not null,
    payload  text not null,
    next_at  timestamptz not null,
    last_at  timestamptz,
    revision bigint not null default 1,
    lease_id bigint -- the pool whose Config declares it; null when set at run time
);

create index schedule_next on {{.Schema}}.schedule (next_at);

-- The job to insert when another fails for good. At most one row.
create table {{.Schema}}.alert (
    one     boolean primary key default true check (one),
    spec    jsonb not null,
    payload text not null
);

-- Attempts that ended in each minute. Every writer has its own rows, so that
-- none waits for another.
create table {{.Schema}}.tally (
    minute    timestamptz not null,
    queue     text collate "C" not null,
    writer    bigint not null,
    completed bigint not null,
    errored   bigint not null,
    primary key (minute, queue, writer)
);
