-- River's jobs of the queues $1 and the kinds $2 (null for all), each with what keeps it in River, if
-- anything does, and what it would lose by moving. Go appends to the WHERE clause.
select r.id, r.queue, r.kind, size.args + size.metadata, obstacle,
       array_remove(array[
           case when r.unique_key is not null then 'its unique key, so it does not prevent duplicates here' end,
           case when cardinality(r.errors) > 50 then 'its errors other than the first and the latest 49' end,
           case when exists (select from unnest(r.errors) e where length(e->>'error') > 4096 or length(e->>'trace') > 8192)
                then 'the end of a long error message or stack trace' end,
           case when exists (select from jsonb_each(o.metadata) where key <> 'snoozes' and jsonb_typeof(value) <> 'string')
                then 'the type of a metadata value, which is now a string that holds its JSON' end
       ], null)
from @river.river_job r,
    lateral (select case jsonb_typeof(r.metadata) when 'object' then r.metadata else '{}' end as metadata) o,
    lateral (select coalesce(octet_length(r.args::text), 0)::bigint as args,
                    (select coalesce(octet_length(jsonb_object_agg(key, coalesce(value, 'null'))::text), 0)
                     from jsonb_each_text(o.metadata)) as metadata) size,
    lateral (select case
        when r.state = 'running' then 'River is running it; import again once that attempt has ended'
        when r.state = 'pending' then 'it is pending, and only River can release it'
        when r.state = 'discarded' then 'River has discarded it; to move it, retry it there first'
        when r.state not in ('available', 'scheduled', 'retryable') then 'its state, ' || r.state || ', is unknown'
        when o.metadata ?| '{river:resumable_step,river:resumable_cursor}'
            then 'it is partway through resumable steps, which would run again here'
        when exists (select from @river.river_queue q where q.name = r.queue and q.paused_at is not null)
             and not exists (select from @.queue_setting q where q.name = r.queue and q.paused)
            then 'its queue is paused in River; resume it there, or pause it here too'
        when octet_length(r.kind) > 128 or octet_length(r.queue) > 128 then 'its kind or queue is longer than 128 bytes'
        when r.scheduled_at < '1970-01-01Z' or r.scheduled_at >= '9999-01-01Z' then 'it is not due between the years 1970 and 9998'
        when size.args > 16777216 or @._is_too_deep(r.args::text) then 'its args are over 16 MiB, or nested more than 9000 deep'
        when jsonb_typeof(r.metadata) not in ('object', 'null') or size.metadata > 65536
            then 'its metadata is not an object of at most 64 KiB'
        when cardinality(r.tags) > 99 or exists (select from unnest(r.tags) tag where coalesce(octet_length(tag), 0) not between 1 and 255)
            then 'it has more than 99 tags, or one that is not 1 to 255 bytes'
        else ''
    end as obstacle) verdict
where r.state not in ('completed', 'cancelled')
  and ($1::text[] is null or r.queue = any($1)) and ($2::text[] is null or r.kind = any($2))
