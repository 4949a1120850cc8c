-- Version 2 writes a job once, in the table job, and keeps its state in a narrow
-- row of one of five tables: waiting, blocked, running, failed and done.
-- Version 1 of the library cannot use it. This migration is released, so it is never edited.
insert into queue_migration values (2, 2);

---------------------------------------------------------------------------------
-- Set version 1 aside

-- Users may have views and grants on the view jobs, so it is emptied here and not
-- dropped. The routines give it its body again.
create or replace view jobs as
select null::bigint as id, null::text collate "C" as kind, null::text collate "C" as queue,
       null::text collate "C" as group_name, null::integer as priority, null::text collate "C" as state,
       null::integer as attempt, null::integer as max_attempts, null::integer as snoozes, null::json as payload,
       null::jsonb as metadata, null::jsonb as errors, null::json as progress, null::json as result,
       null::timestamptz as created_at, null::timestamptz as run_at, null::timestamptz as started_at,
       null::timestamptz as finished_at, null::timestamptz as updated_at, null::timestamptz as expires_at,
       null::text as schedule, null::timestamptz as tick;

-- Version 1 created its functions, views and types in its migration. They are named here
-- with their arguments, because the schema may also hold the application's own functions.
do $$
declare
    v_inserts    oid[];
    v_insert     oid;
    v_arguments  text;
    v_dependents text[];
    v_definition text;
begin
    if to_regprocedure('put(jsonb, text)') is null then
        return; -- a new schema has none of them
    end if;
    drop function find(bigint[]);
    drop view live_job, past_job;
    drop function
        add_tally(bigint, text[], bigint[], bigint[]), advance_lines(text[], text[]),
        behind(text, text[], smallint[], timestamptz[], bigint[]), cancel_jobs(bigint[], text[]),
        candidates(text[], text[], text[]), census(), check_lease(bigint, int),
        claim(bigint, int, bigint, text[], bigint, boolean, text[], int[], int[], int[], smallint[], timestamptz[], bigint[]),
        claim_fair(bigint, int, bigint, text[], bigint, text, int, smallint[], timestamptz[], bigint[]),
        complete(bigint[], bigint, text[], bigint, bigint), delete_jobs(bigint[], text[]), due_in(text, text[], bigint),
        evict(bigint[], boolean), expire(bigint[]), failures(), finish(tid[], text, interval, bigint[], bigint[]),
        fire(text, bigint, timestamptz, timestamptz[], timestamptz), first_due(text),
        first_in_lane(text, smallint, text[], timestamptz, bigint, timestamptz), fitting(int[], bigint),
        full_groups(queue_setting, text), grouped_due(text, timestamptz), head_of(text, text),
        heartbeat(bigint, text[], bigint[], bigint[]), held_groups(text), id_below(text, bigint, int), is_active(bigint),
        leave(bigint, boolean, text[], bigint[], bigint[]), lock_jobs(bigint[], text[]),
        log_starts(text, text[], interval, timestamptz), maintain(bigint, text[], timestamptz),
        make_ready(bigint[], timestamptz), micros(bigint), next_due(text, text[], timestamptz, timestamptz), note(json),
        open_attempt(bigint, bigint), park(text, smallint, text[], bigint[], timestamptz[], timestamptz),
        parking(text, timestamptz), part(text, text), past_census(),
        pick(text, smallint, text[], text[], int[], bigint[], int, int, timestamptz, bigint, timestamptz, bigint),
        prune(timestamptz, timestamptz), put(jsonb, text), queue_lock(text), queue_names(),
        rate_room(text, text, int, interval, timestamptz), reconcile(bigint, int, bigint[], bigint[]),
        record(bigint, bigint, bigint[], bigint[], tid[], bigint[], bigint[], text[], bigint[], text[], text[]),
        refuse_commit(), reply_budget(), rescue(), retry_jobs(bigint[], text[]),
        review_schedules(bigint, text[], timestamptz), rewind(), running_jobs(), sample_size(regclass),
        set_progress(bigint, bigint, text), set_schedule(text, text, text, int, jsonb, text, timestamptz, bigint),
        settle(bigint[], text[], bigint[], text[], text[], interval), settle_all(bigint[], text, text),
        start(tid[], bigint, bigint, bigint, timestamptz), state_of(text, timestamptz, int),
        survey(text[], text[], text[], int[], int[], smallint[], timestamptz[], bigint[], timestamptz), sweep(timestamptz),
        take_turns(queue_setting, text, smallint, text[], jsonb, int, text, bigint, timestamptz, bigint, bigint, bigint, bigint, timestamptz),
        tidy_groups(bigint, timestamptz), unpark(text, timestamptz), unpark_stale(text, bigint), upkeep_budget(),
        utc(timestamptz), wake(text), walk(queue_setting, text, smallint, text[], jsonb, text, text, int, timestamptz),
        weight(text, text, jsonb);
    drop type lap, claimed;

    -- The function insert gains parameters, which makes it another function. Users' rules
    -- and BEGIN ATOMIC functions are bound to the old one, so they are defined again once
    -- the new one exists. The routines give that its body.
    v_inserts := array(
        select format('insert(text, %s, text, int, interval, timestamptz, int, interval, jsonb, text, text, interval, interval)',
                      payload)::regprocedure
        from unnest('{text, json, jsonb}'::text[]) payload);
    v_dependents := array(
        select distinct case classid when 'pg_proc'::regclass then pg_get_functiondef(objid)
                        else regexp_replace(pg_get_ruledef(objid), '^CREATE', 'CREATE OR REPLACE') end
        from pg_depend
        where refclassid = 'pg_proc'::regclass and refobjid = any(v_inserts)
          and classid in ('pg_proc'::regclass, 'pg_rewrite'::regclass));
    foreach v_insert in array v_inserts loop
        v_arguments := pg_get_function_arguments(v_insert);
        execute format('alter function %s rename to insert_v1', v_insert::regprocedure);
        execute format('create function insert(%s, max_wait interval default null, tags text[] default null, '
            'after bigint[] default null, after_end bigint[] default null, before bigint default null) '
            'returns bigint return null::bigint', v_arguments);
    end loop;
    foreach v_definition in array v_dependents loop
        execute v_definition;
    end loop;
    foreach v_insert in array v_inserts loop
        execute format('drop function %s', v_insert::regprocedure);
    end loop;
