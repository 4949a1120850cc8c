-- The way out. An attempt or a job ends in _apply_outcomes, whoever decides it; the
-- commonest ending has a shortcut, _complete_running. Both finish with the work of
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

-- Inserts the alerts for jobs that have failed for good. Neither an alert nor a job that its
-- handler inserted raises another alert.
create or replace function @._insert_alerts(p_ids bigint[]) returns void
language plpgsql as $$
begin
    perform @._insert_specs(array[a.spec], array[a.payload], f.metadata)
    from @.alert a, lateral (
        select array_agg(jsonb_build_object('queue.alert_for', id::text)) as metadata
        from @.job where id = any(p_ids) and metadata->'queue.alert_for' is null) f
    where a.one and f.metadata is not null;
end
$$;

-- Which of the rarer steps of _after_jobs_end the end of these jobs, in these queues, calls for.
-- A query costs more to start than to run, so asking this once is cheaper than trying each step.
create or replace function @._work_after_end(p_ids bigint[], p_queues text[]) returns table (step text, queue text)
language sql stable as $$
    (select 'update dependants', null from @.dependency where depends_on = any(p_ids) order by depends_on limit 1)
    union all
    (select 'log dependencies', null from @.dependency_count where job_id = any(p_ids) limit 1)
    union all
    select 'wake', name from @.queue_setting where name = any(p_queues) and limited -- a job that ends frees a slot
    union all
    select 'prune', queue from @.retention where queue = any(p_queues) and keep = '0'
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
    v_ended     bigint[] := p_done || p_failed;
    v_one_queue boolean := p_queues[1] collate "C" = all(p_queues);
    v_steps     text[];
    v_unkept    text[];
    v_woken     bigint;
begin
    if p_keyed is not null then
        perform @._mark_superseded(p_keyed), @._release_keys(p_keyed);
    end if;
    if p_failed is not null then
        perform @._insert_alerts(p_failed);
    end if;
    if p_failed is not null or p_expired is not null then
        perform @._insert_follow_ups(p_failed || p_expired);
    end if;

    if v_one_queue and cardinality(p_done) <= @._done_log_batch() then
        insert into @.done_log (finished_at, queue, ids) values (p_now, p_queues[1], p_done);
    elsif v_one_queue then
        insert into @.done_log (finished_at, queue, ids)
        select p_now, p_queues[1], p_done[first : first + @._done_log_batch() - 1]
        from generate_series(1, cardinality(p_done), @._done_log_batch()) first;
    elsif p_done is not null then
        insert into @.done_log (finished_at, queue, ids)
        select p_now, queue, ids[first : first + @._done_log_batch() - 1]
        from (select queue, array_agg(id) as ids from (select unnest(p_done) as id, unnest(p_queues) collate "C" as queue) d group by queue) q,
            generate_series(1, cardinality(ids), @._done_log_batch()) first;
    elsif p_failed is null then
        return;
    end if;

    select array_agg(step), array_agg(queue) filter (where step = 'prune'), count(@._wake(queue)) filter (where step = 'wake')
    into v_steps, v_unkept, v_woken
    from @._work_after_end(v_ended, case when v_one_queue then p_queues[:1] else p_queues end);

    if 'update dependants' = any(v_steps) or @._snapshot_may_be_old() then
        perform @._update_dependants(v_ended);
    end if;
    if 'log dependencies' = any(v_steps) and p_done is not null then
        perform @._log_dependencies(p_done, p_now);
    end if;
    if p_groups is not null then
        perform @._leave_lines(p_queues, p_groups);
    end if;
    -- An old snapshot may not show the dependants that keep a job from being pruned.
    if v_unkept is not null and not @._snapshot_may_be_old() then
        perform @._prune_jobs(array(select id from unnest(p_done, p_queues) d(id, queue) where queue = any(v_unkept)), p_now, @._prune_budget());
    end if;
end
$$;

-- _complete_running for one job; it says whether it completed it. A transactional handler pays
-- for a call with each job, and plain statements take much less time to start than those on arrays.
create or replace function @._complete_job(p_row tid, p_id bigint, p_token bigint, p_result text) returns boolean
language plpgsql as $$
declare
    v_now timestamptz := clock_timestamp();
    j     record;
