-- Cancel, retry and delete. Each function takes ids and, unless null, the states that
-- those jobs must still be in once they are locked. It returns how many it changed.

-- Locks jobs, waiting for them if need be, and returns those that are in one of the states.
--
-- A job is locked by its state row, but that row can move to another table while we
-- look through them, so we look again until none is missed. Two callers that did so at
-- once could deadlock. Each therefore first locks the rows of job, which never move.
create or replace function @._lock_jobs(p_ids bigint[], p_states text[])
returns table (id bigint, stored_in text, state text)
language plpgsql as $$
#variable_conflict use_column
declare
    v_missed bigint[];
begin
    perform @._lock_keys(p_ids);
    p_ids := array(select id from @.job where id = any(p_ids) order by id for update);
    v_missed := p_ids;
    while v_missed <> '{}' loop
        v_missed := array(
            select id from @._job_state where id = any(v_missed)
            except (select id from (select id from @.waiting where id = any(v_missed) order by id for update) j)
            except (select id from (select id from @.blocked where id = any(v_missed) order by id for update) j)
            except (select id from (select id from @.running where id = any(v_missed) order by id for update) j)
            except (select id from (select id from @.failed where id = any(v_missed) order by id for update) j)
            except (select id from (select id from @.done where id = any(v_missed) order by id for update) j));
    end loop;
    return query
    select s.id, s.stored_in, s.state::text collate "default" from @._job_state s
    where s.id = any(p_ids) and (p_states is null or s.state = any(p_states));
end
$$;

-- A running job is only flagged. Its pool's next heartbeat sees that, and the job keeps
-- its slot and its key until the attempt has really ended.
create or replace function @._cancel_jobs(p_ids bigint[], p_states text[]) returns bigint
language plpgsql @pinned_plans as $$
declare
    v_running bigint[];
    v_others  bigint[];
begin
    select array_agg(id) filter (where stored_in = 'running'), array_agg(id) filter (where stored_in not in ('running', 'done'))
    into v_running, v_others from @._lock_jobs(p_ids, p_states);
    update @.running set cancel_requested = true, changed_at = clock_timestamp() where id = any(v_running);
    perform @._end_all(v_others, 'cancel', null);
    return coalesce(cardinality(v_running || v_others), 0);
end
$$;

-- An unfinished job is cancelled first, so that all that follows from its end happens.
create or replace function @._delete_jobs(p_ids bigint[], p_states text[]) returns bigint
language plpgsql @pinned_plans as $$
declare
    v_unfinished bigint[];
begin
    select array_agg(id), array_agg(id) filter (where stored_in <> 'done') into p_ids, v_unfinished
    from @._lock_jobs(p_ids, p_states) where stored_in <> 'running';
    perform @._end_all(v_unfinished, 'cancel', null);
    perform @._remove_jobs(p_ids, 'infinity');
    return coalesce(cardinality(p_ids), 0);
end
$$;

-- Takes back the keys of failed or cancelled jobs, and returns the jobs that may run
-- again. Those that stay behind have a twin that is unfinished or, if they are
-- debounced, a newer twin that has run: their payload must not run after its.
create or replace function @._retake_keys(p_ids bigint[]) returns bigint[]
language plpgsql as $$
declare
    v_ids bigint[];
begin
    with taken as (
        insert into @.job_key (key, job_id)
        select unique_key, max(id) from @.job where id = any(p_ids) and unique_key is not null and superseded is null
        group by unique_key order by unique_key
        on conflict do nothing
        returning job_id
    )
    select array_agg(job_id) into v_ids from taken;
    return v_ids || array(select id from @.job where id = any(p_ids) and unique_key is null);
end
$$;

-- Locks jobs together with those that they would wait for again if retried, since locking those
-- later would break the order. A job can be cancelled while we wait, which adds its dependencies
-- to the list. The locks are then given up and taken anew.
create or replace function @._lock_with_dependencies(p_ids bigint[]) returns void
language plpgsql as $$
declare
    v_awaited bigint[];
begin
    loop
        v_awaited := @._dependencies_to_resume(p_ids);
        begin
            perform @._lock_jobs(p_ids || v_awaited, null);
            exit when not exists (select unnest(@._dependencies_to_resume(p_ids)) except select unnest(v_awaited));
            raise sqlstate 'QU900';
        exception when sqlstate 'QU900' then
            null;
        end;
    end loop;
end
$$;

-- Makes waiting, failed and cancelled jobs due now, with at least one attempt left.
create or replace function @._retry_jobs(p_ids bigint[], p_states text[]) returns bigint
language plpgsql @pinned_plans as $$
declare
    v_now     timestamptz := clock_timestamp();
    v_waiting bigint[];
    v_ended   bigint[];
begin
    if exists (select from @.dependency_count where job_id = any(p_ids) and not released) then
        perform @._lock_with_dependencies(p_ids);
    end if;
    select array_agg(id) filter (where state in ('ready', 'scheduled', 'retrying')), array_agg(id) filter (where state in ('failed', 'cancelled'))
    into v_waiting, v_ended from @._lock_jobs(p_ids, p_states);
    v_ended := @._retake_keys(v_ended);
    p_ids := v_waiting || v_ended;
    if coalesce(cardinality(p_ids), 0) = 0 then
        return 0;
    end if;

    update @.job j
    set expires_at = case when expires_at > v_now then expires_at end,
        max_attempts = greatest(max_attempts, (select attempt + 1 from @._job_state where id = j.id limit 1))
    where id = any(p_ids) and (expires_at <= v_now or max_attempts <= (select attempt from @._job_state where id = j.id limit 1));
    update @.waiting
    set run_at = least(run_at, v_now), expires_at = case when expires_at > v_now then expires_at end, parked_until = null, changed_at = v_now
    where id = any(v_waiting);
    update @.blocked
    set run_at = least(run_at, v_now), expires_at = case when expires_at > v_now then expires_at end, changed_at = v_now
    where id = any(v_waiting);

    with from_failed as (delete from @.failed where id = any(v_ended) returning id, started_at, attempt),
         from_done as (delete from @.done where id = any(v_ended) returning id, started_at, attempt)
    insert into @.waiting (id, run_at, started_at, changed_at, attempt, expires_at, parked_until, bytes, priority, has_key,
                           max_batch, queue, kind, grp)
    select j.id, v_now, j.started_at, v_now, j.attempt, w.*
    from (select * from from_failed union all select * from from_done) j, @._waiting_columns(j.id, null, j.attempt) w;

    perform @._resume_dependencies(v_ended);
    perform @._update_dependants(v_ended);
    perform @._supersede_retries(array(select key from @._keys_of(v_waiting) where is_next));
    perform @._wake_all();
    return cardinality(p_ids);
end
$$;
