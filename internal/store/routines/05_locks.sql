-- Advisory locks and notifications. docs/architecture.md has a table of the locks.
-- Every key is mixed with a hash of the schema's name, so that two schemas in one
-- database never share a lock.

-- The key that marks a transaction as working for a lease or, given a job's id XOR
-- its token, for an attempt.
create or replace function @._owner_lock(p_owner bigint) returns bigint
language sql immutable as $$
    select p_owner # @lock_space
$$;

-- Claims on a queue share its lock, and a claim under limits holds it alone. The
-- key has two parts: this one, and _claim_lock_class().
create or replace function @._claim_lock(p_queue text) returns integer
language sql immutable as $$
    select @lock_space # (hashtext(p_queue) & 1023)
$$;

create or replace function @._claim_lock_class() returns integer language sql immutable as 'select -2';
create or replace function @._retention_lock_class() returns integer language sql immutable as 'select -3';
create or replace function @._cycle_lock_class() returns integer language sql immutable as 'select -4';
create or replace function @._sql_worker_lock_class() returns integer language sql immutable as 'select -5';

-- Ends the backends that hold the lock of any of these owners. They are the
-- transactions of a client that is frozen or cut off. A role may end only its own
-- backends; those of another role are left to their idle timeouts.
create or replace function @._terminate_holders(p_owners bigint[], p_spare_busy boolean default false) returns void
language plpgsql as $$
declare
    v_pid integer;
begin
    for v_pid in
        select pid from pg_locks l
        where locktype = 'advisory' and objsubid = 1 and mode = 'ShareLock' and pid <> pg_backend_pid()
          -- A restored dump has the same leases and tokens as the database that it came from.
          and database = (select oid from pg_database where datname = current_database())
          and @._owner_lock(classid::bigint << 32 | objid::bigint) = any(p_owners) -- XOR undoes itself
          and (not p_spare_busy or (select wait_event_type = 'Client' from pg_stat_get_activity(l.pid)))
    loop
        begin
            perform pg_terminate_backend(v_pid);
        exception when insufficient_privilege then
            null;
        end;
    end loop;
end
$$;

-- A transaction that has sent a notification cannot be prepared for a two-phase
-- commit, so it can turn them off. Pools then find its jobs at their next poll.
create or replace function @._may_notify() returns boolean
language sql stable as $$
    select coalesce(nullif(current_setting('queue.notify', true), '')::boolean, true)
$$;

-- Tells pools that a queue has work. NOTIFY serialises commits across the whole
-- server, so of the transactions that began in the same 10 ms only one at a time
-- sends it. A woken pool looks again a few times, and finds the others' jobs.
-- Queues share 256 locks, which bounds how many one transaction can hold.
create or replace function @._wake(p_queue text) returns boolean
language sql volatile as $$
    select case when @._may_notify() and pg_try_advisory_xact_lock(
            @lock_space # (hashtext(p_queue) & 255),
            ((date_part('epoch', now()) * 100)::bigint & 2147483647)::integer)
        then pg_notify('@channel', p_queue) is not null
        else false
    end
$$;

-- Tells pools that any queue may have jobs behind their cursors.
create or replace function @._wake_all() returns boolean
language sql volatile as $$
    select case when @._may_notify() then pg_notify('@channel', '') is not null else false end
$$;