end
$$;

-- Version 1's statements take these locks in this order.
lock tally, unique_window, job, history, queue_setting, lease;
alter table job rename to job_v1;
alter index job_pkey rename to job_v1_pkey;

---------------------------------------------------------------------------------
-- Tables. None has a CHECK constraint or a foreign key, because PostgreSQL pays
-- for those in every statement. The routines are the only writers.

-- What the insert said. Only Debounce and Retry change a row.
create table job (
    id           bigint not null default nextval('job_id'),
    created_at   timestamptz not null,
    expires_at   timestamptz,
    tick         timestamptz,
    max_attempts integer not null,
    priority     smallint not null,
    debounced    boolean not null default false,
    superseded   boolean,       -- true once a newer job with its Debounce key has run
    queue        text collate "C" not null,
    kind         text collate "C" not null,
    grp          text collate "C",
    payload      text not null, -- JSON kept as text, so that its bytes stay as given
    metadata     jsonb,
    schedule     text,
    unique_key   bytea          -- of Unique or Debounce
) with (autovacuum_vacuum_scale_factor = 0.05);

do $$
begin
    alter table job alter payload set compression lz4; -- several times faster than the default
exception when feature_not_supported then
    null;
end
$$;

-- A job's id is in exactly one of the five state tables below. In all of them,
-- run_at is when the job is or last was due, and started_at is when its latest
-- attempt began. changed_at is null until something other than a claim changes
-- the job or adds to it, so a claim need not look in the side tables of a job without it.

