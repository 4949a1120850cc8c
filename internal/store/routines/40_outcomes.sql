-- The way out. An attempt or a job ends in _apply_outcomes, whoever decides it; the
-- commonest ending has a shortcut, _complete_running. Both finish by calling
-- _after_jobs_end, so all that follows from a job's end commits together with it.

-- Inserts the follow-ups of jobs that have failed for good or expired. An array holds at most 1 GiB,
-- so large ones go in several batches.
create or replace function @._insert_follow_ups(p_ids bigint[]) returns void
language plpgsql as $$
declare
    v_batch bigint[];
begin
    for v_batch in
        select array_agg(job_id) from (
            select job_id, sum(octet_length(payload) + octet_length(spec::text)) over (rows unbounded preceding) as bytes
            from @.follow_up where job_id = any(p_ids)) f
        group by bytes / (8 * @._reply_budget())
    loop
        perform @._insert_specs(array_agg(f.spec), array_agg(f.payload),
            array_agg(coalesce(j.metadata, '{}') || jsonb_build_object('queue.follow_up_for', f.job_id::text)))
        from (select * from @.follow_up where job_id = any(v_batch) offset 0) f,
            lateral (select metadata from @.job where id = f.job_id limit 1) j;
    end loop;
end
$$;

-- Does all that follows from the end of jobs. p_done are the completed and cancelled
-- ones, with their queues, and their groups unless none has one. p_failed are those
-- that have failed for good, and p_expired those of p_done that expired. p_keyed are
-- those of any sort that have a key.
create or replace function @._after_jobs_end(
    p_done bigint[], p_queues text[], p_groups text[], p_failed bigint[], p_expired bigint[], p_keyed bigint[], p_now timestamptz
) returns void
language plpgsql as $$
declare
    v_unkept text[];
    v_woken  bigint;
    v_update record;
    v_one_queue boolean := p_queues[1] collate "C" = all(p_queues); -- the usual case, which needs no grouping
begin
    if p_keyed is not null then
        perform @._release_keys(p_keyed);
    end if;

    -- Neither an alert nor a job that its handler inserted raises another alert.
    if p_failed is not null then
        perform @._insert_specs(array[a.spec], array[a.payload], f.metadata)
        from @.alert a, lateral (
            select array_agg(jsonb_build_object('queue.alert_for', id::text)) as metadata
            from @.job where id = any(p_failed) and metadata->'queue.alert_for' is null) f
        where a.one and f.metadata is not null;
    end if;
    if p_failed is not null or p_expired is not null then
        perform @._insert_follow_ups(p_failed || p_expired);
    end if;

    if p_done is not null or p_failed is not null then
        v_update := @._update_dependants(p_done || p_failed);
    end if;

    if p_done is null then
        return;
    end if;
    if exists (select from @.dependency_count where job_id = any(p_done)) then
        perform @._log_dependencies(p_done, p_now);
    end if;
    if p_groups is not null then
        perform @._leave_lines(p_queues, p_groups);
    end if;

    with by_queue as materialized (
        select p_queues[1] collate "C" as queue, p_done as ids where v_one_queue
        union all
        select queue, array_agg(id) from (select unnest(p_done) as id, unnest(p_queues) collate "C" as queue) d
        where not v_one_queue group by queue
    ), logged as (
        insert into @.done_log (finished_at, queue, ids)
        select p_now, queue, ids[first : first + @._done_log_batch() - 1] from by_queue, generate_series(1, cardinality(ids), @._done_log_batch()) first
    )
    select array_agg(queue) filter (where (select keep = '0' from @.retention where queue = q.queue)),
           -- Under limits, a job that ends frees a slot.
           count(@._wake(queue)) filter (where (select limited from @.queue_setting where name = q.queue))
    into v_unkept, v_woken
    from by_queue q;

    -- An old snapshot may not show the dependants that keep a job from being pruned.
    if v_unkept is not null and not @._snapshot_may_be_old() then
        perform @._prune_jobs(array(select id from unnest(p_done, p_queues) d(id, queue) where queue = any(v_unkept)), p_now, @._prune_budget());
    end if;
