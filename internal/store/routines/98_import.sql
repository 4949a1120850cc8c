-- Inserts jobs that another queue has already worked on, and returns their ids. The first three
-- arrays are as for _insert_specs, with an element for each job, and no job has a key. Each element
-- of p_histories has created_at, started_at, attempt, snoozes and errors.
create or replace function @._import_jobs(p_specs jsonb[], p_payloads text[], p_metadata jsonb[], p_histories jsonb[])
returns bigint[]
language plpgsql as $$
declare
    v_ids bigint[] := (select ids from @._insert_specs(p_specs, p_payloads, p_metadata));
    h     record;
begin
    for h in
        select id, r.* from unnest(v_ids, p_histories) j(id, history),
            jsonb_to_record(history) r(created_at timestamptz, started_at timestamptz, attempt integer, snoozes integer, errors jsonb)
    loop
        update @.job set created_at = h.created_at where id = h.id;
        if h.errors is not null or h.snoozes > 0 then
            insert into @.job_detail (id, snoozes, errors) values (h.id, h.snoozes, h.errors);
        end if;
        if h.errors is not null or h.snoozes > 0 or h.attempt > 0 then
            update @.waiting w
            set attempt = h.attempt, started_at = h.started_at, changed_at = clock_timestamp(),
                (bytes, max_batch) = (select bytes, max_batch from @._waiting_columns(h.id, w.run_at, h.attempt))
            where id = h.id;
        end if;
    end loop;
    return v_ids;
end
$$;