-- Jobs that a claim can take once they are due. The row repeats the columns of job
-- that a claim searches by.
create table waiting (
    id           bigint not null,
    run_at       timestamptz not null,
    started_at   timestamptz,
    changed_at   timestamptz,
    expires_at   timestamptz,
    parked_until timestamptz,      -- for a grouped job that claims need not look at yet
    attempt      integer not null default 0,
    replacements integer not null default 0, -- how often Debounce has changed the row; see the primary key
    bytes        integer not null, -- what the job adds to a claim's reply
    priority     smallint not null,
    has_key      boolean not null,
    max_batch    smallint,         -- the largest batch that it may be part of, if there is a limit
    queue        text collate "C" not null,
    kind         text collate "C" not null,
    grp          text collate "C"
) with (
    autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 10000,
    autovacuum_vacuum_cost_delay = 0,
    vacuum_index_cleanup = on,
    vacuum_truncate = off -- truncating takes a lock that would stall inserts
);

-- Jobs that wait for other jobs, a signal or a time.
create table blocked (
    id         bigint not null,
    run_at     timestamptz not null,
    started_at timestamptz,
    changed_at timestamptz,
    expires_at timestamptz,
    wake_at    timestamptz,      -- when its sleep or its wait for a signal ends
    attempt    integer not null,
    awaits     text not null,    -- jobs, signal, time, or only its key
    signal     text collate "C",
    queue      text collate "C" not null,
    grp        text collate "C"
) with (autovacuum_vacuum_scale_factor = 0.05, vacuum_truncate = off);

create table running (
    id               bigint not null,
    run_at           timestamptz not null,
    started_at       timestamptz not null,
    lease_id         bigint not null, -- the pool that runs it, or 0 for a SQL worker
    token            bigint not null, -- the claim that owns it
    changed_at       timestamptz,
    seq              bigint,          -- that claim's number, if it was made under a concurrency limit
    deadline         timestamptz,     -- by which a SQL worker must end or extend it
    attempt          integer not null,
    has_key          boolean not null,
    in_batch         boolean not null default false, -- the jobs of its claim are one call of a batch handler
    cancel_requested boolean not null default false,
    queue            text collate "C" not null,
    grp              text collate "C"
) with (
    autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 10000,
    autovacuum_vacuum_cost_delay = 0,
    vacuum_index_cleanup = on,
    vacuum_truncate = off
);

-- Jobs that have failed for good. They stay until they are retried or deleted.
create table failed (
    id          bigint not null,
    run_at      timestamptz not null,
    started_at  timestamptz,
    finished_at timestamptz not null,
    attempt     integer not null,
    queue       text collate "C" not null,
    grp         text collate "C"
) with (vacuum_truncate = off);

-- Completed and cancelled jobs. They stay for their queue's retention.
create table done (
    id          bigint not null,
    run_at      timestamptz not null,
    started_at  timestamptz,
    finished_at timestamptz not null,
    attempt     integer not null,
    cancelled   boolean not null,
    queue       text collate "C" not null,
    result      text
) with (autovacuum_vacuum_scale_factor = 0.05);

-- Which jobs entered done, and when; pruning reads it oldest first. One row for a
-- batch of jobs costs much less than an index entry for each job would.
create table done_log (
    finished_at timestamptz not null,
    queue       text collate "C" not null,
    ids         bigint[] not null
) with (autovacuum_vacuum_scale_factor = 0.05);

alter table done_log replica identity full; -- in a publication, a table with no key refuses every delete

-- What attempts left behind. A job that completes at its first attempt has no row.
create table job_detail (
    id       bigint not null,
    snoozes  integer not null default 0,
    crashes  smallint not null default 0,
    setbacks smallint not null default 0, -- times in a row that an error of the library's gave its attempt back
    max_batch smallint,                  -- halved each time a batch that it was in failed
    errors   jsonb,
    progress text
) with (autovacuum_vacuum_scale_factor = 0.05);

-- Who holds each unique key. A key of UniqueFor lasts until a time. Any other lasts
-- until its job ends, and then passes to next_id, which is blocked meanwhile.
create table job_key (
    job_id  bigint not null,
    next_id bigint,
    until   timestamptz,
    key     bytea not null
) with (autovacuum_vacuum_scale_factor = 0.05, vacuum_truncate = off);

-- Which job waits for which. counted_as is the state of depends_on that the dependant's
-- count includes: unfinished, completed, failed or cancelled.
create table dependency (
    job_id     bigint not null,
    depends_on bigint not null,
    round      integer not null,
    after_end  boolean not null, -- any end will do, and not only a completion
    counted_as text not null,
    primary key (job_id, round, depends_on)
) with (fillfactor = 50, autovacuum_vacuum_scale_factor = 0.05); -- room to change counted_as within the page