begin
    delete from @.running where ctid = p_row and id + 0 = p_id and token = p_token and not has_key
    returning run_at, started_at, attempt, queue, grp into j;
    if not found then
        return false;
    end if;
    insert into @.done (id, run_at, started_at, finished_at, attempt, cancelled, queue, result)
    values (p_id, j.run_at, j.started_at, v_now, j.attempt, false, j.queue, nullif(p_result, ''));

    perform from @._work_after_end(array[p_id], array[j.queue]);
    if found or j.grp is not null or @._snapshot_may_be_old() then
        perform @._after_jobs_end(array[p_id], array[j.queue], nullif(array[j.grp], '{null}'), null, null, null, v_now);
    else -- this is all that _after_jobs_end would do
        insert into @.done_log (finished_at, queue, ids) values (v_now, j.queue, array[p_id]);
    end if;
    return true;
end
$$;

-- Completes running jobs that have no key, and returns their positions in the arrays. It looks for
-- each only in the place where its claim left it, which saves locking it first and an index
-- lookup. The id and the token must still match ("+ 0" keeps the planner off the primary key).
create or replace function @._complete_running(p_rows tid[], p_ids bigint[], p_tokens bigint[], p_results text[]) returns integer[]
language plpgsql as $$
declare
    v_now       timestamptz := clock_timestamp();
    v_positions integer[];
    v_ids       bigint[];
    v_queues    text[];
    v_groups    text[];
begin
    if cardinality(p_rows) = 1 then
        return case when @._complete_job(p_rows[1], p_ids[1], p_tokens[1], p_results[1]) then array[1] else '{}' end;
    end if;
    with ended as (
        delete from @.running r using generate_series(1, cardinality(p_rows)) i
        where r.ctid = p_rows[i] and r.id + 0 = p_ids[i] and r.token = p_tokens[i] and not r.has_key
        returning i, r.id, r.run_at, r.started_at, r.attempt, r.queue, r.grp
    ), stored as (
        insert into @.done (id, run_at, started_at, finished_at, attempt, cancelled, queue, result)
        select id, run_at, started_at, v_now, attempt, false, queue, nullif(p_results[i], '') from ended
    )
    select array_agg(i), array_agg(id), array_agg(queue), case when count(grp) > 0 then array_agg(grp) end
    into v_positions, v_ids, v_queues, v_groups from ended;
    perform @._after_jobs_end(v_ids, v_queues, v_groups, null, null, null, v_now);
    return coalesce(v_positions, '{}');
end
$$;

