-- The tally: attempts by minute, queue and kind, so that charts need not read the jobs.

-- Adds two histograms, element by element.
create or replace function @._add_histograms(a bigint[], b bigint[]) returns bigint[]
language plpgsql immutable as $$
begin
    a := coalesce(a, array_fill(0::bigint, '{32}'));
    for i in 1 .. 32 loop
        a[i] := a[i] + coalesce(b[i], 0);
    end loop;
    return a;
end
$$;

-- Adds a JSON array of model.Counts under a writer of its own. If p_lease is a pull's, the rows
-- also say which kinds it takes, since a pull has no lease between its calls.
create or replace function @._add_tally(p_lease bigint, p_writer bigint, p_counts jsonb) returns void
language plpgsql as $$
begin
    insert into @.tally as t (minute, queue, kind, writer, completed, errored, cancelled, waited, ran, pull_kinds)
    select date_trunc('minute', now(), 'UTC'), queue, kind, p_writer, completed, errored, cancelled, waited, ran,
           (select kinds from @.lease where id = p_lease and pull)
    from jsonb_to_recordset(nullif(p_counts, 'null'))
        c(queue text, kind text, completed bigint, errored bigint, cancelled bigint, waited bigint[], ran bigint[])
    on conflict (minute, queue, kind, writer) do update
    set completed = t.completed + excluded.completed, errored = t.errored + excluded.errored, cancelled = t.cancelled + excluded.cancelled,
        waited = @._add_histograms(t.waited, excluded.waited), ran = @._add_histograms(t.ran, excluded.ran),
        pull_kinds = case when t.pull_kinds @> excluded.pull_kinds then t.pull_kinds else t.pull_kinds || excluded.pull_kinds end;
end
$$;

-- The histogram of some durations. model.Histogram counts in the same way.
create or replace function @._histogram(p_durations interval[]) returns bigint[]
language plpgsql immutable as $$
declare
    v_counts bigint[] := array_fill(0, '{32}');
    v_bucket integer;
    v_count  bigint;
begin
    for v_bucket, v_count in
        select least(32, 2 + floor(ln(greatest(date_part('epoch', duration) * 1000, 0.6)) / ln(2.0::float8))), count(*)
        from (select unnest(p_durations)) d(duration) group by 1
    loop
        v_counts[v_bucket] := v_count;
    end loop;
    return v_counts;
end
$$;

-- Counts attempts of a SQL worker that are about to complete, or else to fail.
create or replace function @._tally_attempts(p_ids bigint[], p_completed boolean) returns void
language plpgsql as $$
declare
    v_now timestamptz := clock_timestamp();
begin
    perform @._add_tally(0, pg_backend_pid(), jsonb_agg(c)) from (
        select r.queue, j.kind, count(*) filter (where p_completed) as completed,
               count(*) filter (where not p_completed and not cancel_requested) as errored,
               count(*) filter (where not p_completed and cancel_requested) as cancelled,
               @._histogram(array_agg(started_at - run_at)) as waited, @._histogram(array_agg(v_now - started_at)) as ran
        from (select kind, array_agg(id) as ids from @.job where id = any(p_ids) group by kind) j,
            lateral (select * from @.running where id = any(j.ids) offset 0) r
        group by r.queue, j.kind) c;
end
$$;