create index dependency_dependants on dependency (depends_on);

-- How far each dependant's dependencies have got. The row with the highest seq holds.
create table dependency_count (
    job_id       bigint not null,
    seq          bigint not null,
    cancelled_by bigint,           -- a cancelled dependency that had to complete
    round        integer not null,
    total        integer not null default 0,
    completed    integer not null default 0,
    failed       integer not null default 0,
    cancelled    integer not null default 0,
    unmet        integer not null default 0,
    after_end    boolean not null, -- the rule for dependencies that are added with Before
    released     boolean not null default false,
    primary key (job_id, seq)
) with (autovacuum_vacuum_scale_factor = 0.05);

-- Jobs, and signals, whose consequences for blocked jobs upkeep has to look at.
create table recheck (
    seq    bigint primary key default nextval('claim_seq'),
    job_id bigint,
    signal text collate "C"
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, vacuum_truncate = off);

-- The job to insert if another fails for good or expires.
create table follow_up (
    job_id  bigint primary key,
    spec    jsonb not null,
    payload text not null
);

create table job_tag (
    job_id bigint not null,
    tag    text collate "C" not null,
    primary key (job_id, tag)
) with (autovacuum_vacuum_scale_factor = 0.05);

create index job_tag_jobs on job_tag (tag, job_id);

-- The durable steps of handlers. The columns from awaits on describe a step that waits.
create table step (
    job_id      bigint not null,
    started_at  timestamptz not null,
    finished_at timestamptz,
    name        text collate "C" not null,
    value       text,
    awaits      text, -- jobs, signal or time
    signal      text collate "C",
    deadline    timestamptz,
    job_ids     bigint[],
    primary key (job_id, name)
) with (autovacuum_vacuum_scale_factor = 0.05);

-- The waits that a signal must be copied to before it is pruned.
create index step_signal on step (signal) where signal is not null and finished_at is null;

create table sent_signal (
    sent_at timestamptz not null,
    name    text collate "C" primary key,
    value   text not null
);

create index sent_signal_age on sent_signal (sent_at);

create table subscription (
    kind       text collate "C" not null,
    name       text collate "C" not null,
    options    jsonb not null, -- the fields of a job's spec that it overrides
    created_at timestamptz not null,
    primary key (kind, name)
);

-- The SQL workers that have lately asked for jobs, by their role and application_name.
create table sql_worker (
    queue      text collate "C" not null,
    name       text not null,
    kinds_hash bigint not null,
    kinds      text[], -- null for all
    seen_at    timestamptz not null,
    primary key (queue, name, kinds_hash)
);

-- How long each queue's done jobs are kept. A row outlives the pools that set it.
create table retention (
    queue      text collate "C" primary key,
    keep       interval not null,
    changed_at timestamptz not null
);

-- Pools that leave jobs of these kinds waiting, for want of a connection.
create table connection_shortage (
    lease_id  bigint primary key,
    until     timestamptz not null,
    max_conns integer not null,
    kinds     text[] not null
);

-- The revision of the functions and views that are installed.
create table routine_revision (
    revision integer primary key
);

-- The kinds that the pulls counted in a row asked for. It is null if only pools wrote the row.
alter table tally add pull_kinds text[];

-- The tally is now by kind too. waited and ran count attempts by how long they waited after falling
-- due, and how long they ran: element i counts the durations under 2^(i-1) ms that fit no earlier one.
alter table tally add kind text collate "C" not null default '', add cancelled bigint not null default 0,
    add waited bigint[], add ran bigint[],
    drop constraint tally_pkey, add primary key (minute, queue, kind, writer);

alter table schedule add last_job_id bigint; -- of its latest tick
alter table lease add last_report bigint not null default 0; -- the latest of its reports that the tally includes
alter table lease add batches jsonb;         -- for each kind whose batches linger: their size, and for how long

