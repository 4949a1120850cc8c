-- Creates or upgrades the queue's schema. It is a single statement, so it takes effect
-- whole or not at all. It needs READ COMMITTED, and no statement_timeout.
do $queue_migration$
declare
    c_schema       constant text := {{.Name}};
    c_from         constant integer := {{.From}};
    c_created      constant text[] := '{ {{.Created}} }'; -- the schema may also hold objects that are not the queue's
    c_search_path  constant text := current_setting('search_path');
    c_lock_timeout constant text := current_setting('lock_timeout');
    v_version       integer := 0;
    v_tries         integer := 0;
    v_wait_ms       integer;
    v_owner         regrole;
    v_old_relations oid[];
    v_old_functions oid[];
    v_own_bodies    jsonb; -- of the application's functions that have one of our names, by oid
    v_replaced      text;
    v_rights        jsonb; -- from a sort of object, or a public function, to its access control list
    v_new           record;
    v_right         record;
begin
    perform set_config('lock_timeout', '0', true);
    perform pg_advisory_xact_lock({{.LockSpace}}, {{.LockClass}});
    if not exists (select from pg_namespace where nspname = c_schema) then -- IF NOT EXISTS would need rights on the database
        create schema {{.Schema}};
    end if;
    perform set_config('search_path', quote_ident(c_schema) || ', pg_temp', true);
    if current_schema() is distinct from c_schema then
        raise exception 'queue: role % cannot put schema % on its search_path', current_user, quote_ident(c_schema)
            using hint = 'Migrate as the role that owns the schema.';
    end if;

    if to_regclass(quote_ident(c_schema) || '.queue_migration') is not null then
        select max(version) into v_version from queue_migration;
    end if;
    if v_version <> c_from then
        raise exception 'queue: this SQL is for a schema at version %, but schema % is at version %',
            c_from, quote_ident(c_schema), v_version;
    end if;
    -- At a stricter level, a migration that moves rows would not see the jobs that
    -- committed while it waited for its locks, and would lose them.
    if c_from between 1 and {{.To}} - 1 and current_setting('transaction_isolation') in ('repeatable read', 'serializable') then
        raise exception 'queue: upgrade the schema in a transaction that is READ COMMITTED'
            using hint = 'Start it with BEGIN ISOLATION LEVEL READ COMMITTED.';
    end if;

    -- Note who owns and may use the schema now, so that what is added can be made to match.
    -- Tables and views follow the table job. The private functions follow the two that
    -- inserting and reading a job call, under their names in version 1 and in later ones.
    if c_from > 0 then
        select relowner into v_owner from pg_class where oid = 'job'::regclass;
        v_old_relations := array(select oid from pg_class where relnamespace = quote_ident(c_schema)::regnamespace);
        v_old_functions := array(select oid from pg_proc where pronamespace = quote_ident(c_schema)::regnamespace);
        select jsonb_object_agg(model, acl) into v_rights from (
            select model, array_agg(item)::text as acl from (
                select case relkind when 'S' then 'sequence' else 'table' end, relacl
                from pg_class where oid in ('job'::regclass, 'job_id'::regclass)
                union all
                select 'function', coalesce(proacl, acldefault('f', proowner)) from pg_proc
                where oid in (to_regprocedure('put(jsonb, text)'), to_regprocedure('state_of(text, timestamptz, integer)'),
                              to_regprocedure('_next_job_id()'), to_regprocedure('_waiting_state(timestamptz, integer)'))
                union all
                select proname || proargtypes[0:1]::text || prosecdef, coalesce(proacl, acldefault('f', proowner)) from pg_proc
                where oid = any(v_old_functions) and proname = any(c_created)
            ) m(model, items), unnest(items) item
            group by model) m;
    end if;

    -- Before version 2, a function that is in the schema and that the migrations do not drop is the application's.
    if c_from < 2 then
        select jsonb_object_agg(oid, prosrc) into v_own_bodies from pg_proc
        where pronamespace = quote_ident(c_schema)::regnamespace and proname = any(c_created);
    end if;

    -- While DDL waits for a lock, it blocks everyone who comes after it. So it waits only
    -- briefly, and if that fails the block rolls back, pauses and tries again. Every third
    -- try waits longer, or a steady overlap of transactions could keep it out for ever.
    loop
        v_tries := v_tries + 1;
        v_wait_ms := case when v_tries % 3 = 0 then least(v_tries * {{.LongWaitStep}}, {{.LongestWait}}) else 150 end;
        perform set_config('lock_timeout', v_wait_ms::text, true);
        begin
            -- A reader locks a view before its tables. To take them in that order too, this
            -- changes nothing but locks only the view, which LOCK cannot do.
            if c_from between 2 and {{.To}} - 1 then
                alter view jobs reset (check_option);
                alter view if exists _job_info reset (check_option);
            end if;

