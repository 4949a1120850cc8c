package store

import (
	"embed"
	"fmt"
	"io/fs"
	"strings"
)

const (
	// Version is the schema version that this library needs: the number of its migrations.
	Version = 2
	// Revision numbers the contents of routines/. Raise it with every change to them.
	Revision = 1
)

//go:embed migrations routines
var files embed.FS

// Release is the SQL of one release of the library. Only tests make another than [Current].
type Release struct {
	Files             fs.FS // migrations/ and routines/
	Version, Revision int
}

// Current is this library's release.
var Current = Release{files, Version, Revision}

// migrationLockClass is the second part of the advisory lock that migrations hold.
const migrationLockClass = -1

// scriptFrame makes a release's SQL one statement, which every driver can send.
//
// While DDL waits for a lock, it blocks everyone who comes after it. So it waits only
// briefly, and if that fails the block rolls back, pauses and tries again.
const scriptFrame = `do $queue_migration$
declare
    caller_search_path  text := current_setting('search_path');
    caller_lock_timeout text := current_setting('lock_timeout');
begin
    perform set_config('lock_timeout', '0', true), pg_advisory_xact_lock(%[1]d, %[2]d);
    if not exists (select from pg_namespace where nspname = %[3]s) then -- IF NOT EXISTS would need rights on the database
        create schema %[4]s;
    end if;
    perform set_config('search_path', quote_ident(%[3]s), true), set_config('lock_timeout', '150ms', true);
    loop
        begin
%[5]s
            exit;
        exception when lock_not_available or deadlock_detected then
            perform pg_sleep(0.3 + random() / 2);
        end;
    end loop;
    perform set_config('search_path', caller_search_path, true), set_config('lock_timeout', caller_lock_timeout, true);
end
$queue_migration$;
`

// requireFreshSnapshots guards a migration that moves rows. At a stricter level it would
// not see the jobs that committed while it waited for its locks, and would lose them.
const requireFreshSnapshots = `if current_setting('transaction_isolation') <> 'read committed' then
    raise exception 'queue: upgrade the schema in a transaction that is READ COMMITTED';
end if;
`

// Script returns the statement that takes the schema from version from to the release's.
func (s Schema) Script(r Release, from int) (string, error) {
	if from < 0 || from > r.Version {
		return "", fmt.Errorf("cannot start from version %d; this library has versions 0 to %d", from, r.Version)
	}
	migrations, err := readAll(r.Files, "migrations/*.sql")
	if err != nil {
		return "", err
	}
	routines, err := readAll(r.Files, "routines/*.sql")
	if err != nil {
		return "", err
	}

	var body strings.Builder
	if from > 0 && from < r.Version {
		body.WriteString(requireFreshSnapshots)
	}
	body.WriteString(strings.Join(migrations[from:], "\n"))
	// An older process must never replace the routines of a newer one.
	fmt.Fprintf(&body, "\nif not exists (select from routine_revision where revision >= %d) then\n\n", r.Revision)
	body.WriteString(s.expand(strings.Join(routines, "\n")))
	fmt.Fprintf(&body, "\ninsert into routine_revision values (%d);\nend if;", r.Revision)

	name := "E'" + strings.NewReplacer(`\`, `\\`, "'", "''", "$", `\x24`).Replace(s.Name) + "'"
	return fmt.Sprintf(scriptFrame, s.lockSpace(), migrationLockClass, name, s.ident, body.String()), nil
}

// pinnedPlans leaves the planner one way to run each statement in a function, and in
// those that it calls. A queue's table is analysed empty and then holds a million rows,
// so statistics mislead. Unlike a session's settings, a function's survive a pooler.
const pinnedPlans = `
set plan_cache_mode = force_generic_plan set jit = off set enable_seqscan = off set enable_bitmapscan = off
set enable_sort = off set enable_incremental_sort = off set enable_hashjoin = off set enable_mergejoin = off
set enable_memoize = off set enable_material = off`

// expand fills in the placeholders of routines.
func (s Schema) expand(routines string) string {
	return strings.NewReplacer(
		"@.", s.ident+".",
		"@channel", s.Channel(),
		"@lock_space", fmt.Sprint(s.lockSpace()),
		"@pinned_plans", pinnedPlans,
	).Replace(routines)
}

// readAll returns the matching files in the order of their names.
func readAll(files fs.FS, pattern string) ([]string, error) {
	names, err := fs.Glob(files, pattern)
	texts := make([]string, len(names))
	for i := 0; i < len(names) && err == nil; i++ {
		var text []byte
		text, err = fs.ReadFile(files, names[i])
		texts[i] = string(text)
	}
	return texts, err
}