-- Limits of single groups, which replace their queue's. Null means that the queue's applies.
create table group_setting (
    queue       text collate "C" not null,
    grp         text collate "C" not null,
    concurrency integer,
    rate        integer,
    rate_per    interval,
    weight      integer, -- how many jobs it gets in each turn; null for 1
    primary key (queue, grp)
);

alter table queue_setting drop limited, add has_group_settings boolean not null default false;
alter table queue_setting add limited boolean not null generated always as
    (ordered or has_group_settings or coalesce(concurrency, group_concurrency, rate, group_rate) is not null) stored;

-- The running jobs that have no seq, because they began before the queue had its limit.
-- And, by priority, how many more jobs the group that was served last may take in its turn.
alter table turn add unnumbered bigint[], add credit integer[];
delete from turn;

-- Where claims start reading a group that has many dead index entries. Rows are only added,
-- and of a group's rows the last in group_cursor_latest holds.
create table group_cursor (
    until    timestamptz not null,
    after_at timestamptz not null,
    after_id bigint not null,
    kinds    bigint not null, -- a hash, as in turn
    priority smallint not null,
    queue    text collate "C" not null,
    grp      text collate "C" not null
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000);

alter table group_cursor replica identity full;
create index group_cursor_latest on group_cursor (queue, kinds, priority, grp, until, after_at, after_id);
create index group_cursor_until on group_cursor (until);

-- Who makes a claim, and what it can run.
create type _claimer as (
    lease    bigint,
    epoch    integer,     -- null for a client that is not a pool
    token    bigint,
    kinds    text[],      -- null for all
    tx_kinds text[],      -- those whose handlers need a connection each
    linger   bigint,      -- in microseconds; not null if the jobs of each queue are for one call of a batch handler
    deadline timestamptz  -- for a SQL worker
);

-- A claim returns a row for each job, and then one that has only a trailer.
create type _claimed as (
    id bigint, queue text, kind text, grp text, priority smallint, attempt integer, max_attempts integer,
    run_at bigint, created_at bigint, payload text, metadata text, extra text, row_id tid, trailer text
);

---------------------------------------------------------------------------------
-- Copy the jobs

-- A process of version 1 cannot record the outcomes of the jobs that it is running.
-- They are rescued when its lease expires, so each must have an attempt left.
insert into job (id, created_at, expires_at, tick, max_attempts, priority, debounced, queue, kind, grp, payload,
                 metadata, schedule, unique_key)
select id, created_at, expires_at, tick, max_attempts, priority, debounced, queue, kind, grp, payload,
       metadata, schedule, unique_key
from history
union all
select id, created_at, expires_at, tick, greatest(max_attempts, case when state = 'running' then attempt + 1 end),
       priority, debounced, queue, kind, grp, payload, metadata, schedule, unique_key
from job_v1;

insert into job_detail (id, snoozes, crashes, errors, progress)
select id, snoozes, 0, errors, progress from history where snoozes > 0 or num_nonnulls(errors, progress) > 0
union all
select id, snoozes, crashes, errors, progress from job_v1 where snoozes > 0 or num_nonnulls(errors, progress) > 0;

insert into waiting (id, run_at, started_at, changed_at, expires_at, parked_until, attempt, bytes, priority, has_key,
                     max_batch, queue, kind, grp)
select id, run_at, started_at, changed_at, expires_at, wake_at, attempt,
       octet_length(payload) + coalesce(octet_length(metadata::text), 0) + coalesce(octet_length(progress), 0)
           + coalesce(octet_length(errors::text), 0),
       priority, unique_key is not null, case when attempt + 1 >= max_attempts then 1 end, queue, kind, grp
from job_v1 where state = 'waiting';

insert into running (id, run_at, started_at, lease_id, token, changed_at, attempt, has_key, cancel_requested, queue, grp)
select id, run_at, started_at, lease_id, token, changed_at, attempt, unique_key is not null, cancel_requested, queue, grp
from job_v1 where state = 'running';

insert into failed (id, run_at, started_at, finished_at, attempt, queue, grp)
select id, run_at, started_at, changed_at, attempt, queue, grp from job_v1 where state = 'failed';

insert into done (id, run_at, started_at, finished_at, attempt, cancelled, queue, result)
select id, run_at, started_at, finished_at, attempt, state = 'cancelled', queue, result from history;

