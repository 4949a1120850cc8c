-- Who works each queue: pools, pulls and SQL workers.

-- The leases under which jobs can start.
create or replace view @._live_lease as
select id, started_at, expires_at, duration, pull, process, queues, kinds
from @.lease where not revoked and expires_at > statement_timestamp();

-- The SQL workers that count as working their queues. One that is busy with a long job does not
-- ask for more, so a worker also counts while a job that it may have taken is within its lease.
create or replace view @._live_sql_worker as
select queue, name, kinds, seen_at from @.sql_worker w
where seen_at > statement_timestamp() - interval '5 minutes'
   or exists (select from @.running r where deadline > statement_timestamp() and r.queue = w.queue and r.started_at < w.seen_at + interval '5 minutes');

-- The live pools that work each of these queues. "entry" is the queue's name, or * in a pool
-- that does not name it. The queues of one entry share its workers.
create or replace function @._pools_of(p_queues text[]) returns table (queue text, lease_id bigint, entry text, workers integer)
language sql stable as $$
    select q, l.id, entry, (l.queues->>entry)::integer
    from unnest(p_queues) q, @._live_lease l, lateral (select case when l.queues ? q then q else '*' end as entry) e
    where not l.pull and l.queues ? entry
$$;

-- All that works each of these queues. Only a pool has workers, of which "idle" have no job.
-- A null in kinds means any kind.
--
-- A pull has a lease only while it works a batch. So that its queue does not look abandoned
-- in between, a pull that the tally remembers from the last hour counts as well.
create or replace function @._consumers(p_queues text[])
returns table (queue text, type text, lease_id bigint, workers integer, idle bigint, kinds text[], batches jsonb)
language plpgsql stable rows 10 set jit = off as $$
#variable_conflict use_column
begin
    return query
    select p.queue, 'pool', p.lease_id, p.workers, greatest(p.workers - coalesce(used.calls, 0), 0), l.kinds, l.batches
    from @._pools_of(p_queues) p
    join @.lease l on l.id = p.lease_id
    left join (
        select r.lease_id, case when l.queues ? r.queue then r.queue else '*' end as entry, count(distinct (r.queue, r.call_id)) as calls
        from @._running_jobs() r join @.lease l on l.id = r.lease_id group by 1, 2
    ) used on (used.lease_id, used.entry) = (p.lease_id, p.entry);

    return query
    select q, 'pull', null::bigint, 0, 0::bigint, kinds, null::jsonb from (
        select q, kinds from unnest(p_queues) q, @._live_lease where pull and queues ? q
        union
        select queue collate "default", pull_kinds from @.tally
        where minute > statement_timestamp() - interval '1 hour' and pull_kinds is not null and queue = any(p_queues)) pulls
    union all
    select queue collate "default", 'sql', null, 0, 0, kinds, null from @._live_sql_worker where queue = any(p_queues);
end
$$;