end
$$;

-- Completes running jobs that have no key, and returns how many. It looks for each only
-- in the place where its claim left it, which saves locking it first and an index
-- lookup. The id and the token must still match ("+ 0" keeps the planner off the primary key).
create or replace function @._complete_running(p_rows tid[], p_ids bigint[], p_tokens bigint[], p_results text[]) returns integer
language plpgsql as $$
declare
    v_now     timestamptz := clock_timestamp();
    v_ids     bigint[];
    v_queues  text[];
    v_groups  text[];
    v_grouped boolean;
begin
    with ended as (
        delete from @.running r using generate_series(1, cardinality(p_rows)) i
        where r.ctid = p_rows[i] and r.id + 0 = p_ids[i] and r.token = p_tokens[i] and not r.has_key
        returning i, r.id, r.run_at, r.started_at, r.attempt, r.queue, r.grp
    ), stored as (
        insert into @.done (id, run_at, started_at, finished_at, attempt, cancelled, queue, result)
        select id, run_at, started_at, v_now, attempt, false, queue, nullif(p_results[i], '') from ended
    )
    select array_agg(id), array_agg(queue), array_agg(grp), count(grp) > 0 into v_ids, v_queues, v_groups, v_grouped from ended;
    perform @._after_jobs_end(v_ids, v_queues, case when v_grouped then v_groups end, null, null, null, v_now);
    return coalesce(cardinality(v_ids), 0);
end
$$;

-- Moves each job on by its verdict. The caller has locked the jobs and their keys.
--   complete  the job is done
--   retry     the attempt failed; run again after the delay, if attempts remain
--   crash     the same, for an attempt whose process was lost
--   fail      no more attempts
--   snooze    run again after the delay, with the attempt given back
--   release   the attempt was interrupted; give it back
--   suspend   give it back, and block the job until the step that its result names is over
--   cancel    never run again
--   expire    the same, because its time is up
-- Only the last two apply to a job that is not running.
-- With a delay of null or -1, the job keeps its place in the queue. An error is a
-- model.Failure as JSON, or ''. If that is the failure of a batch, it gives the job's new max_batch.
--
-- A release that has an error is a setback: the library could not run the handler's
-- transaction. That usually passes, so the job shows the error, and waits a second
-- before its next try, only from the third setback in a row.
create or replace function @._apply_outcomes(p_ids bigint[], p_verdicts text[], p_delays bigint[], p_errors text[], p_results text[])
returns void
language plpgsql as $$
declare
    v_now     timestamptz := clock_timestamp();
    v_done    bigint[];
    v_queues  text[];
    v_groups  text[];
    v_failed  bigint[];
    v_expired bigint[];
    v_waiters bigint[];
    v_steps   text[];
    v_keyed   bigint[];
    v_keys    bytea[];
    v_wake    text[];
    v_behind  boolean;
