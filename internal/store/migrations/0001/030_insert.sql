-- Tells pools that a queue has work. NOTIFY serialises commits across the
-- whole server, so of the transactions that began in the same 10 ms only one
-- at a time sends it; a woken pool looks again a few times and finds the
-- others. Queues share 256 locks, which bounds what one transaction can hold.
create function {{.Schema}}.wake(queue text) returns boolean
language sql volatile as $$
    select case when pg_try_advisory_xact_lock(
            {{.LockSpace}} # (hashtext(queue) & 255),
            ((date_part('epoch', now()) * 100)::bigint & 2147483647)::integer)
        then pg_notify('{{.Channel}}', queue) is not null
        else false
    end
$$;

-- Tells pools that jobs may have appeared behind their cursors, in any queue.
create function {{.Schema}}.rewind() returns void
language sql volatile as $$
    select pg_notify('{{.Channel}}', '')
$$;

-- A job's wake_at: a grouped job stays out of the claim's walk until it is due.
create function {{.Schema}}.parking(grp text, run_at timestamptz) returns timestamptz
language sql volatile as $$
    select case when grp is not null and run_at > clock_timestamp() then run_at end
$$;

-- Inserts one job from a spec (store.Spec as JSON), honouring its unique key.
-- An index decides between rivals, and never by raising an error, so a
-- duplicate leaves the caller's transaction usable.
create function {{.Schema}}.put(p_spec jsonb, p_payload text, out job_id bigint, out duplicate boolean)
language plpgsql {{.Pinned}} as $$
declare
    v_now    timestamptz := clock_timestamp();
    v_id     bigint := coalesce((p_spec->>'id')::bigint, nextval({{.Literal "job_id"}}));
    v_mode   text := coalesce(p_spec->>'mode', '');
    v_key    bytea := decode(p_spec->>'key', 'base64');
    v_queue  text := p_spec->>'queue';
    v_run_at timestamptz := coalesce((p_spec->>'run_at')::timestamptz, v_now)
                            + {{.Schema}}.micros(coalesce((p_spec->>'delay')::bigint, 0));
    v_expiry timestamptz := v_now + {{.Schema}}.micros((p_spec->>'expires')::bigint);
    v_doomed boolean;
begin
    duplicate := true;
    while v_mode = 'window' loop
        insert into {{.Schema}}.unique_window
        values (v_key, v_id, v_now + {{.Schema}}.micros((p_spec->>'period')::bigint))
        on conflict do nothing;
        exit when found;
        select w.job_id into job_id from {{.Schema}}.unique_window w where w.key = v_key and w.until > v_now;
        if found then
            return;
        end if;
        delete from {{.Schema}}.unique_window w where w.key = v_key and w.until <= v_now;
    end loop;

    -- The twin can end between the two statements, hence the loop.
    loop
        insert into {{.Schema}}.job (id, kind, queue, grp, priority, max_attempts, created_at, run_at, expires_at,
                                     payload, metadata, schedule, tick, debounced, unique_key, wake_at)
        values (v_id, p_spec->>'kind', v_queue, p_spec->>'group', (p_spec->>'priority')::smallint,
                (p_spec->>'max_attempts')::integer, v_now, v_run_at, v_expiry, p_payload, p_spec->'metadata',
                p_spec->>'schedule', (p_spec->>'tick')::timestamptz, v_mode = 'debounce',
                case when v_mode <> 'window' then v_key end, {{.Schema}}.parking(p_spec->>'group', v_run_at))
        on conflict (unique_key) where unique_key is not null and state in ('waiting', 'running') do nothing
        returning id, false into job_id, duplicate;
        exit when found;

        duplicate := true;
        if v_mode = 'debounce' then
            -- The row lock keeps claims off the twin until the change commits.
            update {{.Schema}}.job
            set payload = p_payload, metadata = p_spec->'metadata', run_at = v_run_at, expires_at = v_expiry,
                changed_at = v_now, wake_at = {{.Schema}}.parking(grp, v_run_at)
            where unique_key = v_key and state in ('waiting', 'running')
            returning id, queue into job_id, v_queue;
            exit when found;
            v_queue := p_spec->>'queue';
        else
            select id, state = 'waiting' and expires_at <= greatest(run_at, v_now) into job_id, v_doomed
            from {{.Schema}}.job where unique_key = v_key and state in ('waiting', 'running');
            if v_doomed then -- a twin that can never start must not stand in for this job
                perform {{.Schema}}.expire(array(
                    select id from {{.Schema}}.job
                    where id = job_id and token is null and state <> 'failed' and expires_at <= greatest(run_at, v_now) for update));
            elsif found then
                return;
            end if;
        end if;
    end loop;
    perform {{.Schema}}.wake(v_queue);
