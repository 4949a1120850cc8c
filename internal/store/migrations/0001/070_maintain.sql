-- The housekeeping that any pool may do at any time. Every step is bounded and
-- skips locked rows, so no leader is needed. The two that copy or delete whole
-- jobs are bounded in bytes too, or large ones would outlast every deadline.
create function {{.Schema}}.upkeep_budget() returns bigint
language sql immutable as $$
    select 8 * {{.Schema}}.reply_budget()
$$;

-- Cancels waiting jobs, which the caller has locked, as expired.
create function {{.Schema}}.expire(p_ids bigint[]) returns void
language sql as $$
    select {{.Schema}}.settle_all(p_ids, 'cancel', 'the job expired before it could run')
$$;

-- Expires jobs whose time is up, and says whether more may remain.
create function {{.Schema}}.sweep(p_now timestamptz) returns boolean
language plpgsql as $$
declare
    v_ids     bigint[];
    v_weights integer[];
    v_fits    integer;
begin
    select array_agg(id), array_agg(weight) into v_ids, v_weights from (
        select id, {{.Schema}}.weight(payload, progress, errors) from {{.Schema}}.job
        where state = 'waiting' and expires_at <= p_now order by expires_at limit 1000 for update skip locked) j;
    if v_ids is null then
        return false;
    end if;
    v_fits := {{.Schema}}.fitting(v_weights, {{.Schema}}.upkeep_budget());
    perform {{.Schema}}.expire(v_ids[:v_fits]);
    return v_fits = 1000 or v_fits < cardinality(v_ids);
end
$$;

-- Deletes history whose retention is over. The caller's cursor steps over the
-- dead entries that an old snapshot keeps.
create function {{.Schema}}.prune(p_from timestamptz, p_now timestamptz, out pruned_to timestamptz, out more boolean)
language plpgsql as $$
declare
    v_rows    tid[];
    v_weights integer[];
    v_weight  bigint;
begin
    select array_agg(row), array_agg(weight), sum(weight) into v_rows, v_weights, v_weight from (
        select ctid as row, {{.Schema}}.weight(payload, progress, errors) + coalesce(octet_length(result), 0) as weight
        from {{.Schema}}.history where keep_until between p_from and p_now
        order by keep_until limit 10000 for update skip locked) j;
    more := coalesce(cardinality(v_rows) = 10000, false);
    if v_weight > {{.Schema}}.upkeep_budget() then
        v_rows := v_rows[:{{.Schema}}.fitting(v_weights, {{.Schema}}.upkeep_budget())];
        more := true;
    end if;
    with gone as (delete from {{.Schema}}.history where ctid = any(v_rows) returning keep_until)
    select coalesce(max(keep_until), p_from) into pruned_to from gone;
end
$$;

-- One round of all of it, in one statement so that an idle pool stays quiet.
-- Returns store.Upkeep as JSON.
create function {{.Schema}}.maintain(p_lease bigint, p_declared text[], p_pruned_to timestamptz)
returns json
language plpgsql {{.Pinned}} set lock_timeout = '100ms' as $$
declare
    v_now      timestamptz := clock_timestamp();
    v_rescued  integer := {{.Schema}}.rescue();
    v_expiring boolean := {{.Schema}}.sweep(v_now);
    v_prune    record := {{.Schema}}.prune(p_pruned_to, v_now);
    v_windows  integer;
begin
    delete from {{.Schema}}.unique_window where ctid = any(array(
        select ctid from {{.Schema}}.unique_window where until <= v_now order by until limit 10000 for update skip locked));
    get diagnostics v_windows = row_count;

    delete from {{.Schema}}.tally where ctid = any(array(
        select ctid from {{.Schema}}.tally where minute < v_now - interval '25 hours'
        order by minute limit 10000 for update skip locked));

    return json_build_object(
        'now', {{.Schema}}.utc(v_now), 'rescued', v_rescued, 'pruned_to', {{.Schema}}.utc(v_prune.pruned_to),
        'more', {{.Schema}}.tidy_groups(p_lease, v_now) or v_expiring or v_prune.more or v_windows = 10000,
        'overdue', exists (
            select from {{.Schema}}.lease me, {{.Schema}}.lease l
            where me.id = p_lease and not l.revoked and l.expires_at < v_now and (
                select true from {{.Schema}}.job where state = 'running' and lease_id = l.id and me.queues ? queue
                order by queue, seq limit 1)),
        'schedules', case when p_lease <> 0 then {{.Schema}}.review_schedules(p_lease, p_declared, v_now) end);
end
$$;
