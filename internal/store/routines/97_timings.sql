-- Waiting and running times, from the histograms in the tally. A histogram has 32 buckets.
-- Bucket i counts the durations under 2^(i-1) ms that no earlier bucket counts.

-- The duration, in nanoseconds, that this share of a histogram's durations do not exceed.
-- Within a bucket they are taken to be spread evenly. It is null for an empty histogram.
create or replace function @._percentile(p_counts float8[], p_share float8) returns bigint
language sql immutable as $$
    select (1e6 * (low + (2 ^ (bucket - 1) - low) * (p_share * total - (so_far - n)) / n))::bigint
    from (select bucket, n, floor(2 ^ (bucket - 2)) as low, sum(n) over (order by bucket) as so_far, sum(n) over () as total
          from unnest(p_counts) with ordinality b(n, bucket)) b
    where n > 0 and so_far >= p_share * total
    order by bucket limit 1
$$;

-- A JSON array of queue.Timing.
--
-- A day's tally can have too many histograms to add up, so about 5,000 rows are sampled. Each
-- queue and kind has an equal part of those. A row is chosen with a chance in proportion to its
-- attempts, and weighs the inverse of that chance, so that a short burst is not missed.
create or replace function @._timings(p_span interval) returns json
language plpgsql stable set jit = off as $$
declare
    v_since timestamptz := date_trunc('minute', statement_timestamp() - p_span, 'UTC');
begin
    return (
        with counted as materialized (
            select queue, kind, sum(completed) as completed, sum(errored) as errored, sum(cancelled) as cancelled,
                   count(*) as tally_rows, greatest(20, 5000 / count(*) over ()) as budget
            from @.tally where minute >= v_since group by 1, 2
        ), sampled as materialized (
            select queue, kind, waited, ran, 1 / chance as weight
            from @.tally t
            join (select queue, kind, case when tally_rows > budget then budget / (completed + errored + cancelled + tally_rows)::float8 end
                  from counted) c(queue, kind, chance_per_attempt) using (queue, kind),
            lateral (select least(1, chance_per_attempt * (completed + errored + cancelled + 1)) as chance) p
            where minute >= v_since and hashint8(writer # date_part('epoch', minute)::bigint) & 1048575 < chance * 1048576
        ), by_pair as materialized (
            select queue, kind, bucket, sum(waited[bucket] * weight) as waited, sum(ran[bucket] * weight) as ran
            from sampled, generate_series(1, 32) bucket group by 1, 2, 3
        ), histogram as (
            select queue, kind, array_agg(waited order by bucket) as waited, array_agg(ran order by bucket) as ran
            from (select queue, kind, bucket, sum(waited) as waited, sum(ran) as ran
                  from by_pair group by bucket, grouping sets (queue, kind, (queue, kind))) b
            group by 1, 2
        ), total as (
            select queue, kind, sum(completed) as completed, sum(errored) as errored, sum(cancelled) as cancelled
            from counted group by grouping sets (queue, kind, (queue, kind))
        )
        select coalesce(json_agg(json_build_object(
            'queue', t.queue, 'kind', t.kind, 'completed', completed, 'errored', errored, 'cancelled', cancelled,
            'error_share', errored::float8 / nullif(completed + errored, 0),
            'wait_median', @._percentile(waited, 0.5), 'wait_p95', @._percentile(waited, 0.95),
            'run_median', @._percentile(ran, 0.5), 'run_p95', @._percentile(ran, 0.95)
        ) order by t.queue nulls first, t.kind nulls first), '[]')
        from total t
        left join histogram h on (coalesce(h.queue, ''), coalesce(h.kind, '')) = (coalesce(t.queue, ''), coalesce(t.kind, ''))
        where t.kind is distinct from ''); -- rows from before the tally had kinds count only for their queues
end
$$;
