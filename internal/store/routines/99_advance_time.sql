-- For queuetest.Advance. The database's clock cannot be moved forward, so this moves the stored
-- times back instead, which has the same effect on everything that compares them with the clock.
--
-- Every timestamp column must be either shifted here or listed, with the reason, in
-- TestAdvanceConsidersEveryTimestampColumn. Schedules follow the calendar, so they cannot simply be
-- shifted. They are returned, as a JSON array of model.Schedule, for Go to move on.
create or replace function @._advance_time(p_by interval) returns json
language plpgsql as $$
begin
    update @.job set created_at = created_at - p_by, expires_at = expires_at - p_by;
    update @.waiting set run_at = run_at - p_by, started_at = started_at - p_by, changed_at = changed_at - p_by,
        expires_at = expires_at - p_by, parked_until = parked_until - p_by;
    update @.blocked set run_at = run_at - p_by, started_at = started_at - p_by, changed_at = changed_at - p_by,
        expires_at = expires_at - p_by, wake_at = wake_at - p_by;
    update @.running set run_at = run_at - p_by, started_at = started_at - p_by, changed_at = changed_at - p_by,
        deadline = deadline - p_by;
    update @.failed set run_at = run_at - p_by, started_at = started_at - p_by, finished_at = finished_at - p_by;
    update @.done set run_at = run_at - p_by, started_at = started_at - p_by, finished_at = finished_at - p_by;
    update @.done_log set finished_at = finished_at - p_by;
    update @.job_detail set errors = (
        select jsonb_agg(e || jsonb_build_object('at', @._utc((e->>'at')::timestamptz - p_by)) order by place)
        from jsonb_array_elements(errors) with ordinality list(e, place))
    where errors is not null;
    update @.job_key set until = until - p_by where until is not null;
    update @.step set started_at = started_at - p_by, finished_at = finished_at - p_by, deadline = deadline - p_by;
    update @.sent_signal set sent_at = sent_at - p_by;
    update @.start_log set at = at - p_by, until = until - p_by;
    update @.turn set at = at - p_by;
    update @.group_cursor set until = until - p_by, after_at = after_at - p_by;
    update @.subscription set created_at = created_at - p_by;
    update @.sql_worker set seen_at = seen_at - p_by;
    update @.retention set changed_at = changed_at - p_by;
    perform @._wake_all();

    return (select coalesce(json_agg(json_build_object(
                'name', name, 'cron', cron, 'location', location, 'catch_up', catch_up,
                'next_at', @._utc(next_at), 'revision', revision) order by name), '[]')
            from @.schedule);
end
$$;