begin
    with outcome as materialized (
        select o.id, o.verdict, nullif(o.result, '') as result, s.stored_in, s.started_at, j.queue, j.grp, j.unique_key, j.debounced,
               case when o.verdict = 'complete' then 'completed'
                    when o.verdict in ('cancel', 'expire') or s.cancel_requested then 'cancelled'
                    when o.verdict = 'fail' or o.verdict in ('retry', 'crash') and s.attempt >= j.max_attempts then 'failed'
                    else 'waiting'
               end as state,
               case when n.setbacks >= 3 then v_now + interval '1 second'
                    when o.delay >= 0 and (o.verdict = 'snooze' or s.attempt < j.max_attempts) then v_now + @._micros(o.delay)
                    else s.run_at
               end as run_at,
               s.attempt - (o.verdict in ('snooze', 'release', 'suspend'))::integer as attempt,
               n.setbacks, n.setbacks <> j.setbacks as setbacks_changed,
               case when o.error <> '' and n.setbacks not in (1, 2)
                    then o.error::jsonb - 'max_batch' || jsonb_build_object('attempt', s.attempt, 'at', @._utc(v_now)) end as error,
               (nullif(o.error, '')::jsonb->'max_batch')::smallint as max_batch
        from unnest(p_ids, p_verdicts, p_delays, p_errors, p_results) o(id, verdict, delay, error, result),
            lateral (select stored_in, run_at, started_at, attempt, cancel_requested from @._job_state where id = o.id limit 1) s,
            lateral (select queue, grp, max_attempts, unique_key, debounced, setbacks from @._job_data where id = o.id limit 1) j,
            lateral (select case when o.verdict = 'release' and o.error <> '' then least(j.setbacks + 1, 100) else 0 end as setbacks) n
    ),
    from_running as (delete from @.running where id = any(p_ids)),
    from_waiting as (delete from @.waiting where id = any(array(select id from outcome where stored_in = 'waiting'))),
    from_blocked as (delete from @.blocked where id = any(array(select id from outcome where stored_in = 'blocked'))),
    from_failed as (delete from @.failed where id = any(array(select id from outcome where stored_in = 'failed'))),
    to_done as (
        insert into @.done (id, run_at, started_at, finished_at, attempt, cancelled, queue, result)
        select id, run_at, started_at, v_now, attempt, state = 'cancelled', queue, case when state = 'completed' then result end
        from outcome where state in ('completed', 'cancelled')
    ),
    to_failed as (
        insert into @.failed (id, run_at, started_at, finished_at, attempt, queue, grp)
        select id, run_at, started_at, v_now, attempt, queue, grp from outcome where state = 'failed'
    ),
    to_waiting as (
        insert into @.waiting (id, run_at, started_at, changed_at, attempt, expires_at, parked_until, bytes, priority, has_key,
                               max_batch, queue, kind, grp)
        select o.id, o.run_at, o.started_at, v_now, o.attempt, w.expires_at, w.parked_until,
               w.bytes + coalesce(pg_column_size(o.error), 0), w.priority, w.has_key, least(w.max_batch, o.max_batch), w.queue, w.kind, w.grp
        from outcome o, @._waiting_columns(o.id, o.run_at, o.attempt) w where o.state = 'waiting'
    ),
    detail as (
        insert into @.job_detail as d (id, snoozes, crashes, setbacks, max_batch, errors)
        select id, (verdict = 'snooze')::integer, (verdict = 'crash')::integer, setbacks, max_batch,
               case when error is not null then jsonb_build_array(error) end
        from outcome where verdict in ('snooze', 'crash') or setbacks_changed or error is not null
        on conflict (id) do update
        set snoozes = least(d.snoozes + excluded.snoozes, 2000000000), crashes = least(d.crashes + excluded.crashes, 100),
            setbacks = excluded.setbacks, max_batch = least(d.max_batch, excluded.max_batch),
            -- The first error and the latest 49 are kept.
            errors = case when excluded.errors is null then d.errors
                          when jsonb_array_length(d.errors) >= 50 then (d.errors - 1) || excluded.errors
                          else coalesce(d.errors, '[]') || excluded.errors end
    )
    select array_agg(id) filter (where state in ('completed', 'cancelled')),
           array_agg(queue) filter (where state in ('completed', 'cancelled')),
           case when count(grp) > 0 then array_agg(grp) filter (where state in ('completed', 'cancelled')) end,
           array_agg(id) filter (where state = 'failed'), array_agg(id) filter (where verdict = 'expire'),
           array_agg(id) filter (where state = 'waiting' and verdict = 'suspend'),
           array_agg(result) filter (where state = 'waiting' and verdict = 'suspend'),
           array_agg(id) filter (where state <> 'waiting' and unique_key is not null),
           array_agg(unique_key) filter (where state = 'waiting' and debounced),
           array_agg(distinct queue) filter (where state in ('waiting', 'failed')),
           bool_or(state = 'waiting' and run_at < v_now and verdict <> 'suspend')
    into v_done, v_queues, v_groups, v_failed, v_expired, v_waiters, v_steps, v_keyed, v_keys, v_wake, v_behind
    from outcome;

    if v_waiters is not null then
        perform @._suspend_jobs(v_waiters, v_steps);
    end if;
    perform @._after_jobs_end(v_done, v_queues, v_groups, v_failed, v_expired, v_keyed, v_now);
    if v_keys is not null then
        perform @._supersede_retries(v_keys);
    end if;
    if v_behind then
        perform @._wake_all();
    elsif v_wake is not null then
        perform @._wake(queue) from unnest(v_wake) queue;
    end if;
