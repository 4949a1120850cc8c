-- The routines are the library's functions and views. A name that starts with an
-- underscore is private; the others are the contract in SQL. The package store
-- explains the placeholders that start with an at sign.

-- Go passes durations as microseconds, which every driver can send.
create or replace function @._micros(n bigint) returns interval
language sql immutable parallel safe as $$
    select n * interval '1 microsecond'
$$;

-- A time in RFC 3339, whatever the session's time zone and date style.
create or replace function @._utc(t timestamptz) returns text
language sql stable parallel safe as $$
    select to_char(t at time zone 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')
$$;

-- A time in microseconds since 1970, which is much cheaper to make than text. It is
-- exact for times before the year 2106.
create or replace function @._unix_micros(t timestamptz) returns bigint
language sql stable parallel safe as $$
    select (date_part('epoch', t) * 1e6)::bigint
$$;

-- These bodies are bound to their objects when they are created, so they need not
-- spell the schema's name inside a string.
create or replace function @._next_job_id() returns bigint language sql return nextval('job_id');
create or replace function @._next_claim_seq() returns bigint language sql return nextval('claim_seq');

-- How many of the sizes, from the first, fit in a budget. It is always at least one,
-- so that a job larger than the budget still gets its turn.
create or replace function @._count_within_budget(p_sizes integer[], p_budget bigint) returns integer
language plpgsql as $$
begin
    for i in 1 .. cardinality(p_sizes) loop
        p_budget := p_budget - p_sizes[i];
        if p_budget < 0 and i > 1 then
            return i - 1;
        end if;
    end loop;
    return cardinality(p_sizes);
end
$$;

-- Go's strings are UTF-8, and a connection that claims another encoding would garble
-- them. Go's statements check this wherever they carry text on the caller's connection.
create or replace function @._require_utf8() returns boolean
language plpgsql stable as $$
begin
    if pg_client_encoding() = 'UTF8' or pg_client_encoding() = 'SQL_ASCII' and getdatabaseencoding() in ('SQL_ASCII', 'UTF8') then
        return true;
    end if;
    raise invalid_parameter_value using message = format(
        'queue: the connection''s client_encoding is %s, which garbles text that is not ASCII; '
        'add client_encoding=UTF8 to the connection string', pg_client_encoding());
end
$$;

-- How many ids go in a row of done_log: as many as fit without being compressed.
create or replace function @._done_log_batch() returns integer language sql immutable as 'select 200';

-- Whether the current role may write the tables itself. See 89_grants.sql for those that may not.
create or replace function @._has_table_rights() returns boolean
language sql stable return has_table_privilege('job'::regclass, 'insert');
