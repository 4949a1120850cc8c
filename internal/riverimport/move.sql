-- Deletes the jobs $1, which the caller has locked, from River, inserts them here, and returns how
-- many. They are not merely cancelled in River, because a cancelled job can be retried there.
with moved as (
    delete from @river.river_job where id = any($1::bigint[])
    returning id, kind, queue, priority, attempt, max_attempts, scheduled_at, created_at, attempted_at, args, tags, errors,
              case jsonb_typeof(metadata) when 'object' then metadata else '{}' end as metadata
)
select coalesce(cardinality(@._import_jobs(
    array_agg(jsonb_build_object(
        'kind', kind, 'queue', queue, 'run_at', @._utc(scheduled_at), 'tags', tags::text[] || ('river:' || id),
        'priority', 1 - priority, -- River's default, 1, is its highest; ours is 0, and higher runs first
        'max_attempts', greatest(max_attempts, attempt + 1)) order by id),
    array_agg(coalesce(args::text, '{}') order by id),
    array_agg((select jsonb_object_agg(key, coalesce(value, 'null')) from jsonb_each_text(metadata)
               where key <> 'snoozes' or snoozes is null) order by id),
    array_agg(jsonb_build_object(
        'created_at', @._utc(created_at), 'started_at', @._utc(attempted_at), 'attempt', attempt, 'snoozes', coalesce(snoozes, 0),
        'errors', (
            select jsonb_agg(jsonb_strip_nulls(jsonb_build_object(
                'attempt', e->'attempt', 'at', @._utc((e->>'at')::timestamptz),
                'message', left(e->>'error', 4096), 'stack', nullif(left(e->>'trace', 8192), ''))) order by place)
            from unnest(errors) with ordinality list(e, place)
            where place = 1 or place > cardinality(errors) - 49)) order by id))), 0)
from moved, lateral (select substring(metadata->>'snoozes' from '^[0-9]{1,9}$')::integer as snoozes) s