-- Version 1 took the key from a debounced job when it started. Such a job stays without
-- one, so it holds back no other job.
insert into job_key (key, job_id, until)
select key, job_id, until from unique_window
union all
select unique_key, id, null from job_v1 where unique_key is not null and state in ('waiting', 'running');

-- A queue's retention is that of its pools. If they have all been stopped for the
-- upgrade, it is what the job that they completed last was given.
insert into retention (queue, keep, changed_at)
select queue, max(keep), now() from lease, jsonb_object_keys(queues) queue where not pull and not revoked group by queue;

insert into retention (queue, keep, changed_at)
select distinct on (queue) queue, extract(epoch from keep_until - finished_at) * interval '1 second', now()
from history where queue not in (select queue from retention)
order by queue, state = 'completed' desc, finished_at desc;

-- Version 1 gave each job its own time to be pruned. A job is logged late enough
-- that its queue's present retention does not prune it before that time.
insert into done_log (queue, finished_at, ids)
select queue, max(logged_at), array_agg(id)
from (
    select *, row_number() over (partition by queue order by logged_at) / 200 as batch
    from (select queue, id, greatest(finished_at, keep_until - keep) as logged_at
          from history join retention using (queue)) h
) h
group by queue, batch, date_bin('1 minute', logged_at, 'epoch');

drop table job_v1, history, unique_window;

---------------------------------------------------------------------------------
-- Indexes, which are quicker to build once the rows are in

alter table job add primary key (id);
create index job_scheduled on job (schedule, id) where schedule is not null;
create index job_debounced on job (unique_key, id) where debounced;

-- An id has one row. But to check that a key is unique, PostgreSQL visits every dead version with
-- the same key. Under an old snapshot, each debounced insert would then cost more than the last.
alter table waiting add primary key (id, replacements);
-- In an index that ends in id no two jobs are equal, so looking for duplicates to merge would be wasted.
-- Jobs with no group, in the order of a claim.
create index waiting_due on waiting (queue, priority, run_at, id) with (deduplicate_items = off) where grp is null;
create index waiting_expiry on waiting (expires_at) where expires_at is not null;
-- Grouped jobs that are due, for the walk from group to group. 81_group_indexes.sql explains these two.
create index waiting_group_due on waiting (queue, priority, grp desc, run_at, id)
    with (deduplicate_items = off) where grp is not null and parked_until is null;
create index waiting_group_kind on waiting (hashtextextended(queue, priority), hashtextextended(kind, 0), grp desc, run_at, id)
    with (deduplicate_items = off) where grp is not null and parked_until is null;
-- Grouped jobs that are kept out of that walk: not yet due, over their group's rate,
-- or, with no end time, behind another job of an ordered group.
create index waiting_parked on waiting (queue, parked_until, grp, id) with (deduplicate_items = off) where parked_until is not null;
-- Each group's jobs in the order of their ids: its line.
create index waiting_line on waiting (queue, grp, id) where grp is not null;

alter table blocked add primary key (id);
create index blocked_expiry on blocked (expires_at) where expires_at is not null;
create index blocked_wake on blocked (wake_at) where wake_at is not null;
create index blocked_signal on blocked (signal) where signal is not null;
create index blocked_line on blocked (queue, grp, id) where grp is not null;

alter table running add primary key (id);
create index running_counted on running (queue, seq) where seq is not null;
create index running_deadline on running (deadline) where deadline is not null;
create index running_cancelled on running (lease_id) where cancel_requested;

alter table failed add primary key (id);
create index failed_line on failed (queue, grp, id) where grp is not null;

alter table done add primary key (id);
create index done_log_age on done_log (queue, finished_at);

alter table job_detail add primary key (id);

alter table job_key add primary key (key);
create index job_key_until on job_key (until) where until is not null;

-- Until autovacuum came round, queries on the view jobs would be planned without
-- statistics. Empty tables are better off with the planner's guess than with a count of 0.
do $$
begin
    if exists (select from job) then
        analyze job (id, kind, queue), waiting, done (id, queue, finished_at, cancelled), failed, job_detail (id);
    end if;
end
$$;