end
$$;

-- _apply_outcomes with the same verdict, and the same reason if any, for every job.
create or replace function @._end_all(p_ids bigint[], p_verdict text, p_reason text) returns void
language plpgsql as $$
declare
    v_count integer[] := array[cardinality(p_ids)];
begin
    if cardinality(p_ids) > 0 then
        perform @._apply_outcomes(p_ids, array_fill(p_verdict, v_count), null,
            case when p_reason is not null then array_fill(json_build_object('message', p_reason)::text, v_count) end, null);
    end if;
end
$$;

-- Records a pool's outcomes. The token fences each one: an attempt that has lost its
-- job matches no row. Jobs that someone else has locked are skipped, so that they
-- neither hold up the batch nor deadlock it, and their ids are returned.
--
-- Completions, the usual case, come in arrays of their own (p_done_*), and the other
-- outcomes in those that follow.
create or replace function @._record_outcomes(
    p_lease bigint, p_done_rows tid[], p_done_ids bigint[], p_done_tokens bigint[], p_done_results text[],
    p_ids bigint[], p_tokens bigint[], p_verdicts text[], p_delays bigint[], p_errors text[], p_steps text[]
) returns bigint[]
language plpgsql @pinned_plans set lock_timeout = '20ms' as $$
declare
    -- Marks this backend as the lease's, to be ended if the client goes silent.
    v_marked boolean := pg_try_advisory_xact_lock_shared(@._owner_lock(p_lease));
    v_count  integer := 0;
    v_locked bigint[];
begin
    if cardinality(p_done_ids) > 0 then
        begin
            v_count := @._complete_running(p_done_rows, p_done_ids, p_done_tokens, p_done_results);
        exception when lock_not_available or deadlock_detected then
            null;
        end;
        if v_count = cardinality(p_done_ids) then
            p_done_ids := null;
        end if;
    end if;
    if p_done_ids is null and p_ids is null then
        return '{}';
    end if;

    with outcome as materialized (
        select o.*, exists (select from @.running where id = o.id and token = o.token for update skip locked)
                    and (not r.has_key or @._try_lock_keys(array[o.id]) <> '{}') as free
        from (
            select id, token, 'complete' as verdict, null::bigint as delay, null as error, result
            from unnest(p_done_ids, p_done_tokens, p_done_results) o(id, token, result)
            union all
            select * from unnest(p_ids, p_tokens, p_verdicts, p_delays, p_errors, p_steps)
        ) o, lateral (select has_key from @.running where id = o.id and token = o.token limit 1) r
    )
    select array_agg(id) filter (where free), array_agg(verdict) filter (where free), array_agg(delay) filter (where free),
           array_agg(error) filter (where free), array_agg(result) filter (where free), array_agg(id) filter (where not free)
    into p_ids, p_verdicts, p_delays, p_errors, p_done_results, v_locked
    from outcome;
    if p_ids is not null then
        perform @._apply_outcomes(p_ids, p_verdicts, p_delays, p_errors, p_done_results);
    end if;
    return coalesce(v_locked, '{}');
end
$$;