{{.Migrations}}

-- An older process must never replace the routines of a newer one. If one was installed
-- after this transaction's snapshot was taken, the DELETE fails.
if c_from < {{.To}} or not exists (select from routine_revision where revision >= {{.Revision}}) then
delete from routine_revision;
insert into routine_revision values ({{.Revision}});

{{.Routines}}

end if;
            exit;
        exception when lock_not_available or deadlock_detected then
            if v_tries % 3 = 0 then
                raise notice 'queue: the migration is waiting for transactions that use schema % to end', quote_ident(c_schema);
            end if;
            perform pg_sleep(v_wait_ms / 1000.0 * (1.5 + 2 * random()));
        end;
    end loop;

    select string_agg(oid::regprocedure::text, ', ') into v_replaced from pg_proc
    where pronamespace = quote_ident(c_schema)::regnamespace and v_own_bodies->>oid::text <> prosrc;
    if v_replaced is not null then
        raise duplicate_function using message = format(
            'queue: the migration would replace your function %s in schema %I; rename it, or move it to another schema', v_replaced, c_schema);
    end if;

    -- Default privileges are meant for functions that run with the caller's rights. On one that runs
    -- with its owner's, they would let a role that may only read change jobs.
    for v_right in
        select distinct oid::regprocedure::text as name, grantee::regrole::text as role from pg_proc, aclexplode(proacl)
        where pronamespace = quote_ident(c_schema)::regnamespace and prosecdef and proname = any(c_created)
          and oid <> all(coalesce(v_old_functions, '{}')) and grantee not in (0, proowner)
    loop
        execute format('revoke execute on function %s from %s', v_right.name, v_right.role);
    end loop;

    for v_new in
        select case relkind when 'S' then 'sequence' when 'c' then 'type' else 'table' end as sort,
               oid::regclass::text as name, null as model, false as as_owner
        from pg_class
        where c_from > 0 and relnamespace = quote_ident(c_schema)::regnamespace and oid <> all(v_old_relations)
          and relname = any(c_created)
        union all
        select 'function', oid::regprocedure::text, proname || proargtypes[0:1]::text || prosecdef, prosecdef
        from pg_proc
        where c_from > 0 and pronamespace = quote_ident(c_schema)::regnamespace and oid <> all(v_old_functions)
          and proname = any(c_created)
    loop
        execute format('alter %s %s owner to %s', v_new.sort, v_new.name, v_owner);
        if v_new.sort = 'function' then
            execute format('revoke execute on function %s from public', v_new.name);
        end if;
        for v_right in
            select string_agg(distinct privilege_type, ', ') as privileges, is_grantable,
                   case grantee when 0 then 'public' else grantee::regrole::text end as role
            -- A function that runs with its owner's rights gets only the grants of such a function that it replaces.
            from aclexplode(coalesce(v_rights->>v_new.model, case when not v_new.as_owner then v_rights->>v_new.sort end)::aclitem[])
            where grantee <> v_owner group by grantee, is_grantable
        loop
            execute format('grant %s on %s %s to %s %s', v_right.privileges, v_new.sort, v_new.name, v_right.role,
                           case when v_right.is_grantable then 'with grant option' end);
        end loop;
    end loop;

    perform set_config('search_path', c_search_path, true), set_config('lock_timeout', c_lock_timeout, true);
end
$queue_migration$;
