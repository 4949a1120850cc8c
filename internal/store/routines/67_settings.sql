-- Pauses, limits and the alert. They live in rows, so a lost notification loses nothing.

create or replace function @._set_paused(p_queue text, p_paused boolean) returns void
language sql as $$
    insert into @.queue_setting (name, paused) values (p_queue, p_paused) on conflict (name) do update set paused = excluded.paused;
    select @._wake_all();
$$;

-- Replaces a queue's limits with a model.Limits as JSON. It takes no lock that a claim
-- waits for: claims notice the new revision, and unpark what was parked under the old one.
create or replace function @._set_limits(p_queue text, p_limits jsonb) returns void
language sql as $$
    insert into @.queue_setting as s (name, concurrency, group_concurrency, rate, rate_per, group_rate, group_rate_per, ordered)
    values (p_queue, (p_limits->>'concurrency')::integer, (p_limits->>'group_concurrency')::integer,
            (p_limits#>>'{rate,jobs}')::integer, @._micros((p_limits#>>'{rate,per}')::bigint / 1000),
            (p_limits#>>'{group_rate,jobs}')::integer, @._micros((p_limits#>>'{group_rate,per}')::bigint / 1000),
            p_limits ? 'ordered')
    on conflict (name) do update
    set concurrency = excluded.concurrency, group_concurrency = excluded.group_concurrency,
        rate = excluded.rate, rate_per = excluded.rate_per,
        group_rate = excluded.group_rate, group_rate_per = excluded.group_rate_per, ordered = excluded.ordered,
        revision = s.revision + 1,
        stale = s.stale or s.ordered and not excluded.ordered or s.group_rate is not null
                and (s.group_rate, s.group_rate_per) is distinct from (excluded.group_rate, excluded.group_rate_per);
    select @._wake_all();
$$;

-- Stores the job to insert when another fails for good. A null spec turns alerts off.
create or replace function @._set_alert(p_spec jsonb, p_payload text) returns void
language sql as $$
    delete from @.alert where p_spec is null;
    insert into @.alert (spec, payload) select p_spec, p_payload where p_spec is not null
    on conflict (one) do update set spec = excluded.spec, payload = excluded.payload;
$$;
