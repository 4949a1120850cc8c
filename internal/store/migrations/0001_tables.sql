-- The tables of schema version 1. This migration is released, so it is never edited.

-- The versions that have been applied. A version that only adds leaves
-- oldest_library as it was, so that old pools keep working through a deploy.
create table queue_migration (
    version        integer primary key,
    oldest_library integer not null,
    applied_at     timestamptz not null default now()
);

insert into queue_migration values (1, 1);

create sequence job_id;
create sequence claim_seq;

-- Version 2 replaces these three tables, so their indexes are left out here.
create table job (
    id               bigint primary key default nextval('job_id'),
    run_at           timestamptz not null,
    created_at       timestamptz not null,
    started_at       timestamptz,
    changed_at       timestamptz,
    expires_at       timestamptz,
    tick             timestamptz,
    lease_id         bigint,
    token            bigint,
    seq              bigint,
    wake_at          timestamptz,
    attempt          integer not null default 0,
    max_attempts     integer not null,
    snoozes          integer not null default 0,
    crashes          smallint not null default 0,
    priority         smallint not null,
    cancel_requested boolean not null default false,
    debounced        boolean not null default false,
    blocks           boolean not null default false,
    state            text collate "C" not null default 'waiting',
    queue            text collate "C" not null,
    kind             text collate "C" not null,
    grp              text collate "C",
    payload          text not null,
    progress         text,
    result           text,
    metadata         jsonb,
    errors           jsonb,
    schedule         text,
    unique_key       bytea
);

create table history (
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
);

create table unique_window (
    key    bytea primary key,
    job_id bigint not null,
    until  timestamptz not null
);

-- One row for each running pool or pull.
create table lease (
    id           bigint primary key,
    epoch        integer not null default 0, -- claims from an earlier epoch are refused
    started_at   timestamptz not null,
    expires_at   timestamptz not null,
    duration     interval not null,
    suspected_at timestamptz,                -- when another pool first saw it go quiet
    revoked      boolean not null default false,
    keep         interval not null,          -- the retention that it asks for
    pull         boolean not null,
    process      text not null,
    queues       jsonb not null,             -- name to concurrency
    kinds        text[] not null
);

-- Only queues that someone has paused or limited have a row.
create table queue_setting (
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
    stale             boolean not null default false -- jobs may still be parked under earlier limits
);

create table schedule (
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

create index schedule_next on schedule (next_at);

-- The job to insert when another fails for good. At most one row.
create table alert (
    one     boolean primary key default true check (one),
    spec    jsonb not null,
    payload text not null
);

-- Attempts that ended in each minute. Every writer has its own rows, so that
-- none waits for another.
create table tally (
    minute    timestamptz not null,
    queue     text collate "C" not null,
    writer    bigint not null,
    completed bigint not null,
    errored   bigint not null,
    primary key (minute, queue, writer)
);

-- The starts that rates count; the whole queue's are under the group ''. Rows
-- are only added, and carry a running total. Counting the starts in a window
-- therefore takes two index probes, however many there are.
create table start_log (
    at    timestamptz not null,
    until timestamptz not null,
    total bigint not null, -- including this row's jobs
    jobs  integer not null,
    queue text collate "C" not null,
    grp   text collate "C" not null
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000);

create index start_log_window on start_log (queue, grp, at, total);
create index start_log_until on start_log (until);

-- Where the last fair claim left off. Each claim adds a row and deletes the one
-- before, rather than updating it, so the newest is always first in the index.
create table turn (
    queue    text collate "C" not null,
    kinds    bigint not null,   -- a hash: pools with other kinds see other groups
    seq      bigint not null,
    at       timestamptz not null,
    served   text[] not null,   -- the last group served, by priority
    open     bigint[],          -- the claims that still had running jobs, if those were counted
    revision bigint,            -- of the limits that they were counted under
    primary key (queue, kinds, seq)
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000);

create index turn_at on turn (at);

-- Ordered groups whose next job could not be unparked when the one ahead of it
-- ended. Upkeep tries again.
create table stalled_line (
    queue text collate "C" not null,
    grp   text collate "C" not null
);

create index stalled_line_group on stalled_line (queue, grp);

-- These two have no key, and in a publication such a table refuses every delete.
alter table start_log replica identity full;
alter table stalled_line replica identity full;
