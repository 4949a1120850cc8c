-- Unique keys. A key of Unique or Debounce is held by one job, and can have one
-- successor, which is blocked until the holder ends. So a key runs one job at a time.
--
-- Whoever changes a key, or ends a job that has one, locks the key's row first and
-- the job's row second. Keys are locked in the order of their bytes. Both rules
-- keep batches from deadlocking.
--
-- Each debounced insert updates its twin's rows, and while an old snapshot is open their dead
-- versions stay in the primary keys. A lookup with "id = x" would step over all of them. Written as
-- "id between x and x order by id desc limit 1", it reads the index backwards and meets the newest first.

-- A key of any length, made to fit an index. model.HashKey computes the same.
create or replace function @._hash_key(p_mode text, p_kind text, p_key text) returns text
language sql stable as $$
    select encode(sha256(convert_to(p_mode || octet_length(convert_to(p_kind, 'UTF8')) || ':' || p_kind || p_key, 'UTF8')), 'base64')
$$;

-- The row of a key. A snapshot can be older than the end of the key's last holder. If
-- the transaction has then taken the key, it sees two rows, and its own is the younger.
create or replace function @._key_row(p_key bytea) returns table (key_row tid, job_id bigint, next_id bigint)
language sql stable as $$
    select ctid, job_id, next_id from @.job_key k
    where key = p_key and (current_setting('transaction_isolation') = 'read committed'
        or not exists (select from @.job_key where key = p_key and age(xmin) < age(k.xmin) offset 0))
    limit 1
$$;

-- Yields a row if the job will expire before it can start.
create or replace function @._cannot_start(p_id bigint, p_now timestamptz) returns table (id bigint)
language sql stable as $$
    select id from (
        (select id, run_at, expires_at from @.waiting where id = p_id limit 1)
        union all
        (select id, run_at, expires_at from @.blocked where id = p_id limit 1)) j
    where expires_at <= greatest(run_at, p_now)
$$;

-- Gives each new job its key, or finds the job that it is a duplicate of. The
-- arguments are those of _insert_jobs. A unique index decides between rivals, and
-- no error of its reaches the caller, so a duplicate leaves the transaction usable.
create or replace function @._take_keys(
    p_ids bigint[], p_keys text[], p_modes text[], p_periods bigint[], p_inserters bigint[], p_now timestamptz,
    out duplicate_of bigint[], out successors bigint[]
) language plpgsql @pinned_plans as $$
declare
    v_keys     bytea[] := array(select decode(nullif(key, ''), 'base64') from (select unnest(p_keys) as key) job);
    v_in_use   bytea[];   -- those of them that have a row, or null if that is not known
    v_wanted   integer[]; -- the places of the jobs whose keys have to be locked
    v_taken    integer;
    v_expiring bigint[];
    v_rows     tid[];
