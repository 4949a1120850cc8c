package store

import (
	"embed"
	"fmt"
	"io/fs"
	"regexp"
	"strings"
	"text/template"
)

const (
	// Version is the schema version that this library needs: the number of its migrations.
	Version = 2
	// Revision numbers the contents of routines/. Raise it with the first change to them after a release.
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

// scriptFrame makes a release's SQL one statement, which every driver can send. It takes
// the locks, and gives what the SQL creates the owner and the grants of what was there.
//
//go:embed script.sql
var scriptFrame string

// createdName matches the name of each object that a migration or a routine creates.
var createdName = regexp.MustCompile(`(?m)^create (?:or replace )?(?:table|view|sequence|type|function) (?:@\.)?(\w+)`)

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
	fields := struct {
		Name, Schema, Created, Migrations, Routines string
		From, To, Revision, LockClass               int
		LockSpace                                   uint32
		LongWaitStep, LongestWait                   int // for a lock, in milliseconds
	}{
		Name:   "E'" + strings.NewReplacer(`\`, `\\`, "'", "''", "$", `\x24`).Replace(s.Name) + "'",
		Schema: s.ident, Migrations: strings.Join(migrations[from:], "\n"), Routines: strings.Join(routines, "\n"),
		From: from, To: r.Version, Revision: r.Revision, LockClass: migrationLockClass, LockSpace: s.lockSpace(),
		LongWaitStep: 100, LongestWait: 400,
	}
	if from == 1 { // this upgrade holds up inserts in any case, while it copies the jobs
		fields.LongWaitStep, fields.LongestWait = 250, 5000
	}
	var created []string
	for _, match := range createdName.FindAllStringSubmatch(fields.Migrations+"\n"+fields.Routines, -1) {
		created = append(created, match[1])
	}
	fields.Created, fields.Routines = strings.Join(created, ", "), s.expand(fields.Routines)

	frame, err := template.New("script").Parse(scriptFrame)
	if err != nil {
		return "", err
	}
	var script strings.Builder
	err = frame.Execute(&script, fields)
	return script.String(), err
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