-- Moves each job on by its verdict, and returns the states that they are left in. The caller has
-- locked the jobs and their keys.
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
-- With a null delay, the job keeps its place in the queue. An error is a model.Failure
-- as JSON, or ''. If that is the failure of a batch, it gives the job's new max_batch.
--
-- A release that has an error is a setback: the library could not run the handler's
-- transaction. That usually passes, so the job shows the error, and waits a second
-- before its next try, only from the third setback in a row.
create or replace function @._apply_outcomes(p_ids bigint[], p_verdicts text[], p_delays bigint[], p_errors text[], p_results text[])
returns text[]
language plpgsql as $$
declare
    v_now     timestamptz := clock_timestamp();
    v_at      jsonb := jsonb_build_object('at', @._utc(v_now));
    v_states  text[];
    v_not_running bigint[];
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
        select o.id, s.started_at, j.expires_at, s.stored_in = 'running' as was_running,
               n.state in ('completed', 'cancelled') as is_done, n.state = 'failed' as is_failed,
               n.state not in ('completed', 'cancelled', 'failed') as runs_again,
               case when n.setbacks >= 3 then v_now + interval '1 second'
                    when o.delay is not null and (o.verdict = 'snooze' or o.verdict in ('retry', 'crash') and s.attempt < j.max_attempts)
                    then v_now + @._micros(o.delay)
                    else s.run_at
               end as run_at,
               s.attempt - (o.verdict in ('snooze', 'release', 'suspend'))::integer as attempt,
               n.setbacks, n.setbacks <> j.setbacks as setbacks_changed, j.max_attempts, j.bytes, j.priority, j.debounced,
               least(j.max_batch, (o.failure->'max_batch')::smallint) as max_batch,
               o.verdict, n.state, j.queue, j.kind, j.grp, j.unique_key, o.result,
               case when o.failure is not null and n.setbacks not in (1, 2)
                    then o.failure - 'max_batch' || jsonb_set(v_at, '{attempt}', to_jsonb(s.attempt)) end as error
        from (select unnest(p_ids) as id, unnest(p_verdicts) collate "C" as verdict, unnest(p_delays) as delay,
                     nullif(unnest(p_errors), '')::jsonb as failure, nullif(unnest(p_results), '') as result) o,
            lateral (select stored_in, run_at, started_at, attempt, cancel_requested from @._job_state where id = o.id limit 1) s,
            lateral (select expires_at, max_attempts, priority, debounced, queue, kind, grp, unique_key, setbacks, max_batch, bytes
                     from @._job_data where id = o.id limit 1) j,
            lateral (
                select case when o.verdict = 'complete' then 'completed'
                            when o.verdict in ('cancel', 'expire') or s.cancel_requested then 'cancelled'
                            when o.verdict = 'snooze' then 'scheduled'
                            when o.verdict = 'suspend' then 'blocked'
                            when o.verdict = 'release' then 'ready'
                            when o.verdict = 'fail' or s.attempt >= j.max_attempts then 'failed'
                            else 'retrying'
                       end collate "C" as state,
                       case when o.verdict = 'release' and o.failure is not null then least(j.setbacks + 1, 100) else 0 end as setbacks
                offset 0) n
    ),
    from_running as (delete from @.running where id = any(p_ids)),
    to_done as (
        insert into @.done (id, run_at, started_at, finished_at, attempt, cancelled, queue, result)
        select id, run_at, started_at, v_now, attempt, state = 'cancelled', queue, case when state = 'completed' then result end
        from outcome where is_done
    ),
    to_failed as (
        insert into @.failed (id, run_at, started_at, finished_at, attempt, queue, grp)
        select id, run_at, started_at, v_now, attempt, queue, grp from outcome where is_failed
    ),
    to_waiting as ( -- as by _waiting_columns, which would read the job again
        insert into @.waiting (id, run_at, started_at, changed_at, attempt, expires_at, parked_until, bytes, priority, has_key,
                               max_batch, queue, kind, grp)
        select id, run_at, started_at, v_now, attempt, expires_at, @._parked_until(grp, run_at), bytes + coalesce(pg_column_size(error), 0),
               priority, unique_key is not null, case when attempt + 1 >= max_attempts then 1 else max_batch end, queue, kind, grp
        from outcome where runs_again
    ),
    detail as (
        insert into @.job_detail as d (id, snoozes, crashes, setbacks, max_batch, errors)
        select id, (verdict = 'snooze')::integer, (verdict = 'crash')::integer, setbacks, max_batch,
               '[]'::jsonb || error
        from outcome where verdict in ('snooze', 'crash') or setbacks_changed or error is not null
        on conflict (id) do update
        set snoozes = least(d.snoozes + excluded.snoozes, 2000000000), crashes = least(d.crashes + excluded.crashes, 100),
            setbacks = excluded.setbacks, max_batch = excluded.max_batch,
            -- The first error and the latest 49 are kept.
            errors = case when excluded.errors is null then d.errors
                          when jsonb_array_length(d.errors) >= 50 then (d.errors - 1) || excluded.errors
                          else coalesce(d.errors, '[]') || excluded.errors end
    )
    select array_agg(state), array_agg(id) filter (where not was_running),
           array_agg(id) filter (where is_done), array_agg(queue) filter (where is_done),
           case when count(grp) > 0 then array_agg(grp) filter (where is_done) end,
           array_agg(id) filter (where is_failed), array_agg(id) filter (where verdict = 'expire'),
           array_agg(id) filter (where state = 'blocked'), array_agg(result) filter (where state = 'blocked'),
           array_agg(id) filter (where unique_key is not null and not runs_again), array_agg(unique_key) filter (where debounced and runs_again),
           array_agg(queue) filter (where not is_done), bool_or(runs_again and run_at < v_now and state <> 'blocked')
    into v_states, v_not_running, v_done, v_queues, v_groups, v_failed, v_expired, v_waiters, v_steps, v_keyed, v_keys, v_wake, v_behind
    from outcome;

    if v_not_running is not null then
        with from_waiting as (delete from @.waiting where id = any(v_not_running)),
             from_blocked as (delete from @.blocked where id = any(v_not_running))
        delete from @.failed where id = any(v_not_running);
    end if;
    if v_waiters is not null then
        perform @._suspend_jobs(v_waiters, v_steps);
    end if;
    if v_done is not null or v_failed is not null then
        perform @._after_jobs_end(v_done, v_queues, v_groups, v_failed, v_expired, v_keyed, v_now);
    end if;
    if v_keys is not null then
        perform @._supersede_retries(v_keys);
    end if;
    if v_behind then
        perform @._drop_group_cursors(v_wake), @._wake_all();
    elsif v_wake is not null then
        perform @._wake(queue) from (select unnest(v_wake) collate "C" as queue group by 1) q;
    end if;
    return v_states;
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
-- neither hold up the batch nor deadlock it.
--
-- Most outcomes are completions, which have an element in p_rows and no verdict, and the arrays
-- after p_tokens end at their last value. For the same reason, the result lists only the outcomes that
-- _complete_running did not store: their positions, and the states that their jobs are left in.
-- That is 'running' for a job that was skipped, or 'running with a key' if it has one, and '' for a job
-- that its attempt has lost.
create or replace function @._record_outcomes(
    p_lease bigint, p_ids bigint[], p_tokens bigint[], p_rows tid[], p_verdicts text[], p_delays bigint[], p_errors text[], p_results text[],
    out positions integer[], out states text[]
) language plpgsql @pinned_plans set lock_timeout = '20ms' as $$
declare
    -- Marks this backend as the lease's, to be ended if the client goes silent.
    v_marked    boolean := pg_try_advisory_xact_lock_shared(@._owner_lock(p_lease));
    v_completed integer[];
    v_free      integer[];