begin
    -- A plain duplicate is found without a lock, so that it never holds up its twin. At
    -- a stricter level than READ COMMITTED, the twin that we see may have ended long ago.
    if not @._snapshot_may_be_old() then
        v_in_use := array(select key from @.job_key where key = any(v_keys));
    end if;
    duplicate_of := array_fill(null::bigint, array[cardinality(p_ids)]);
    if v_in_use <> '{}' and p_modes && '{unique,window}' then
        duplicate_of := array(
            select case when v_keys[i] in (select unnest(v_in_use)) then (
                select coalesce(next_id, job_id) from @.job_key
                where key = v_keys[i] and case @._nth(p_modes, i)
                    when 'window' then until > p_now
                    when 'unique' then (next_id is null and job_id = any(p_inserters)) is not true
                                       and not exists (select from @._cannot_start(coalesce(next_id, job_id), p_now) offset 0)
                end
                limit 1) end
            from generate_subscripts(p_ids, 1) i);
    end if;
    v_wanted := array(
        select i from (select generate_subscripts(p_ids, 1) as i) job
        where duplicate_of[i] is null and v_keys[i] is not null order by v_keys[i]);
    if v_wanted = '{}' then
        return;
    end if;

    -- ON CONFLICT searches the index once more for each key. A large batch whose keys all
    -- look free first tries without it, which is worth the subtransaction.
    if v_in_use = '{}' and cardinality(v_wanted) >= 1000 then
        begin
            insert into @.job_key (key, job_id, until)
            select v_keys[i], p_ids[i], case when @._nth(p_modes, i) = 'window' then p_now + @._micros(@._nth(p_periods, i)) end
            from (select unnest(v_wanted) as i) job;
            return;
        exception when unique_violation then
            null; -- a rival has taken one since
        end;
    end if;

    -- This takes the keys that are free, and locks the others.
    insert into @.job_key as k (key, job_id, until)
    select v_keys[i], p_ids[i], case when @._nth(p_modes, i) = 'window' then p_now + @._micros(@._nth(p_periods, i)) end
    from (select unnest(v_wanted) as i) job
    on conflict (key) do update set job_id = excluded.job_id, until = excluded.until where k.until <= p_now;
    get diagnostics v_taken = row_count;
    if v_taken = cardinality(v_wanted) then
        return;
    end if;

    -- A twin that can never start must not stand in for the new job. If that is the
    -- successor, the holder is the twin next, and may be no better.
    for pass in 1 .. 2 loop
        exit when not p_modes && '{unique}';
        v_expiring := array(
            select j.id from unnest(v_wanted) i, @._key_row(v_keys[i]) k, @._cannot_start(coalesce(k.next_id, k.job_id), p_now) j
            where @._nth(p_modes, i) = 'unique');
        exit when v_expiring = '{}';
        perform @._expire_jobs(@._lock_unstarted(v_expiring, p_given_back => true));
        insert into @.job_key (key, job_id)
        select v_keys[i], p_ids[i] from unnest(v_wanted) i where @._nth(p_modes, i) = 'unique'
        on conflict do nothing;
    end loop;

    -- A key that another job holds makes the new job either a duplicate or the successor.
    with contested as materialized (
        select i, k.key_row, coalesce(k.next_id, k.job_id) as twin, k.next_id is null and case @._nth(p_modes, i)
            when 'debounce' then @._lock_unstarted(array[k.job_id]) = '{}'
            when 'unique' then coalesce(k.job_id = any(p_inserters), false) and exists (select from @.running where id = k.job_id offset 0)
            else false
        end as succeeds
        from unnest(v_wanted) i, @._key_row(v_keys[i]) k
        where k.job_id <> p_ids[i]
    )
    select array_agg(twin order by i), array_agg(p_ids[i]) filter (where succeeds), array_agg(key_row) filter (where succeeds)
    into duplicate_of, successors, v_rows
    from (
        select i, max(twin) as twin, bool_or(succeeds) as succeeds, max(key_row) as key_row from (
            select i, duplicate_of[i] as twin, false as succeeds, null::tid as key_row from generate_subscripts(p_ids, 1) i
            union all
            select i, case when not succeeds then twin end, succeeds, key_row from contested) c
        group by i) c;
    if successors is not null then
        update @.job_key k set next_id = s.id from unnest(v_rows, successors) s(key_row, id) where k.ctid = s.key_row;
    end if;
end
$$;

-- Locks those of the jobs that are waiting or blocked and have never started or, with
-- p_given_back, are not running now. The lock keeps claims off them until the caller commits.
create or replace function @._lock_unstarted(p_ids bigint[], p_given_back boolean default false) returns bigint[]
language plpgsql as $$
begin
    return array(
            select w.id from (select unnest(p_ids) order by 1 offset 0) wanted(id), lateral (
                select id from @.waiting where id between wanted.id and wanted.id and (p_given_back or started_at is null)
                order by id desc limit 1 for update) w)
        || array(select id from @.blocked where id = any(p_ids) and (p_given_back or started_at is null) for update);
end
$$;

-- Gives each debounced twin the payload and the time of the job that was not inserted.
-- A twin that is already due keeps its place, and MaxWait bounds the delay of the others.
-- The arguments are those of _insert_jobs, and _take_keys has locked the keys.
create or replace function @._debounce(
    p_twins bigint[], p_modes text[], p_max_waits bigint[], p_payloads text[], p_metadata jsonb[],
    p_run_at timestamptz[], p_expires_at timestamptz[], p_now timestamptz
) returns void
language plpgsql @pinned_plans as $$
declare
    v_blocked_keys bytea[];
    v_woken        bigint;