end
$$;

{{define "insert options"}}
    queue text default 'default', priority integer default 0, delay interval default null,
    run_at timestamptz default null, max_attempts integer default 25, expires interval default null,
    metadata jsonb default null, group_name text default null, unique_key text default null,
    unique_for interval default null, debounce interval default null
{{- end}}

-- The way in for other languages and for triggers. It keeps the rules that
-- insert.go keeps for Go.
create function {{.Schema}}.insert(kind text, payload text, {{template "insert options"}}
) returns bigint
language plpgsql as $$
declare
    v_now     timestamptz := clock_timestamp();
    v_due     timestamptz := coalesce(run_at, v_now + coalesce(delay, debounce, '0'));
    v_mode    text := case when debounce is not null then 'debounce' when unique_for is not null then 'window'
                           when unique_key is not null then 'unique' end;
    v_problem text := case
        when coalesce(octet_length(kind), 0) not between 1 and 128 then 'kind must be 1 to 128 bytes'
        when coalesce(octet_length(queue), 0) not between 1 and 128 then 'queue must be 1 to 128 bytes'
        when octet_length(group_name) > 255 then 'group_name must be at most 255 bytes'
        when payload is null then 'payload must not be null'
        when octet_length(payload) > 16777216 then 'payload must be at most 16 MiB'
        when priority is null or priority not between -4 and 4 then 'priority must be from -4 to 4'
        when coalesce(max_attempts, 0) not between 1 and 1000000 then 'max_attempts must be from 1 to 1000000'
        when num_nonnulls(delay, run_at, debounce) > 1 then 'give only one of delay, run_at and debounce'
        when v_due < '1970-01-01Z' or v_due >= '9999-01-01Z' then 'the job must be due between the years 1970 and 9998'
        when v_now + expires <= greatest(v_due, v_now) then 'the job would expire before it is due'
        when greatest(expires, unique_for) > '290 years' then 'expires and unique_for must be at most 290 years'
        when v_mode is not null and coalesce(unique_key, '') = '' then 'unique_key must not be empty'
        when num_nonnulls(unique_for, debounce) > 1 then 'give only one of unique_for and debounce'
        when unique_for <= '0' or debounce < '0' then 'unique_for must be positive and debounce not negative'
        when jsonb_typeof(metadata) <> 'object'
            or jsonb_path_exists(metadata, 'strict $.* ? (@.type() != "string")', silent => true)
            then 'metadata must be an object of strings'
        when octet_length(metadata::text) > 65536 then 'metadata must be at most 64 KiB'
    end;
begin
    if v_problem is not null then
        raise invalid_parameter_value using message = 'queue: insert: ' || v_problem;
    end if;
    return ({{.Schema}}.put(jsonb_strip_nulls(jsonb_build_object(
        'kind', kind, 'queue', queue, 'group', nullif(group_name, ''), 'priority', priority,
        'run_at', {{.Schema}}.utc(v_due), 'max_attempts', max_attempts, 'metadata', metadata, 'mode', v_mode,
        'expires', (extract(epoch from v_now + expires - v_now) * 1000000)::bigint,
        'period', (extract(epoch from v_now + unique_for - v_now) * 1000000)::bigint,
        'key', encode(sha256(convert_to(v_mode || octet_length(kind) || ':' || kind || unique_key, 'UTF8')), 'base64')
    )), payload::json::text)).job_id;
end
$$;

{{range .JSONTypes}}
create function {{$.Schema}}.insert(kind text, payload {{.}}, {{template "insert options"}}
) returns bigint
language sql as $$
    select {{$.Schema}}.insert(kind, payload::text, queue, priority, delay, run_at, max_attempts, expires,
                               metadata, group_name, unique_key, unique_for, debounce)
$$;
{{end}}
