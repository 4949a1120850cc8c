-- Roles with the least privilege. A role that has rights on the tables runs the routines with
-- those. A producer or a SQL worker has none, and instead may execute a few functions that run
-- with their owner's rights.

-- Each of these leads to the routine of its name, which sends a caller here if it has no table rights.
-- Such a role can also call them directly, so they check what it sends.
create or replace function @._insert_jobs_as_owner(
    text[], text[], text[], text[], bigint[], bigint[], timestamptz[], bigint[], bigint[], jsonb[], text[], text[], bigint[],
    bigint[], bigint[], jsonb, out ids bigint[], out duplicate_of bigint[], out problem text
) language sql as $$
    select @._check_jobs($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $15, $16, 0);
    select ids, duplicate_of, problem from @._insert_jobs($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16)
$$;

create or replace function @._publish_as_owner(jsonb, text, jsonb, bigint[], out ids bigint[], out duplicate_of bigint[], out problem text)
language sql as $$
    select @._check_spec($1, $2, $3, 0);
    select ids, duplicate_of, problem from @._publish($1, $2, $3, $4)
$$;

create or replace function @._signal_as_owner(text, text) returns boolean
language sql as $$
    select @.signal($1, $2)
$$;

-- These run with their owner's rights. The fixed search_path keeps a caller from slipping in objects of its own.
alter function @._insert_jobs_as_owner security definer set search_path = pg_catalog, pg_temp;
alter function @._publish_as_owner security definer set search_path = pg_catalog, pg_temp;
alter function @._signal_as_owner security definer set search_path = pg_catalog, pg_temp;
alter function @.dequeue(text, integer, text[], interval) security definer set search_path = pg_catalog, pg_temp;
alter function @.complete_many(text[], text[]) security definer set search_path = pg_catalog, pg_temp;
alter function @.fail(text, text, interval, boolean) security definer set search_path = pg_catalog, pg_temp;
alter function @.extend(text, interval) security definer set search_path = pg_catalog, pg_temp;
alter function @.cancel(bigint) security definer set search_path = pg_catalog, pg_temp;
alter function @.retry(bigint) security definer set search_path = pg_catalog, pg_temp;
alter function @.subscribe(text, text, text, integer, integer) security definer set search_path = pg_catalog, pg_temp;
alter function @.unsubscribe(text, text) security definer set search_path = pg_catalog, pg_temp;

-- Only the roles that are granted them may call them.
revoke execute on function @._insert_jobs_as_owner, @._publish_as_owner, @._signal_as_owner,
    @.dequeue(text, integer, text[], interval), @.complete_many(text[], text[]), @.fail(text, text, interval, boolean),
    @.extend(text, interval), @.cancel(bigint), @.retry(bigint), @.subscribe(text, text, text, integer, integer),
    @.unsubscribe(text, text)
from public;

create or replace function @._schema() returns regnamespace
language sql stable return (select relnamespace::regnamespace from pg_class where oid = 'job'::regclass);

-- Lets a role use the schema, read its version, and call the named functions. It also gets the private
-- functions that run with the caller's rights, in case they have been revoked from public.
create or replace function @._grant_functions(p_role name, p_functions name[]) returns void
language plpgsql as $$
begin
    if not pg_has_role((select relowner from pg_class where relnamespace = @._schema() and relname = 'job'), 'usage') then
        raise insufficient_privilege using message = format('queue: only the owner of the tables in schema %s can grant this', @._schema());
    end if;
    execute format('grant usage on schema %s to %I', @._schema(), p_role);
    execute format('grant select on %1$s.queue_migration, %1$s.routine_revision to %2$I', @._schema(), p_role);
    execute format('grant execute on function %s to %I', (
        select string_agg(oid::regprocedure::text, ', ') from pg_proc
        where pronamespace = @._schema() and (proname = any(p_functions) or starts_with(proname, '_') and not prosecdef)), p_role);
end
$$;

-- Lets a role insert, publish and signal in every way, from Go or SQL. It can read no job.
create or replace function @.grant_producer(role name) returns void
language plpgsql as $$
begin
    perform @._grant_functions(role, '{insert,publish,signal,_insert_jobs_as_owner,_publish_as_owner,_signal_as_owner}');
    execute format('grant usage on sequence %s.job_id to %I', @._schema(), role); -- a batch of over 64 MiB draws its ids first
end
$$;

-- Lets a role call the functions of a SQL worker.
create or replace function @.grant_sql_worker(role name) returns void
language sql as $$
    select @._grant_functions(role, '{channel,dequeue,complete,complete_many,fail,extend,cancel,retry,subscribe,unsubscribe}')
$$;