begin
    if array_remove(p_twins, null) = '{}' then
        return;
    end if;
    with twin as materialized (
        select j.ctid as job_row, j.unique_key, w.ctid as waiting_row, b.ctid as blocked_row,
               @._nth(p_payloads, i) as payload, @._nth(p_metadata, i) as metadata, @._nth(p_expires_at, i) as expires_at,
               case when coalesce(w.run_at, b.run_at) <= p_now then coalesce(w.run_at, b.run_at)
                    else least(@._nth(p_run_at, i), j.created_at + @._micros(nullif(@._nth(p_max_waits, i), 0))) end as run_at
        from (select generate_subscripts(p_twins, 1) as i, unnest(p_twins) as id) wanted
        cross join lateral (
            select ctid, created_at, unique_key from @.job where id between wanted.id and wanted.id order by id desc limit 1) j
        left join lateral (select ctid, run_at from @.waiting where id between wanted.id and wanted.id order by id desc limit 1) w on true
        left join lateral (select ctid, run_at from @.blocked where id between wanted.id and wanted.id order by id desc limit 1) b on true
        where @._nth(p_modes, i) = 'debounce'
    ), new_payload as (
        update @.job j set payload = t.payload, metadata = t.metadata, expires_at = t.expires_at
        from twin t where j.ctid = t.job_row and (j.payload, j.metadata, j.expires_at) is distinct from (t.payload, t.metadata, t.expires_at)
    ), while_blocked as (
        update @.blocked b set run_at = t.run_at, expires_at = t.expires_at, changed_at = p_now
        from twin t where b.ctid = t.blocked_row returning t.unique_key
    ), while_waiting as (
        update @.waiting w
        set run_at = t.run_at, expires_at = t.expires_at, changed_at = p_now, parked_until = @._parked_until(w.grp, t.run_at),
            bytes = octet_length(t.payload) + coalesce(pg_column_size(t.metadata), 0), replacements = w.replacements + 1
        from twin t where w.ctid = t.waiting_row returning w.queue
    )
    select array(select unique_key from while_blocked), count(@._wake(queue)) into v_blocked_keys, v_woken
    from (select queue from while_waiting group by queue) q;
    if v_blocked_keys <> '{}' then
        perform @._supersede_retries(v_blocked_keys);
    end if;
end
$$;

-- A debounced job that waits to be retried must not hold back its successor, which
-- has the newer payload. This cancels it if the successor is due first. A job that has
-- steps and is already due is spared: it may just have woken, with its work half done.
-- So is one that other jobs wait for, since they would be cancelled with it.
create or replace function @._supersede_retries(p_keys bytea[]) returns void
language plpgsql as $$
declare
    v_holders bigint[];
begin
    v_holders := array(
        select holder.id from unnest(p_keys) wanted(key),
            @._key_row(wanted.key) k,
            lateral (select run_at from @.blocked where id = k.next_id limit 1) successor,
            lateral (select from @.job where id = k.next_id and debounced is not distinct from true limit 1) debounced,
            lateral (select id from @.waiting where id = k.job_id and run_at > successor.run_at
                     and (run_at > clock_timestamp() or not exists (select from @.step where job_id = k.job_id offset 0))
                     and not @._is_waited_for(k.job_id)
                     for update) holder);
    if v_holders <> '{}' then
        -- A lock may have waited for the insert of a dependant, which only a new statement sees.
        perform @._end_all(array(select id from unnest(v_holders) id where not @._is_waited_for(id)),
            'cancel', 'a newer job with the same Debounce key replaced it');
    end if;
end
$$;

-- The keys that these jobs hold or are next in line for.
create or replace function @._keys_of(p_ids bigint[]) returns table (id bigint, key bytea, key_row tid, is_next boolean, next_id bigint)
language sql stable as $$
    select j.id, j.unique_key, k.key_row, j.id <> k.job_id, k.next_id
    from unnest(p_ids) wanted(id),
        lateral (select id, unique_key from @.job where id = wanted.id limit 1) j,
        @._key_row(j.unique_key) k
    where j.id in (k.job_id, k.next_id)
$$;