begin
    if p_rows is not null then
        begin
            v_completed := @._complete_running(p_rows, p_ids, p_tokens, p_results);
        exception when lock_not_available or deadlock_detected then
            null;
        end;
        if cardinality(v_completed) = cardinality(p_ids) then
            return;
        end if;
    end if;

    with outcome as materialized (
        select i, exists (
            select from (select id, has_key from @.running where id = p_ids[i] and token = p_tokens[i] offset 0 for update skip locked) r
            where not has_key or @._try_lock_keys(array[id]) <> '{}') as free
        from generate_series(1, cardinality(p_ids)) i where i not in (select unnest(v_completed))
    )
    select array_agg(i) filter (where free), array_agg(p_ids[i]) filter (where free),
           array_agg(coalesce(nullif(p_verdicts[i], ''), 'complete')) filter (where free), array_agg(p_delays[i]) filter (where free),
           array_agg(p_errors[i]) filter (where free), array_agg(p_results[i]) filter (where free), array_agg(i) filter (where not free),
           array_agg(coalesce((select case when has_key then 'running with a key' else 'running' end
                               from @.running where id = p_ids[i] and token = p_tokens[i]), '')) filter (where not free)
    into v_free, p_ids, p_verdicts, p_delays, p_errors, p_results, positions, states
    from outcome;
    if v_free is not null then
        positions := positions || v_free;
        states := states || @._apply_outcomes(p_ids, p_verdicts, p_delays, p_errors, p_results);
    end if;
end
$$;

-- _record_outcomes for the outcome of a job whose key has been locked at every try. It waits, so it
-- needs a connection that no other outcome is waiting for.
create or replace function @._record_after_key(
    p_lease bigint, p_ids bigint[], p_tokens bigint[], p_rows tid[], p_verdicts text[], p_delays bigint[], p_errors text[], p_results text[],
    out positions integer[], out states text[]
) language plpgsql @pinned_plans as $$
begin
    perform @._wait_for_key(p_ids, '2s');
    select * into positions, states from @._record_outcomes(p_lease, p_ids, p_tokens, p_rows, p_verdicts, p_delays, p_errors, p_results);
end
$$;