-- Locks the keys of those jobs that have not completed, waiting for them if need be.
--
-- That includes keys that are free, since a retry can take one back at any moment, and
-- locking it later would break the order. A free key has no row to lock. But an insert
-- waits for an uncommitted row with its key, even one that has been deleted again.
create or replace function @._lock_keys(p_ids bigint[]) returns void
language plpgsql as $$
declare
    v_free tid[];
    v_keys bytea[] := (
        select array_agg(distinct unique_key order by unique_key) from @.job j
        where id = any(p_ids) and unique_key is not null
          and not exists (select from @.done where id = j.id and not cancelled offset 0));
begin
    if v_keys is null then
        return;
    end if;
    with reserved as (
        insert into @.job_key (key, job_id) select unnest(v_keys), 0
        on conflict (key) do update set job_id = 0 where false -- which locks the row and leaves it as it is
        returning ctid
    )
    select array_agg(ctid) into v_free from reserved;
    delete from @.job_key where ctid = any(v_free);
end
$$;

-- Locks the jobs' keys without waiting, and returns the jobs that the caller may now
-- end: all but those whose keys someone else has locked. Since it never waits, the
-- caller may already have locked the jobs.
create or replace function @._try_lock_keys(p_ids bigint[]) returns bigint[]
language plpgsql as $$
begin
    return array(
        select wanted.id from unnest(p_ids) wanted(id)
        where not exists (
            select from @._keys_of(array[wanted.id]) k
            where (select true from @.job_key where key = k.key for update skip locked) is null offset 0));
end
$$;

-- Inserts with one key take turns at its lock. If their transactions overlap, each hands the lock
-- to the next, and _try_lock_keys never finds it free. So this waits its turn for the key of one of
-- the running jobs, picked at random, and gives up after p_timeout. The caller must hold no job's lock.
create or replace function @._wait_for_key(p_ids bigint[], p_timeout text) returns void
language plpgsql set lock_timeout = 0 as $$
begin
    if cardinality(p_ids) > 0 then
        perform set_config('lock_timeout', p_timeout, true);
        perform @._lock_keys(array(select id from @.running where id = any(p_ids) and has_key order by random() limit 1));
    end if;
exception when lock_not_available or deadlock_detected then
    null;
end
$$;

-- Once a debounced job has run, no older payload with its key may be retried. Failed jobs outlast
-- completed ones, so the older jobs are marked, when the newer one ends. The last of them that
-- started has marked those before it. A row that is locked is being pruned.
create or replace function @._mark_superseded(p_ids bigint[]) returns void
language plpgsql as $$
begin
    update @.job set superseded = true where ctid = any(array(
        select older.ctid
        from (select id, unique_key from @.job where id = any(p_ids) and debounced is not distinct from true offset 0) j,
            lateral (select from @._job_state where id = j.id and started_at is not null limit 1) ran,
            lateral (select coalesce((
                select id from @.job o where debounced and unique_key = j.unique_key and id < j.id
                  and exists (select from @._job_state where id = o.id and started_at is not null offset 0)
                order by unique_key desc, id desc limit 1), 0) as id offset 0) last_started,
            lateral (
                select ctid from @.job o where debounced and unique_key = j.unique_key and id >= last_started.id and id < j.id
                  and superseded is null and exists (select from @._job_state where id = o.id and state in ('failed', 'cancelled') offset 0)
                order by unique_key, id for no key update skip locked) older));
end
$$;

-- Frees the keys of jobs that have ended, or passes them to their successors.
create or replace function @._release_keys(p_ids bigint[]) returns void
language plpgsql as $$
declare
    v_free       tid[];
    v_passed     tid[];
    v_successors bigint[];
begin
    update @.job_key set next_id = null where ctid = any(array(select key_row from @._keys_of(p_ids) where is_next));
    select array_agg(key_row) filter (where next_id is null), array_agg(key_row) filter (where next_id is not null),
           array_agg(next_id) filter (where next_id is not null)
    into v_free, v_passed, v_successors from @._keys_of(p_ids);
    delete from @.job_key where ctid = any(v_free);
    if v_passed is not null then
        update @.job_key set job_id = next_id, next_id = null where ctid = any(v_passed);
        perform @._lock_and_review(v_successors);
    end if;
end
$$;
